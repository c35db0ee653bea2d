"""Shortest paths under a diagonal Riemannian metric, as chains of straight segments."""

from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.vae.metric import Field

_SEGMENTS = 48
_SAMPLES = 8  # of the metric along a segment, when it is measured
_MOST_ROUNDS = 8
_MOST_ITERATIONS = 60
_WORTHWHILE = 1e-3


def _spaced(knots: Floats, lengths: Floats, points: int) -> Floats:
    reached = np.append(0, np.cumsum(lengths))
    wanted = np.linspace(0, reached[-1], points)
    spaced = np.column_stack([np.interp(wanted, reached, coordinate) for coordinate in knots.T])
    spaced[[0, -1]] = knots[[0, -1]]
    return spaced


def _respaced(knots: Floats, segments: int) -> Floats:
    return _spaced(knots, np.linalg.norm(np.diff(knots, axis=0), axis=1), segments + 1)


class Geodesic(NamedTuple):
    knots: Floats
    lengths: Floats  # of the segments, under the metric

    @property
    def length(self) -> float:
        return float(self.lengths.sum())

    def evenly(self, points: int) -> Floats:
        """So many points, from end to end, at equal distances along the path."""
        return _spaced(self.knots, self.lengths, points)


def _lengths(metric: Field, starts: Floats, ends: Floats, samples: int = 1) -> Floats:
    """Of straight lines, by the midpoint rule."""
    steps = (ends - starts) / samples
    total = np.zeros(len(starts))
    for index in range(samples):
        log = metric(starts + (index + 0.5) * steps).log
        total += np.sqrt((steps**2 * np.exp(log.clip(-600, 600))).sum(axis=1))
    return total


def measured(metric: Field, knots: Floats) -> Geodesic:
    """The line through these knots, cut finely."""
    fine = _respaced(knots, _SEGMENTS * _SAMPLES)
    return Geodesic(fine, _lengths(metric, fine[:-1], fine[1:]))


def _log_energy(metric: Field, knots: Floats, times: Floats) -> tuple[float, Floats]:
    """The log of the sum of length² / time over the segments, and its gradient in the knots."""
    steps = np.diff(knots, axis=0)
    local = metric((knots[1:] + knots[:-1]) / 2)
    largest = local.log.max()
    weighted = steps * np.exp(local.log - largest) / times[:, None]
    energy = np.vdot(steps, weighted)
    bend = local.pull(steps * weighted) / 2
    gradient = np.zeros_like(knots)
    gradient[1:] += bend + 2 * weighted
    gradient[:-1] += bend - 2 * weighted
    return float(np.log(energy) + largest), gradient / energy


def _relaxed(metric: Field, knots: Floats) -> Floats:
    """Knots of less energy, when each segment is given a time equal to its present length.

    With equal times, the knots would gather where the metric is large, and the few long segments left would
    step over barriers unseen. The search is over changes to the steps, scaled so that each costs about the same.
    """
    from scipy.optimize import minimize

    steps = np.diff(knots, axis=0)
    times = _lengths(metric, knots[:-1], knots[1:])
    times = np.maximum(times / times.sum(), 1e-4 / len(times))
    units = np.linalg.norm(steps, axis=1).mean() / np.sqrt(times[:, None])
    share = np.cumsum(units**2)[:, None] / np.sum(units**2)  # of the miss at the far end, that each knot takes back

    def moved(changes: Floats) -> Floats:
        shifts = np.cumsum(changes.reshape(steps.shape) * units / 10, axis=0)
        return knots + np.vstack([np.zeros(steps.shape[1]), shifts - share * shifts[-1]])

    def objective(changes: Floats) -> tuple[float, Floats]:
        value, gradient = _log_energy(metric, moved(changes), times)
        behind = np.cumsum(gradient[:0:-1], axis=0)[::-1] - (share * gradient[1:]).sum(axis=0)
        return value, (behind * units / 10).ravel()

    with np.errstate(all="ignore"):
        start = np.zeros(steps.size)
        best = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-8, options={"maxiter": _MOST_ITERATIONS})
    return moved(best.x)


class Atlas:
    """A metric, and waypoints through which a first guess may go round what a straight line would cross."""

    def __init__(self, metric: Field, waypoints: Floats | None = None) -> None:
        self.metric = metric
        self._waypoints = waypoints
        if waypoints is not None:
            self._between = np.pad([self._reach(point, waypoints) for point in waypoints], (2, 0))

    def _reach(self, point: Floats, others: Floats) -> Floats:
        return _lengths(self.metric, np.tile(point, (len(others), 1)), others, 2 * _SAMPLES) + 1e-12  # 0 is no edge

    def _guess(self, start: Floats, end: Floats) -> Floats:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        if self._waypoints is None:
            return np.array([start, end])
        nodes = np.vstack([start, end, self._waypoints])
        edges = self._between.copy()
        route = [1]
        edges[0] = self._reach(start, nodes)
        edges[1] = self._reach(end, nodes)
        before = dijkstra(csr_array(edges), directed=False, indices=[0], return_predecessors=True)[1][0]
        while route[-1]:
            route.append(int(before[route[-1]]))
        return np.asarray(nodes[route[::-1]])

    def geodesic(self, start: Floats, end: Floats) -> Geodesic:
        """The shortest path that is found. Its length is the Riemannian distance."""
        if tuple(end) < tuple(start):  # one direction is computed, so that the distance is exactly symmetric
            back = self.geodesic(end, start)
            return Geodesic(back.knots[::-1], back.lengths[::-1])
        best = measured(self.metric, self._guess(start, end))
        for _ in range(_MOST_ROUNDS if np.abs(end - start).max() > 1e-9 else 0):
            path = measured(self.metric, _relaxed(self.metric, _respaced(best.knots, _SEGMENTS)))
            gain = 1 - path.length / best.length
            best = path if gain > 0 else best
            if not gain > _WORTHWHILE:
                break
        return best
