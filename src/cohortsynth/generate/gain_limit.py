"""Making a model meet the limit on the intruder's gain, before anything is sampled.

Round by round, the regressions that carry most of the risk get a lower cap on any patient's influence. Only where
that is not enough are the penalties raised on the slopes that involve an exposed secret.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.record import Bools, Floats
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.loss.beliefs import Targets
from cohortsynth.generate.loss.fits import weighted_fits
from cohortsynth.generate.loss.forecast import Forecast
from cohortsynth.generate.penalties import involved_slopes, with_priors
from cohortsynth.stats.influence import Fit
from cohortsynth.tables.parts import Surveyed

RISK = 0.03  # the forecast chance that a release passes the limit, which the fit aims for
HOPELESS = 0.5  # at such a risk it is better to leave the model as it was, and to say what would pass
_CAPS = (0.4, 0.25, 0.16, 0.1, 0.07, 0.05)
_LEAST_KEPT = 0.9  # of the information. Weights for many patients would only make the others count for more.
_WORTH_A_ROUND = 0.1  # of the risk, that lies in regressions which can still be changed
_LEADING = 0.35  # of the largest part in the risk: a regression with at least this much is dealt with
_TIGHTENING, _LEAST_TIGHTENING = 2.5, 0.05  # times the penalty, and times the information
_SPENT = 30.0  # a penalty so many times the information has left nothing of the slope
_WATCHED = 150  # patients
_MOST_ROUNDS = 30


class Protected(NamedTuple):
    """`unweighted` are the fits that the weights come from. `tightened` says whether any penalty was raised."""

    unweighted: list[Fit]
    fits: list[Fit]
    caps: list[tuple[float, ...]]  # those that each regression has yet to try
    forecast: Forecast
    tightened: bool = False


@dataclass(frozen=True)
class GainLimit:
    """On `copies` data sets of `rows`."""

    generator: Generator
    real: Surveyed
    targets: Targets
    secrets: Sequence[str]
    limit: float
    rows: int
    copies: int
    executor: Executor

    def forecast(self, fits: Sequence[Fit]) -> Forecast:
        return Forecast.of(self.generator, self.targets, fits, self.secrets, self.rows, self.copies, self.executor)

    def _exposed(self, forecast: Forecast, share: float) -> list[str]:
        """The secrets with more than this share of the risk."""
        least = share * forecast.risk(self.limit)
        return [secret for secret, chances in forecast.chances(self.limit).items() if chances.sum() > least]

    def _narrowed(self, forecast: Forecast) -> "GainLimit":
        """To the patients and the secrets that carry nearly all of the risk."""
        chances = np.sum(list(forecast.chances(self.limit).values()), axis=0)
        watched = np.isin(np.arange(len(chances)), np.argsort(-chances, kind="stable")[:_WATCHED])
        targets = Targets.of(self.generator, self.targets.table.filter(watched))
        return replace(self, targets=targets, secrets=self._exposed(forecast, 1e-4))

    def _weighted(self, now: Protected, leading: Sequence[int]) -> Protected:
        """With the next lower cap in these regressions, unless that would bear on more than a few patients."""
        caps = {at: now.caps[at][0] for at in leading}
        tried = weighted_fits(self.generator, now.unweighted, caps, self.real.parts, self.executor)
        fits, left = list(now.fits), list(now.caps)
        for at in leading:
            if _information_kept(tried[at], now.unweighted[at]) < _LEAST_KEPT:
                left[at] = ()
            else:
                fits[at], left[at] = tried[at], left[at][1:]
        return now._replace(fits=fits, caps=left)

    def _tightened(self, now: Protected, priors: Mapping[int, Floats]) -> Protected:
        every = [priors.get(at, fit.prior) for at, fit in enumerate(now.unweighted)]
        unweighted = with_priors(now.unweighted, every, self.executor)
        caps = {at: weighing.cap for at in priors if (weighing := now.fits[at].weighing)}
        changed = weighted_fits(self.generator, unweighted, caps, self.real.parts, self.executor)
        fits = [changed[at] if at in priors else fit for at, fit in enumerate(now.fits)]
        return now._replace(unweighted=unweighted, fits=fits, tightened=now.tightened or bool(priors))

    def _round(self, now: Protected, involved: Sequence[Bools]) -> Protected | None:
        """None if nothing is left to do."""
        tighter = [_tighter(fit, slopes) for fit, slopes in zip(now.unweighted, involved, strict=True)]
        open_ = [bool(caps) or prior is not None for caps, prior in zip(now.caps, tighter, strict=True)]
        parts = now.forecast.risk_by_regression(self.limit) * open_
        if parts.sum() < _WORTH_A_ROUND * now.forecast.risk(self.limit):
            return None
        leading = np.flatnonzero(parts > _LEADING * parts.max()).tolist()
        now = self._weighted(now, [at for at in leading if now.caps[at]])
        spent = [at for at in leading if not now.caps[at]]
        now = self._tightened(now, {at: prior for at in spent if (prior := tighter[at]) is not None})
        return now._replace(forecast=self.forecast(now.fits))

    def met(self, fits: list[Fit], may_weigh: bool, progress: Progress) -> Protected:
        first = now = Protected(fits, fits, [_CAPS if may_weigh else ()] * len(fits), self.forecast(fits))
        rounds = 0
        while (risk := now.forecast.risk(self.limit)) > RISK and rounds < _MOST_ROUNDS:
            involved = involved_slopes(self.generator, self.real.table, self._exposed(now.forecast, 0.02))
            watch = self._narrowed(now.forecast)
            now = now._replace(forecast=watch.forecast(now.fits))
            goal = 0.9 * RISK * now.forecast.risk(self.limit) / risk
            while now.forecast.risk(self.limit) > goal and rounds < _MOST_ROUNDS:
                progress("Limiting the gain", rounds, _MOST_ROUNDS)
                further = watch._round(now, involved)
                rounds = rounds + 1 if further else _MOST_ROUNDS
                now = further or now
            now = now._replace(forecast=self.forecast(now.fits))
        return first if risk > HOPELESS else now


def _information_kept(weighted: Fit, unweighted: Fit) -> float:
    kept, whole = (np.vdot(unweighted.covariance, fit.here.information) for fit in (weighted, unweighted))
    return float(kept / whole)


def _tighter(fit: Fit, slopes: Bools) -> Floats | None:
    information = np.diag(fit.here.information)
    slopes = slopes & (fit.prior < _SPENT * information)
    raised = np.maximum(_TIGHTENING * fit.prior, _LEAST_TIGHTENING * information)
    return np.where(slopes, raised, fit.prior) if slopes.any() else None
