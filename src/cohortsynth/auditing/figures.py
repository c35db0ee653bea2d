"""The figures of the privacy loss."""

from collections.abc import Sequence
from math import exp
from typing import NamedTuple

from markupsafe import Markup

from cohortsynth.auditing.result import LOSS_EDGES, SecretLoss
from cohortsynth.core.svg import Canvas, linear
from cohortsynth.evaluate.round_steps import to_multiple


class _Bar(NamedTuple):
    start: int  # its first bin
    stop: int
    patients: int


def _bars(counts: Sequence[int], min_shown: int) -> list[_Bar]:
    """A small bin joins the next, or at the top the one before, until every bar holds enough patients."""
    bars: list[_Bar] = []
    for index, count in enumerate(counts):
        if not count:
            continue
        bar = _Bar(index, index + 1, count)
        if bars and (bars[-1].patients < min_shown or sum(counts[index:]) < min_shown):
            before = bars.pop()
            bar = _Bar(before.start, bar.stop, before.patients + count)
        bars.append(bar)
    return [bar._replace(patients=to_multiple(bar.patients, min_shown)) for bar in bars if bar.patients >= min_shown]


def distribution(loss: SecretLoss, min_shown: int) -> Markup:
    """The counts are rounded, so that their total does not give away the few patients who were not measured."""
    canvas = Canvas(334, 260, "Patients by their privacy loss")
    bars = _bars(loss.counts, min_shown)
    y = linear(0, len(loss.counts), 4, 232)
    x = linear(0, max((bar.patients / (bar.stop - bar.start) for bar in bars), default=1), 64, 250)
    for start, stop, patients in bars:
        right = max(x(patients / (stop - start)), 65.5)
        canvas.box(64, y(start) + 0.5, right - 64, y(stop) - y(start) - 1, class_="real")
        canvas.text(right + 4, y((start + stop) / 2) + 4, f"{patients:,}")
    canvas.line(64, 4, 64, 232, "axis")
    for index, edge in enumerate(LOSS_EDGES, 1):
        canvas.line(60, y(index), 64, y(index), "axis")
        canvas.text(57, y(index) + 4, f"{edge:g}", "end")
    canvas.text(10, 118, "Privacy loss", "middle", transform="rotate(-90 10 118)")
    canvas.text(186, 254, f"Patients, to the nearest {min_shown}", "middle")
    return canvas.markup()


def posterior(loss: SecretLoss) -> Markup:
    """The band that every patient's posterior lies in, whatever the prior."""
    canvas = Canvas(334, 260, "Belief in the right answer after the release, against that before it")
    x = linear(0, 1, 58, 314)
    y = linear(0, 1, 220, 10)
    odds = exp(min(loss.maximum or 0, 30))
    priors = [0, *(1 / (1 + exp(-step / 4)) for step in range(-160, 161) if abs(step) < 32 or step % 4 == 0), 1]
    upper, lower = ([(p, p * factor / (p * factor + 1 - p)) for p in priors] for factor in (odds, 1 / odds))
    band = " ".join(f"{x(before):.1f},{y(after):.1f}" for before, after in upper + lower[::-1])
    for tick in (0, 0.25, 0.5, 0.75, 1):
        canvas.line(58, y(tick), 314, y(tick), "grid")
        canvas.text(54, y(tick) + 3, f"{tick:.0%}", "end")
        canvas.text(x(tick), 236, f"{tick:.0%}", "middle")
    canvas.add("polygon", points=band, fill="#9ccbe8", fill_opacity=0.6, stroke="#0072b2")
    canvas.line(x(0), y(0), x(1), y(1), "axis")
    canvas.text(186, 254, "Belief in the right answer before", "middle")
    canvas.text(10, 115, "Belief after it", "middle", transform="rotate(-90 10 115)")
    return canvas.markup()
