"""A sample with the model's own margins. It is chosen among synthetic patients, and no real one has a part in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.data.column import Column, count_levels

Columns = Mapping[str, Column]
MOST_ROWS = 16_384  # a larger sample is as near the model as the pool is
POOL_BLOCKS = 4
FEWEST_CANDIDATES = 4096
_DECILES = np.arange(1, 10) / 10
_MOST_LEVELS = 30
_MOST_CROSSED = 40  # variables
_CROSSED_WEIGHT = 0.5
_LEAST_SD = 0.15  # so that a rare level does not outweigh all else
_LEAVING = 32  # patients considered in one exchange
_JOINING = 256
_MOST_EXCHANGES = 2000
_PATIENCE = 60
_BY_CHANCE = 1e-6  # that independent patients lie as near the margins as a sample that is taken for balanced


@dataclass(frozen=True)
class Moments:
    """What a balanced sample matches: the deciles, mean and variance of each number, the share of each level and of
    missing values, and the products of columns."""

    numbers: dict[str, tuple[float, float, Floats]]  # the mean, the SD and the deciles
    levels: dict[str, list[str]]

    @classmethod
    def of(cls, pool: Columns, types: Mapping[str, str]) -> "Moments":
        numbers = {}
        levels = {}
        for name, kind in types.items():
            if kind == "category":
                levels[name] = list(count_levels(pool[name].levels()))[:_MOST_LEVELS]
            elif kind in ("number", "date") and pool[name].values.count():
                values = pool[name].numbers()
                deciles = np.unique(np.nanquantile(values, _DECILES))
                numbers[name] = float(np.nanmean(values)), float(np.nanstd(values)) or 1.0, deciles
        return cls(numbers, levels)

    def _describe(self, columns: Columns) -> tuple[list[Floats], list[Floats]]:
        """The variables that are crossed, and the other margins."""
        crossed = []
        others = []
        for name, (mean, sd, deciles) in self.numbers.items():
            values = columns[name].numbers()
            crossed.append(z := np.nan_to_num((values - mean) / sd))
            others += [z**2, np.isnan(values) * 1.0, *((values <= decile) * 1.0 for decile in deciles)]
        for name, levels in self.levels.items():
            cells = columns[name].levels()
            flags = [(cells == level).fill_null(False).to_numpy() * 1.0 for level in levels]
            crossed += flags[1:]
            others += flags[:1]
        return crossed, others

    def margins(self, columns: Columns) -> Floats:
        """Features x patients."""
        crossed, others = self._describe(columns)
        return np.array([*crossed, *others])

    def products(self, columns: Columns) -> Floats:
        crossed = np.array(self._describe(columns)[0][:_MOST_CROSSED]).reshape(
            -1, len(next(iter(columns.values())).values)
        )
        first, second = np.triu_indices(len(crossed), 1)
        return np.asarray(crossed[first] * crossed[second])


def _exchange(deviations: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Starting from the first rows, patients are swapped while that brings the sum of their deviations nearer to 0."""
    order = np.arange(len(deviations))
    total = deviations[:size].sum(axis=0)
    squares = np.einsum("ij,ij->i", deviations, deviations)
    failures = 0
    for _ in range(_MOST_EXCHANGES):
        places = rng.integers(size, size=_LEAVING), rng.integers(size, len(order), size=_JOINING)
        leaving, joining = (order[some] for some in places)
        out, into = deviations[leaving], deviations[joining]
        change = (squares[leaving] - 2 * out @ total)[:, None] + squares[joining] + 2 * into @ total - 2 * out @ into.T
        i, j = np.unravel_index(change.argmin(), change.shape)
        failures = 0 if change[i, j] < 0 else failures + 1
        if failures > _PATIENCE:
            break
        if not failures:
            total += into[j] - out[i]
            order[places[0][i]], order[places[1][j]] = joining[j], leaving[i]
    return order[:size]


def choose_balanced(
    candidates: Columns,
    size: int,
    draw_pool: Callable[[int], Columns],
    types: Mapping[str, str],
    rng: np.random.Generator,
) -> Ints:
    """The rows of the candidates whose moments are nearest to those of the pool, which comes in equal blocks."""
    blocks = [draw_pool(number) for number in range(POOL_BLOCKS)]
    moments = Moments.of(blocks[0], types)
    parts = []
    for describe, weight in ((moments.margins, 1.0), (moments.products, _CROSSED_WEIGHT)):
        target = np.mean([describe(block).mean(axis=1) for block in blocks], axis=0)
        features = describe(candidates)
        parts.append(weight * (features.T - target) / np.maximum(features.std(axis=1), _LEAST_SD))
    return _exchange(np.hstack(parts), size, rng)


def looks_balanced(sample: Columns, draw_pool: Callable[[int], Columns], types: Mapping[str, str]) -> bool:
    """Whether its margins are far nearer to the pool's than those of independent patients would be."""
    from scipy.special import chdtr

    blocks = [draw_pool(number) for number in range(POOL_BLOCKS)]
    moments = Moments.of(blocks[0], types)
    pool = np.hstack([moments.margins(block) for block in blocks])
    seen = moments.margins(sample)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(pool)))
    is_telling = variances * seen.shape[1] > 1  # elsewhere a sample is often exact by chance
    gaps = (seen.mean(axis=1) - pool.mean(axis=1)) @ axes[:, is_telling]
    statistic = seen.shape[1] * (gaps**2 / variances[is_telling]).sum()
    return bool(is_telling.any() and chdtr(is_telling.sum(), statistic) < _BY_CHANCE)
