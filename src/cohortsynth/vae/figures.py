"""The latent space in two dimensions."""

from itertools import groupby
from math import ceil, floor

from markupsafe import Markup

from cohortsynth.core.svg import Canvas, linear, shorten
from cohortsynth.vae.result import ACCEPTANCE, DIVERGENCES, R_HAT, VARIANCE_RATIO, Axis, Diagnostics, LatentMap

_LEFT = 46
_RIGHT = 406
_TOP = 8
_BOTTOM = 368


def _shade(digit: int) -> str:
    return "rgb({},{},{})".format(*(round(255 + (full - 255) * digit / 9) for full in (30, 130, 190)))


def _title(number: int, axis: Axis) -> str:
    columns = ", ".join(shorten(name, 14) for name in axis.columns)
    return f"axis {number}: mostly {columns}" if columns else f"axis {number}"


def diagnostics(seen: Diagnostics) -> list[tuple[str, str, str, bool]]:
    """For each figure: its name, its value, what is wanted, and whether it is bad."""
    rows = {
        "acceptance": ("Acceptance rate", f"{seen.acceptance:.0%}", f"at least {ACCEPTANCE:.0%}"),
        "divergences": ("Divergences", f"{seen.divergences:,} of {seen.proposals:,}", f"at most {DIVERGENCES:.0%}"),
        "r_hat": ("R-hat, largest", f"{seen.r_hat:.3f}", f"at most {R_HAT}"),
        "variance_ratio": (
            "Latent variance, synthetic over real",
            f"{seen.variance_ratio:.2f}",
            "{} to {}".format(*VARIANCE_RATIO),
        ),
    }
    return [(*row, figure in seen.faults()) for figure, row in rows.items()]


def latent_space(chart: LatentMap) -> Markup:
    canvas = Canvas(570, 404, "The volume of the latent metric on two axes, with a geodesic")
    across, up = chart.axes
    x = linear(across.low, across.high, _LEFT, _RIGHT)
    y = linear(up.low, up.high, _BOTTOM, _TOP)
    height = (_BOTTOM - _TOP) / len(chart.volume)
    for level, row in enumerate(chart.volume, 1):
        left = float(_LEFT)
        for digit, run in groupby(row):
            width = (_RIGHT - _LEFT) * len(list(run)) / len(row)
            canvas.box(
                left, _BOTTOM - level * height, width, height, fill=_shade(int(digit)), shape_rendering="crispEdges"
            )
            left += width
    canvas.box(_LEFT, _TOP, _RIGHT - _LEFT, _BOTTOM - _TOP, fill="none", class_="axis")
    for tick in range(ceil(across.low), floor(across.high) + 1):
        canvas.text(x(tick), _BOTTOM + 14, str(tick), "middle")
    for tick in range(ceil(up.low), floor(up.high) + 1):
        canvas.text(_LEFT - 5, y(tick) + 3, str(tick), "end")
    canvas.text((_LEFT + _RIGHT) / 2, _BOTTOM + 30, _title(1, across), "middle")
    canvas.text(-(_TOP + _BOTTOM) / 2, 14, _title(2, up), "middle", transform="rotate(-90)")

    path = [(x(first), y(second)) for first, second in chart.geodesic]
    canvas.line(*path[0], *path[-1], "axis dashed")
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in path)
    canvas.add("polyline", points=points, class_="synthetic-line")
    for a, b in (path[0], path[-1]):
        canvas.add("circle", cx=a, cy=b, r=4, class_="synthetic-dot")

    for depth in range(10):
        canvas.box(420, 118 - 10 * depth, 14, 10, fill=_shade(depth))
    canvas.box(420, 28, 14, 100, fill="none", class_="axis")
    canvas.line(420, 156, 440, 156, "synthetic-line")
    canvas.line(420, 176, 440, 176, "axis dashed")
    canvas.add("circle", cx=430, cy=196, r=4, class_="synthetic-dot")
    labels = {37: "most", 127: "none", 160: "geodesic", 180: "straight line", 200: "artificial patient"}
    canvas.text(420, 18, "volume")
    for place, label in labels.items():
        canvas.text(446, place, label)
    return canvas.markup()
