"""Kaplan-Meier, cumulative incidence, the log-rank test and Cox regression."""

from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools, Floats, Ints
from cohortsynth.stats.cuts import count_at
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.newton import newton


def n_at_risk(time: Floats, at: Floats) -> Ints:
    return len(time) - np.searchsorted(np.sort(time), at)


def kaplan_meier(time: Floats, event: Bools, at: Floats) -> Floats:
    times, events = np.unique(time[event], return_counts=True)
    curve = np.append(1.0, np.cumprod(1 - events / n_at_risk(time, times)))
    return np.asarray(curve[np.searchsorted(times, at, side="right")])


def cumulative_incidence(time: Floats, event: Bools, cause: Bools, at: Floats) -> Floats:
    """Aalen-Johansen. `event` marks every cause, `cause` the one asked about."""
    times = np.unique(time[event])
    before = np.append(1.0, kaplan_meier(time, event, times))[:-1]
    curve = np.append(0.0, np.cumsum(before * count_at(np.sort(time[cause]), times) / n_at_risk(time, times)))
    return np.asarray(curve[np.searchsorted(times, at, side="right")])


def log_rank(time: Floats, event: Bools, second: Bools) -> float:
    """The standardised excess of events in the second group; its square is chi-squared. NaN with no information."""
    times, events = np.unique(time[event], return_counts=True)
    everyone = n_at_risk(time, times)
    share = n_at_risk(time[second], times) / everyone
    variance = np.sum(events * share * (1 - share) * (everyone - events) / np.maximum(everyone - 1, 1))
    return float(((event & second).sum() - events @ share) / np.sqrt(variance)) if variance > 0 else np.nan


class CoxFit(NamedTuple):
    coefficients: Floats
    errors: Floats


def cox(x: Floats, time: Floats, event: Bools) -> CoxFit:
    """With Efron's correction for ties. `x` is patients x terms. A term that the data leave open gets a huge error."""
    order = np.argsort(-time, kind="stable")
    x, time, event = x[order] - x.mean(axis=0), time[order], event[order]
    last_at_risk = np.searchsorted(-time, -time[event], side="right") - 1
    _, first, tie, tied = np.unique(-time[event], return_index=True, return_inverse=True, return_counts=True)
    gone = (np.arange(len(tie)) - first[tie]) / tied[tie]

    def derivatives(beta: Floats) -> Derivatives:
        eta = (x @ beta).clip(-200, 200)
        risk = np.exp(eta)
        weighted = risk[:, None] * x
        total = np.cumsum(risk)[last_at_risk] - gone * np.add.reduceat(risk[event], first)[tie]
        mean = np.cumsum(weighted, axis=0)[last_at_risk] - gone[:, None] * np.add.reduceat(weighted[event], first)[tie]
        mean /= total[:, None]
        exposure = np.cumsum(np.bincount(last_at_risk, 1 / total, len(x))[::-1])[::-1].astype(float)
        exposure[event] -= np.add.reduceat(gone / total, first)[tie]
        information = (weighted * exposure[:, None]).T @ x - mean.T @ mean
        return Derivatives(float(eta[event].sum() - np.log(total).sum()), (x[event] - mean).sum(axis=0), information)

    solution = newton(derivatives, np.zeros(x.shape[1]), np.full(x.shape[1], 1e-5))
    return CoxFit(solution.coefficients, np.sqrt(np.abs(np.diag(np.linalg.inv(solution.precision)))))
