"""The figures. Real and synthetic differ in fill or dash as well as in colour, which is from Okabe and Ito's set."""

from collections.abc import Sequence
from math import ceil, log

from markupsafe import Markup

from cohortsynth.core.finding import Finding
from cohortsynth.core.svg import Canvas, linear, shorten
from cohortsynth.evaluate.records import BinnedPair, Distribution, Pair, Plot
from cohortsynth.evaluate.round_steps import round_step

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000")
_LETTERS = "ABCDE"
_MOST_MAPPED = 30
_FULL_SHADE = 0.3


def _ticks(end: float, parts: int) -> list[float]:
    step = round_step(end, parts)
    return [step * index for index in range(int(end / step + 1e-9) + 1)]


def _bars(chart: Distribution) -> Markup:
    canvas = Canvas(290, 20 * len(chart.labels) + 8, f"{chart.title}: real and synthetic shares")
    x = linear(0, max((share or 0 for share in chart.real + chart.synthetic), default=1), 0, 120)
    for index, (label, real, synthetic) in enumerate(zip(chart.labels, chart.real, chart.synthetic, strict=True)):
        y = 4 + 20 * index
        canvas.text(100, y + 12, shorten(label, 15), "end")
        canvas.box(105, y, x(real or 0), 16, class_="real")
        canvas.box(105, y + 3, x(synthetic or 0), 10, class_="synthetic")
        canvas.text(290, y + 12, " / ".join("\u2013" if s is None else f"{s:.0%}" for s in (real, synthetic)), "end")
    return canvas.markup()


def distribution(chart: Distribution) -> Markup:
    if chart.kind == "bars":
        return _bars(chart)
    canvas = Canvas(290, 130, f"{chart.title}: real and synthetic distribution")
    top = max(share or 0.01 for share in chart.real + chart.synthetic)
    x = linear(0, len(chart.real), 32, 284)
    y = linear(0, top, 110, 8)
    for tick in _ticks(top, 4):
        canvas.line(32, y(tick), 284, y(tick), "grid")
        canvas.text(28, y(tick) + 3, f"{100 * tick:g}%", "end")
    for index, (real, synthetic) in enumerate(zip(chart.real, chart.synthetic, strict=True)):
        width = x(1) - x(0)
        if real:
            canvas.box(x(index), y(real), width - 1, 110 - y(real), class_="real")
        if synthetic:
            canvas.box(x(index + 0.2), y(synthetic), 0.6 * width - 1, 110 - y(synthetic), class_="synthetic")
        if real is None or synthetic is None:
            canvas.text(x(index + 0.5), y(real or synthetic or 0) - 2, "*", "middle")
    every = ceil(len(chart.labels) * (max(map(len, chart.labels)) + 2) / 44)
    for index, label in enumerate(chart.labels):
        if label and (index - (not chart.labels[0])) % every == 0:
            canvas.line(x(index), 110, x(index), 114, "axis")
            canvas.text(x(index), 125, label, "middle")
    return canvas.markup()


def _shade(gap: float) -> str:
    full = (213, 94, 0) if gap > 0 else (0, 114, 178)
    depth = min(abs(gap) / _FULL_SHADE, 1)
    return "#" + "".join(f"{round(255 + (channel - 255) * depth):02x}" for channel in full)


def correlation_map(pairs: Sequence[Pair]) -> Markup:
    """Of a wide table, the columns whose correlations differ most."""
    by_gap = sorted(pairs, key=lambda pair: -abs(pair.real - pair.synthetic))
    kept = list(dict.fromkeys(name for pair in by_gap for name in (pair.first, pair.second)))[:_MOST_MAPPED]
    names = [name for name in dict.fromkeys([*(p.first for p in pairs), *(p.second for p in pairs)]) if name in kept]
    cell = min(44, 780 // len(names))
    rows = len(names) - 1
    canvas = Canvas(max(150 + cell * rows, 330), cell * rows + 120, "Differences in correlation")
    for index, name in enumerate(names):
        if index:
            canvas.text(125, cell * (index - 0.5) + 4, shorten(name, 22), "end")
        if index < rows:
            x = 130 + cell * (index + 0.5)
            y = cell * rows + 12
            canvas.text(x, y, shorten(name, 22), "end", transform=f"rotate(-45 {x} {y})")
    for pair in (pair for pair in pairs if pair.first in kept and pair.second in kept):
        column, row = sorted((names.index(pair.first), names.index(pair.second)))
        gap = pair.synthetic - pair.real
        x = 130 + cell * column
        y = cell * (row - 1)
        canvas.box(x, y, cell, cell, fill=_shade(gap), stroke="#ddd")
        canvas.text(
            x + cell / 2, y + cell / 2 + 4, f"{gap:+.2f}".replace("0.", ".") if abs(gap) >= 0.005 else "0", "middle"
        )
    return canvas.markup()


def binned_pair(chart: BinnedPair) -> Markup:
    """The two tables side by side. A cell is darker the more patients it has."""
    canvas = Canvas(440, 225, f"{chart.y} against {chart.x}: real and synthetic")
    columns = len(chart.x_edges) + 1
    rows = len(chart.y_edges) + 1
    top = max(share or 0.001 for share in chart.real + chart.synthetic)
    y = linear(0, rows, 190, 18)
    for left, title, shares, colour in (
        (55, "Real", chart.real, _COLOURS[0]),
        (250, "Synthetic", chart.synthetic, _COLOURS[1]),
    ):
        x = linear(0, columns, left, left + 180)
        canvas.text(left, 12, title)
        canvas.box(left, 18, 180, 172, fill="none", class_="axis")
        for index, share in enumerate(shares):
            row, column = divmod(index, columns)
            if share:
                depth = f"{0.15 + 0.85 * (share / top) ** 0.5:.2f}"
                canvas.box(x(column), y(row + 1), x(1) - x(0), y(0) - y(1), fill=colour, fill_opacity=depth)
        every = ceil(columns * (max(map(len, chart.x_edges), default=0) + 2) / 28)
        for index, label in list(enumerate(chart.x_edges, 1))[::every]:
            canvas.line(x(index), 190, x(index), 194, "axis")
            canvas.text(x(index), 205, label, "middle")
        canvas.text(left + 90, 220, shorten(chart.x, 30), "middle")
    for index, label in list(enumerate(chart.y_edges, 1))[:: ceil(rows / 10)]:
        canvas.text(51, y(index) + 3, shorten(label, 10), "end")
    return canvas.markup()


def curves(plot: Plot) -> Markup:
    named = [curve for curve in plot.curves if curve.label]
    canvas = Canvas(440, 250 + 16 * ceil(len(named) / 2), f"{plot.title}: {plot.y_label}")
    top = max((height for c in plot.curves for _, height in c.real + c.synthetic), default=1)
    top = min(1, ceil(top * 10 + 0.1) / 10)
    x = linear(0, plot.x_end, 50, 430)
    y = linear(0, top, 210, 8)
    for tick in _ticks(top, 5):
        canvas.line(50, y(tick), 430, y(tick), "grid")
        canvas.text(45, y(tick) + 3, f"{100 * tick:g}%", "end")
    for tick in _ticks(plot.x_end, 8):
        canvas.line(x(tick), 210, x(tick), 214, "axis")
        canvas.text(x(tick), 226, f"{tick:g}", "middle")
    canvas.text(240, 242, plot.x_label, "middle")
    canvas.text(10, 110, plot.y_label, "middle", transform="rotate(-90 10 110)")
    for index, (curve, colour) in enumerate(zip(plot.curves, _COLOURS, strict=False)):
        for points, kind in ((curve.real, "solid"), (curve.synthetic, "dashed")):
            path = " ".join(f"{x(time):.1f},{y(height):.1f}" for time, height in points)
            canvas.add("polyline", points=path, stroke=colour, class_=kind)
        if curve.label:  # lettered too, for print in grey
            if curve.real:
                time, height = curve.real[len(curve.real) * (index + 1) // (len(plot.curves) + 2)]
                canvas.text(x(time) + 2, y(height) - 4, _LETTERS[index])
            left = 50 + 195 * (index % 2)
            line = 258 + 16 * (index // 2)
            canvas.box(left, line - 6, 12, 4, fill=colour)
            canvas.text(left + 16, line, f"{_LETTERS[index]}: {shorten(curve.label, 25)}")
    return canvas.markup()


def forest(terms: Sequence[Finding]) -> Markup:
    rows = [(f, f.real, f.synthetic) for f in terms if f.real and f.synthetic]
    ends = [log(end) for _, *both in rows for estimate in both for end in estimate.interval or ()]
    low = max(min(*ends, -0.3), -4)
    high = min(max(*ends, 0.3), 4)
    bottom = 24 + 26 * len(rows)
    canvas = Canvas(900, bottom + 34, "Hazard ratios in both tables")
    scale = linear(low, high, 220, 540)

    def x(ratio: float) -> float:
        return scale(min(max(log(ratio), low), high))

    for tick in (
        0.02,
        0.05,
        0.1,
        0.2,
        0.5,
        1,
        2,
        5,
        10,
        20,
        50,
        *((0.3, 0.75, 1.25, 1.5, 3) if high - low < 2 else ()),
    ):
        if low <= log(tick) <= high:
            canvas.line(x(tick), 20, x(tick), bottom, "axis" if tick == 1 else "grid")
            canvas.text(x(tick), bottom + 13, f"{tick:g}", "middle")
    canvas.text(380, bottom + 29, "Hazard ratio with 95% interval", "middle")
    for left, title in ((555, "Real"), (675, "Synthetic"), (795, "Overlap (ref.)")):
        canvas.text(left, 12, title, font_weight="bold")
    for index, (finding, real, synthetic) in enumerate(rows):
        y = 37 + 26 * index
        canvas.text(210, y + 4, shorten(finding.subject, 38), "end")
        for estimate, shift, kind, left in ((real, -5, "real", 555), (synthetic, 5, "synthetic", 675)):
            lower, upper = estimate.interval or (estimate.value,) * 2
            canvas.line(x(lower), y + shift, x(upper), y + shift, f"{kind}-line")
            canvas.add("circle", cx=x(estimate.value), cy=y + shift, r=3.5, class_=f"{kind}-dot")
            canvas.text(left, y + 4, f"{estimate.value:.2f} ({lower:.2f} to {upper:.2f})")
        reference = "none" if finding.reference is None else f"{finding.reference:.0%}"
        canvas.text(795, y + 4, f"{finding.value or 0:.0%} ({reference})")
    return canvas.markup()


def against_limit(finding: Finding, limit: float) -> Markup:
    """An attack's interval on a scale from no success to full success, with the policy's limit."""
    canvas = Canvas(150, 16, "The result against its limit")
    start = finding.reference or 0
    scale = linear(start - (1 - start) / 4, 1, 4, 146)
    low, middle, high = (
        min(max(scale(v), 4), 146) for v in sorted((finding.value or 0, *(finding.interval or (0, 0))))
    )
    canvas.box(scale(limit), 0, 150 - scale(limit), 16, fill="#f6dccb")
    canvas.line(scale(start), 0, scale(start), 16, "axis")
    canvas.line(low, 8, high, 8, "real-line")
    canvas.add("circle", cx=middle, cy=8, r=3, class_="real-dot")
    return canvas.markup()
