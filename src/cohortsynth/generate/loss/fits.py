"""A fitted model's regressions, set up again on the real patients and on what was released."""

from collections.abc import Sequence
from functools import partial

from cohortsynth.core.blocks import Executor, nearby
from cohortsynth.core.errors import counted
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.regression import Regression
from cohortsynth.generate.sequential import Observed, Sequential
from cohortsynth.stats.design import Design
from cohortsynth.stats.families import Family
from cohortsynth.stats.influence import Exposure, Fit
from cohortsynth.stats.sums import Rows, Sums, on_own_columns
from cohortsynth.stats.tallies import Tally
from cohortsynth.tables.parts import Parts
from cohortsynth.tables.table import Table

_MOST_CELLS = 60_000_000  # of the tallies of one table: under a gigabyte
_FARTHEST = 1.0  # standard deviations, from the model's coefficients to those that the real table gives


class Unmeasurable(Exception):
    """The message says why the loss is not measured."""


class FittedToOthers(Unmeasurable):
    """The real table does not give the model's coefficients back."""


def core_of(generator: Generator) -> Sequential:
    if reason := generator.unauditable():
        raise Unmeasurable(reason)
    assert isinstance(generator.core, Sequential)
    return generator.core


def columns_of(generator: Generator) -> list[list[int]]:
    return [regression.predictor.columns for regression in core_of(generator).regressions()]


def observe(generator: Generator, table: Table) -> Observed:
    return core_of(generator).observe(generator.reduced(table))


def rows_of(observed: Observed, columns: Sequence[list[int]], at: int) -> Rows:
    return Rows(observed.codes[columns[at]], observed.seen[at])


def _tally_part(generator: Generator, table: Table) -> list[Tally]:
    if not len(table):
        return []
    observed, columns = observe(generator, table), columns_of(generator)
    return [Tally.of(*rows_of(observed, columns, at)) for at in range(len(columns))]


def tallies_of(generator: Generator, parts: Parts, executor: Executor) -> list[Tally]:
    """For each regression."""
    total: list[Tally] = []
    for part in filter(None, parts.map(partial(_tally_part, generator), executor)):
        total = [Tally.merged(pair) for pair in zip(total, part, strict=True)] if total else part
        if sum(tally.codes.size for tally in total) > _MOST_CELLS:
            raise Unmeasurable("the table has too many distinct patients and columns to refit in memory")
    return total


def sums_of(regression: Regression, family: Family, tally: Tally, as_sampled: bool = False) -> Sums:
    predictor = on_own_columns(regression.predictor)
    if as_sampled and regression.correction is not None:
        predictor = predictor._replace(offset=predictor.offset + regression.correction)
    return Sums(family, Design(predictor), tally.blocks())


def _fit(step: tuple[Regression, Family, Tally]) -> Fit:
    regression = step[0]
    return Fit.of(sums_of(*step), regression.prior, regression.coefficients, regression.root)


def fits_of(generator: Generator, real: Parts, executor: Executor) -> list[Fit]:
    """Refuses any table but the one that the model was fitted to."""
    core = core_of(generator)
    if real.rows != generator.rows:
        raise FittedToOthers(f"the model was fitted to {counted(generator.rows, 'patient')}, not {real.rows:,}")
    steps = zip(core.regressions(), core.families(), tallies_of(generator, real, executor), strict=True)
    fits = list(nearby(executor).map(_fit, list(steps)))
    if any(fit.distance_to(own.coefficients) > _FARTHEST for fit, own in zip(fits, core.regressions(), strict=True)):
        raise FittedToOthers("the model was not fitted to this real table, or its fit did not converge")
    return fits


def _exposure(step: tuple[Fit, Regression, Family, list[Tally]]) -> Exposure:
    fit, regression, family, copies = step
    copies = [Tally.merged(copies)] if fit.narrowing is None else copies  # with no draws, they are one large release
    return Exposure.of(fit, [sums_of(regression, family, tally, as_sampled=True) for tally in copies])


def exposures_of(
    generator: Generator, fits: Sequence[Fit], copies: Sequence[Parts], executor: Executor
) -> list[Exposure]:
    core, tallies = core_of(generator), [tallies_of(generator, copy, executor) for copy in copies]
    steps = zip(fits, core.regressions(), core.families(), map(list, zip(*tallies, strict=True)), strict=True)
    return list(nearby(executor).map(_exposure, list(steps)))
