"""Shortest paths under a diagonal Riemannian metric, as chains of straight segments."""

from typing import NamedTuple

import numpy as np

from cohortsynth.core.record import Floats
from cohortsynth.stats.metric import Field

SEGMENTS = 64


class Path(NamedTuple):
    knots: Floats
    lengths: Floats  # of the segments, under the metric

    @property
    def length(self) -> float:
        return float(self.lengths.sum())

    def evenly(self, points: int) -> Floats:
        """So many points, from end to end, at equal distances along the path."""
        reached = np.append(0, np.cumsum(self.lengths))
        wanted = np.linspace(0, reached[-1], points)
        return np.column_stack([np.interp(wanted, reached, coordinate) for coordinate in self.knots.T])


def measured(metric: Field, knots: Floats) -> Path:
    """Each segment is measured by the metric at its middle."""
    log = metric((knots[1:] + knots[:-1]) / 2).log
    largest = log.max(axis=1)
    squares = (np.diff(knots, axis=0) ** 2 * np.exp(log - largest[:, None])).sum(axis=1)
    return Path(knots, np.sqrt(squares) * np.exp(largest / 2))


def _log_energy(metric: Field, knots: Floats) -> tuple[float, Floats]:
    """The log of the sum of squared lengths, and its gradient in the knots. In logs, no metric overflows."""
    steps, local = np.diff(knots, axis=0), metric((knots[1:] + knots[:-1]) / 2)
    largest = local.log.max()
    weighted = steps * np.exp(local.log - largest)
    energy, bend = np.vdot(steps, weighted), local.pull(steps * weighted) / 2
    gradient = np.zeros_like(knots)
    gradient[1:] += bend + 2 * weighted
    gradient[:-1] += bend - 2 * weighted
    return float(np.log(energy) + largest), gradient / energy


def _relaxed(metric: Field, path: Path) -> Path:
    """The search is over changes to the steps, not the knots, each in units of its own length: well conditioned."""
    from scipy.optimize import minimize

    steps = np.diff(path.knots, axis=0)
    units = np.linalg.norm(steps, axis=1, keepdims=True) + 1e-9 * np.abs(steps).max()
    share = np.cumsum(units**2)[:, None] / np.sum(units**2)  # of the miss at the far end, that each knot takes back

    def knots(changes: Floats) -> Floats:
        shifts = np.cumsum(changes.reshape(steps.shape) * units, axis=0)
        return path.knots + np.vstack([np.zeros(steps.shape[1]), shifts - share * shifts[-1]])

    def objective(changes: Floats) -> tuple[float, Floats]:
        value, gradient = _log_energy(metric, knots(changes))
        behind = np.cumsum(gradient[:0:-1], axis=0)[::-1] - (share * gradient[1:]).sum(axis=0)
        return value, (behind * units).ravel()

    with np.errstate(all="ignore"):
        best = minimize(
            objective, np.zeros(steps.size), jac=True, method="L-BFGS-B", tol=1e-10, options={"maxiter": 300}
        )
    return measured(metric, knots(best.x))


def geodesic(metric: Field, start: Floats, end: Floats, segments: int = SEGMENTS) -> Path:
    """The path of least energy that is reached from the straight line. Its length is the Riemannian distance."""
    if tuple(end) < tuple(start):  # one direction is computed, so that the distance is exactly symmetric
        back = geodesic(metric, end, start, segments)
        return Path(back.knots[::-1], back.lengths[::-1])
    path = measured(metric, np.linspace(start, end, segments + 1))
    if np.abs(end - start).max() < 1e-9:
        return path
    return _relaxed(metric, _relaxed(metric, path))
