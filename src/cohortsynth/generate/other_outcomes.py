"""Patients as the regressions would have seen them with another value, or with another end to follow-up."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from cohortsynth.core.record import Bools, Floats, Ints
from cohortsynth.generate.follow_up_step import FollowUpStep, Reach
from cohortsynth.generate.scales import Scale
from cohortsynth.generate.sequential import Observed, Sequential
from cohortsynth.tables.follow_up import FollowUp
from cohortsynth.tables.table import Table, day_of

_TIME_BINS = 12


def bin_label(scale: Scale, code: int) -> str:
    """A level, or the range that a bin is drawn from."""
    if not scale.margin or code >= scale.bins:
        level = scale.levels[code - scale.bins]
        return "(missing)" if level is None else level
    low, high = (ends[scale.margin.bin == code] for ends in scale.margin.ends())
    values = scale.lattice.values(np.array([low.min(), high.max()]))
    return " to ".join(dict.fromkeys(str(day_of(v)) if scale.type == "date" else f"{v:.10g}" for v in values))


def with_codes(core: Sequential, table: Table, observed: Observed, changes: Mapping[int, Ints]) -> Observed:
    """With other codes in the columns at these positions. Time at risk stays as it was."""
    codes, seen, first = observed.codes.copy(), list(observed.seen), 0
    for at, step in enumerate(core.steps):
        last = first + len(step.regressions())
        if at in changes:
            codes[at] = changes[at]
            seen[first:last] = step.observe(codes[at])
        first = last
    return Observed(codes, seen)


def _time_edges(step: FollowUpStep, at: int) -> Floats:
    """Bins of a cause's intervals. The first and the last stand alone, since the extremes give most away."""
    cause = step.causes[at]
    inner = np.linspace(1, len(cause.starts) - 1, _TIME_BINS - 1).astype(int).clip(0, len(cause.starts) - 1)
    return np.append(cause.starts[np.unique([0, *inner])], cause.stops[-1])


def other_outcomes(core: Sequential, table: Table, observed: Observed) -> Iterator[tuple[str, Bools, Observed]]:
    """Each way to leave in each bin of time that the patient could have reached, and staying to the end."""
    step, follow_up = core.follow_up, FollowUp.of(table)
    assert step
    reach, columns = Reach.of(step.clock, follow_up), len(observed.seen) - len(step.causes)
    own, stays = reach.at_risk(step.clock, follow_up, step.closing)

    def leaving(way: int | None, time: Floats) -> Observed:
        hazards = [cause.observe(time, np.full(len(time), at == way)) for at, cause in enumerate(step.causes)]
        return Observed(observed.codes, observed.seen[:columns] + hazards)

    for at, cause in enumerate(step.causes):
        edges, so = _time_edges(step, at), observed.seen[columns + at]
        left = np.where(so.counts > 0, cause.starts[so.outcome], np.nan)
        for start, stop in pairwise(edges):
            low, high = step.clock.span.lattice.values(np.array([start, stop - 1], dtype=np.int64))
            label = f"{cause.status} after {' to '.join(dict.fromkeys((f'{low:.10g}', f'{high:.10g}')))}"
            possible = (start < reach.limit) & ~((start <= left) & (left < stop))
            yield label, possible, leaving(at, (start + np.minimum(stop, reach.limit)) / 2)
    if step.closing:
        yield f"{' or '.join(step.closing)} to the end", ~stays, leaving(None, np.where(stays, own, reach.limit))
