"""Kaplan-Meier, cumulative incidence, the log-rank test and Cox regression.

Each spell is at risk over (start, stop]. Without `start`, all are at risk from the beginning.
"""

from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.stats.cuts import count_at
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.newton import newton

_RIDGE = 1e-5  # keeps the coefficient of a term that the data leave open finite
_LARGEST_ETA = 200


def n_at_risk(stop: Floats, times: Floats, start: Floats | None = None) -> Ints:
    """Number of spells with start < t <= stop, for each t in `times`."""
    n_entered = len(stop) if start is None else np.searchsorted(np.sort(start), times)
    n_left = np.searchsorted(np.sort(stop), times)
    return np.asarray(n_entered - n_left)


def kaplan_meier(stop: Floats, event: Bools, times: Floats, start: Floats | None = None) -> Floats:
    event_times, n_events = np.unique(stop[event], return_counts=True)
    curve = np.append(1.0, np.cumprod(1 - n_events / n_at_risk(stop, event_times, start)))
    return np.asarray(curve[np.searchsorted(event_times, times, side="right")])


def cumulative_incidence(
    stop: Floats, event: Bools, cause: Bools, times: Floats, start: Floats | None = None
) -> Floats:
    """Aalen-Johansen. `event` marks every cause, `cause` the one asked about."""
    event_times = np.unique(stop[event])
    survival_before = np.append(1.0, kaplan_meier(stop, event, event_times, start))[:-1]
    n_of_cause = count_at(np.sort(stop[cause]), event_times)
    curve = np.append(0.0, np.cumsum(survival_before * n_of_cause / n_at_risk(stop, event_times, start)))
    return np.asarray(curve[np.searchsorted(event_times, times, side="right")])


def log_rank(stop: Floats, event: Bools, second: Bools, start: Floats | None = None) -> float:
    """The standardised excess of events in the second group; its square is chi-squared. NaN with no information."""
    event_times, n_events = np.unique(stop[event], return_counts=True)
    everyone = n_at_risk(stop, event_times, start)
    share = n_at_risk(stop[second], event_times, None if start is None else start[second]) / everyone
    variance = np.sum(n_events * share * (1 - share) * (everyone - n_events) / np.maximum(everyone - 1, 1))
    excess = (event & second).sum() - n_events @ share
    return float(excess / np.sqrt(variance)) if variance > 0 else np.nan


class CoxFit(NamedTuple):
    coefficients: Floats
    errors: Floats
    converged: bool


class _Reaching:
    """Sums over the spells whose start, or stop, is at or after each event's time."""

    def __init__(self, ends: Floats, event_times: Floats) -> None:
        self._order = np.argsort(-ends, kind="stable")
        self._counts = np.searchsorted(-ends[self._order], -event_times, side="right")

    def sum_spells(self, values: Floats) -> Floats:
        """For each event."""
        running = np.zeros((len(values) + 1, *values.shape[1:]))
        np.cumsum(values[self._order], axis=0, out=running[1:])
        return np.asarray(running[self._counts])

    def sum_events(self, values: Floats) -> Floats:
        """For each spell, over the events that it reaches."""
        sums = np.empty(len(self._order))
        sums[self._order] = np.cumsum(np.bincount(self._counts, values, len(sums) + 1)[:0:-1])[::-1]
        return sums


def cox(x: Floats, stop: Floats, event: Bools, start: Floats | None = None) -> CoxFit:
    """With Efron's correction for ties. `x` is spells x terms. A term that the data leave open gets a huge error."""
    x = x - x.mean(axis=0)
    events = np.flatnonzero(event)[np.argsort(-stop[event], kind="stable")]
    _, first, tie, n_tied = np.unique(-stop[events], return_index=True, return_inverse=True, return_counts=True)
    share_gone = (np.arange(len(tie)) - first[tie]) / n_tied[tie]
    not_left = _Reaching(stop, stop[events])
    not_entered = None if start is None else _Reaching(start, stop[events])

    def sum_at_risk(values: Floats) -> Floats:
        """For each event, less Efron's share of those who are tied with it."""
        sums = not_left.sum_spells(values)
        if not_entered:
            sums -= not_entered.sum_spells(values)
        return np.asarray(sums - (share_gone * np.add.reduceat(values[events], first)[tie].T).T)

    def derivatives(beta: Floats) -> Derivatives:
        eta = (x @ beta).clip(-_LARGEST_ETA, _LARGEST_ETA)
        risk = np.exp(eta)
        weighted = risk[:, None] * x
        total = np.maximum(sum_at_risk(risk), (1 - share_gone) * risk[events])  # a difference can round to nothing
        mean = sum_at_risk(weighted) / total[:, None]
        hazard = not_left.sum_events(1 / total)
        if not_entered:
            hazard -= not_entered.sum_events(1 / total)
        hazard[events] -= np.add.reduceat(share_gone / total, first)[tie]
        information = (weighted * hazard[:, None]).T @ x - mean.T @ mean
        loglik = float(eta[events].sum() - np.log(total).sum())
        return Derivatives(loglik, (x[events] - mean).sum(axis=0), information)

    solution = newton(derivatives, np.zeros(x.shape[1]), np.full(x.shape[1], _RIDGE))
    errors = np.sqrt(np.abs(np.diag(np.linalg.inv(solution.precision))))
    return CoxFit(solution.coefficients, errors, solution.converged)
