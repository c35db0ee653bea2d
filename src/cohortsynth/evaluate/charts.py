"""The aggregates that the report draws. None is finer than `min_shown` patients, and none is an extreme."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import trunc

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.core.finding import Finding
from cohortsynth.data.column import day_of
from cohortsynth.evaluate.associations import Subset, correlations, variables
from cohortsynth.evaluate.closeness import find_closeness
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.evaluate.records import BinnedPair, Charts, Curve, Distribution, Pair, Plot, Shares
from cohortsynth.evaluate.round_steps import round_step, to_multiple, to_step
from cohortsynth.evaluate.strongest_pairs import StrongPair, choose_pairs
from cohortsynth.evaluate.survival import SurvivalPlan, choose_plan
from cohortsynth.stats.survival import cumulative_incidence, kaplan_meier, n_at_risk

_MOST_BARS = 10
_MOST_CURVES = 5
_MOST_GROUPINGS = 4
_FINEST_BIN = 1e-11
_FINEST_CORRELATION = 0.01
_COARSEST_CORRELATION = 0.5


def hide_small_counts(counts: Ints, min_shown: int) -> Shares:
    """Small cells are hidden, empty ones among them. The shares are of the others' rounded counts, so that no total
    leaves a remainder to subtract."""
    rounded = [to_multiple(count, min_shown) if count >= min_shown else None for count in counts.tolist()]
    total = sum(filter(None, rounded))
    return tuple(count and round(count / total, 3) for count in rounded)


def _both_shown(real: Ints, synthetic: Ints, min_shown: int) -> tuple[Shares, Shares]:
    """The synthetic table may be a copy, so it is treated alike, except that a cell which it lacks is shown empty."""
    theirs = zip(hide_small_counts(synthetic, min_shown), synthetic, strict=True)
    return hide_small_counts(real, min_shown), tuple(share if count else 0.0 for share, count in theirs)


def _round_edges(schema: Schema, index: int, values: Floats, parts: int) -> tuple[Floats, list[str]] | None:
    """Round edges well inside the real range, and their labels."""
    values = np.sort(values[~np.isnan(values)])
    tail = max(schema.min_shown, len(values) // 100)
    if len(values) < 2 * tail or values[-tail] - values[tail - 1] < _FINEST_BIN:
        return None
    low = values[tail - 1]
    high = values[-tail]
    dated = schema.is_date(index)
    unit, origin = (365.2425, 1970) if dated and high - low > 1500 else (1, 0)
    low = low / unit + origin
    high = high / unit + origin
    step = max(round_step(high - low, parts), 1 if dated or not (values % 1).any() else 0)
    edges = step * np.arange(np.floor(low / step) + 1, np.floor(high / step) + 1)
    cuts = np.round((edges - origin) * unit, 0 if dated else 12)
    labels = [
        str(day_of(cut)) if dated and unit == 1 else f"{edge:.10g}" for edge, cut in zip(edges, cuts, strict=True)
    ]
    return cuts, labels


def _histogram(schema: Schema, index: int, a: Floats, b: Floats) -> Distribution | None:
    """The two outer bins are open."""
    a = a[~np.isnan(a)]
    b = b[~np.isnan(b)]
    if not (found := _round_edges(schema, index, a, int(np.clip(len(a) // 20, 5, 22)))):
        return None
    cuts, labels = found
    ours, theirs = (np.bincount(np.searchsorted(cuts, x, "right"), minlength=len(cuts) + 1) for x in (a, b))
    real, synthetic = _both_shown(ours, theirs, schema.min_shown)
    return Distribution(
        title=schema.numbers[index], kind="histogram", labels=("", *labels, ""), real=real, synthetic=synthetic
    )


def _binned_pair(schema: Schema, pair: StrongPair, real: Patients, synthetic: Patients) -> BinnedPair | None:
    parts = int(np.clip(len(real) ** 0.5 / 1.5, 6, 20))
    across, up = (_round_edges(schema, index, real.numbers[index], parts) for index in (pair.first, pair.second))
    if not across or not up:
        return None
    counts = []
    for patients in (real, synthetic):
        x, y = patients.numbers[[pair.first, pair.second]]
        cells = np.searchsorted(up[0], y, "right") * (len(across[0]) + 1) + np.searchsorted(across[0], x, "right")
        counts.append(np.bincount(cells[~np.isnan(x + y)], minlength=(len(across[0]) + 1) * (len(up[0]) + 1)))
    ours, theirs = (hide_small_counts(table, schema.min_shown) for table in counts)
    x_name, y_name = schema.numbers[pair.first], schema.numbers[pair.second]
    return BinnedPair(x=x_name, y=y_name, x_edges=tuple(across[1]), y_edges=tuple(up[1]), real=ours, synthetic=theirs)


def distributions(schema: Schema, real: Patients, synthetic: Patients) -> Iterator[Distribution]:
    for index, name in enumerate(schema.numbers):
        empty = Distribution(title=name, kind="bars", labels=(), real=(), synthetic=())
        yield _histogram(schema, index, real.numbers[index], synthetic.numbers[index]) or empty
    for category, *codes in zip(schema.categories, real.codes, synthetic.codes, strict=True):
        named = min(len(category.labels), _MOST_BARS)
        counts = [np.bincount(np.minimum(column, named), minlength=named + 1) for column in codes]
        order = [
            *sorted(range(named), key=category.labels.__getitem__),
            *([named] if counts[0][-1] + counts[1][-1] else []),
        ]
        labels = [*category.labels[:named], "(other)"]
        ours, theirs = _both_shown(counts[0][order], counts[1][order], schema.min_shown)
        yield Distribution(
            title=category.name,
            kind="bars",
            labels=tuple(labels[index] for index in order),
            real=ours,
            synthetic=theirs,
        )


def ratio_distribution(ratios: tuple[Floats, Floats], min_shown: int) -> Distribution:
    edges = np.arange(1, 11) / 5
    synthetic, real = (
        hide_small_counts(np.bincount(np.searchsorted(edges, r, "right"), minlength=11), min_shown) for r in ratios
    )
    labels = ("0", *(f"{edge:g}" for edge in edges), "")
    return Distribution(
        title="Nearest-neighbour distance ratio", kind="histogram", labels=labels, real=real, synthetic=synthetic
    )


def _correlation_steps(schema: Schema, rows: Floats, owners: Ints) -> Floats:
    """What `min_shown` patients can add to each real correlation: by an SD of a number, or by having a level."""
    present = (~np.isnan(rows)).astype(float)
    moves = np.ones(len(rows))
    levels = owners >= len(schema.numbers)
    moves[levels] = 1 / rows[levels].std(axis=1)
    steps = schema.min_shown * np.outer(moves, moves) / np.maximum(present @ present.T, 1)
    return np.asarray(steps.clip(_FINEST_CORRELATION, _COARSEST_CORRELATION))


def pairs(schema: Schema, real: Patients, synthetic: Patients) -> Iterator[Pair]:
    """The gap is rounded towards 0, so that rounding is not taken for damage. The real correlation follows from it."""
    rows, owners = variables(schema, real)
    steps = _correlation_steps(schema, rows, owners)
    theirs = correlations(schema, synthetic)
    gaps = theirs - correlations(schema, real)
    worst: dict[tuple[int, int], tuple[float, float]] = {}
    for i, j in zip(*np.nonzero(~np.isnan(gaps) & (owners[:, None] < owners)), strict=True):
        gap = to_step(gaps[i, j], round_step(steps[i, j]), trunc)
        columns = owners[i], owners[j]
        if columns not in worst or abs(gap) > abs(worst[columns][0]):
            worst[columns] = gap, round(theirs[i, j], 2)
    names = schema.names
    for (first, second), (gap, other) in sorted(worst.items()):
        yield Pair(first=names[first], second=names[second], real=round(other - gap, 2), synthetic=other)


def _points(
    grid: Floats, time: Floats, event: Bools, cause: Bools | None, min_shown: int
) -> tuple[tuple[float, float], ...]:
    """A curve on a round grid, while enough are at risk. Its points are enough events apart, and its heights are
    rounded to as many patients, so that one curve taken from another leaves no single event."""
    grid = grid[n_at_risk(time, grid) >= min_shown]
    passed = np.searchsorted(np.sort(time[event if cause is None else cause]), grid, side="right")
    if len(grid) < 2 or 0 < passed[-1] < min_shown:
        return ()
    heights = kaplan_meier(time, event, grid) if cause is None else cumulative_incidence(time, event, cause, grid)
    step = min_shown / to_multiple(len(time), min_shown)
    points = [(0.0, float(cause is None))]
    before = 0
    for moment, count, height in zip(grid, passed, heights, strict=True):
        if moment == grid[-1] or min(count - before, passed[-1] - count) >= min_shown:
            points.append((round(float(moment), 6), round(to_step(height, step), 3)))
            before = count
    return tuple(points)


def survival_plots(
    plan: SurvivalPlan, real: Patients, synthetic: Patients, surprise: dict[str, float]
) -> Iterator[Plot]:
    """Overall, by cause, and by the categories that matter most: stage, and those where the tables differ most."""
    schema = plan.schema
    both = (real.followed(), synthetic.followed())
    times = np.sort(both[0].time)
    reach = times[-max(schema.min_compared, len(times) // 50)] if len(times) >= schema.min_compared else 0
    if reach <= 0:
        return
    per_year = {"days": 365.25, "months": 12}.get(plan.unit or "", 1)
    scale, unit = (per_year, "years") if plan.unit and reach > 2 * per_year else (1, plan.unit)
    step = round_step(reach / scale, 60)
    grid = step * np.arange(np.floor(reach / scale / step) + 1)

    def curve(label: str, group: Subset, cause: Subset | None = None) -> Curve:
        parts = [patients.take(group(patients)) for patients in both]
        ours, theirs = (
            _points(grid, p.time / scale, p.event, cause(p) if cause else None, schema.min_shown) for p in parts
        )
        return Curve(label=label, real=ours, synthetic=theirs)

    x_label = f"Follow-up ({unit})" if unit else f"Follow-up ({schema.roles.time or 'exit minus entry'})"
    plot = partial(Plot, x_label=x_label, x_end=float(grid[-1]))
    everyone = plan.groups[""]
    yield plot(title="All patients", y_label="Free of event", curves=(curve("", everyone),))
    if len(plan.causes) > 1:
        curves = tuple(curve(label, everyone, cause) for label, cause in list(plan.causes.items())[:_MOST_CURVES])
        yield plot(title="By cause", y_label="Cumulative incidence", curves=curves)
    stage = schema.position(schema.roles.stage)
    groupings = []
    for index, category in enumerate(schema.categories, len(schema.numbers)):
        titles = {category.title(code): label for code, label in enumerate(category.labels)}
        if levels := [title for title in titles if title in plan.groups][:_MOST_CURVES]:
            weight = np.inf if index == stage else max(surprise.get(title, 0) for title in levels)
            groupings.append((weight, category.name, {titles[title]: plan.groups[title] for title in sorted(levels)}))
    for _, name, groups in sorted(groupings, key=lambda grouping: -grouping[0])[:_MOST_GROUPINGS]:
        yield plot(title=f"By {name}", y_label="Free of event", curves=tuple(curve(*item) for item in groups.items()))


def draw_charts(inputs: AssessmentInputs, findings: Sequence[Finding]) -> Charts:
    schema, (real, synthetic, *_) = inputs.compared
    plots: Iterable[Plot] = ()
    if schema.roles.event:
        surprise = {finding.subject: finding.value or 0 for finding in findings if finding.measure == "log_rank"}
        plots = survival_plots(inputs.shared(choose_plan), real, synthetic, surprise)
    has_ratios = any(finding.measure == "nndr" and finding.value is not None for finding in findings)
    return Charts(
        distributions=tuple(distributions(schema, real, synthetic)),
        pairs=tuple(pairs(schema, real, synthetic)),
        binned=tuple(
            filter(None, (_binned_pair(schema, pair, real, synthetic) for pair in inputs.shared(choose_pairs)))
        ),
        survival=tuple(plots),
        nndr=ratio_distribution(inputs.shared(find_closeness).ratios, schema.min_shown) if has_ratios else None,
    )
