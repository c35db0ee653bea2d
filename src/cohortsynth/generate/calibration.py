"""Intercepts corrected so that the margins come out right among synthetic patients.

Each step reproduces its margin given the real earlier columns, but is sampled given synthetic ones. In a small
cohort the difference adds up along the sequence, so it is measured on a generated pool and taken out.
"""

from collections.abc import Sequence

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.streams import stream
from cohortsynth.generate.column_step import ColumnStep
from cohortsynth.generate.follow_up_step import FollowUpStep
from cohortsynth.generate.plan import Plan
from cohortsynth.generate.regression import Regression
from cohortsynth.stats.families import invert_hazard, log_softmax, match_shares, time_at_risk

_POOL = 16_000
MOST_PATIENTS = _POOL // 4  # with more, the pool's own noise is as large as the drift
_ROUNDS = 6


def _correct_intercepts(regression: Regression, codes: Ints, weights: Floats) -> Regression:
    """A softmax's offset is the log of the real shares."""
    if not regression.predictor.terms:
        return regression
    shares = np.exp(regression.predictor.offset)
    return regression._replace(correction=match_shares(regression.eta(codes), shares, weights, 3 * _ROUNDS))


def _correct_hazards(step: FollowUpStep, codes: Ints, entry: Floats, rng: np.random.Generator) -> FollowUpStep:
    """A hazard's offset is the log of the real crude rate in each interval."""
    etas = [transition.regression.eta(codes) for transition in step.transitions]
    corrections = [np.zeros(len(eta)) for eta in etas]
    evenly = -np.log((np.arange(len(entry)) + 0.5) / len(entry))  # which leaves less of the pool's own noise
    targets = [rng.permutation(evenly) for _ in etas]
    for _ in range(_ROUNDS):
        time = step.time_scale.limit(entry)
        for transition, eta, correction, target in zip(step.transitions, etas, corrections, targets, strict=True):
            time = np.minimum(
                time, invert_hazard(eta + correction[:, None], transition.starts, transition.stops, target)
            )
        for transition, eta, correction in zip(step.transitions, etas, corrections, strict=True):
            exposure = time_at_risk(transition.starts, transition.stops, time) + 1e-12
            crude = (exposure * np.exp(eta.clip(-50, 50))).sum(axis=1) / exposure.sum(axis=1)
            correction[:] = (transition.regression.predictor.offset - np.log(crude)).clip(-2, 2)
    transitions = (
        transition._replace(regression=transition.regression._replace(correction=correction))
        for transition, correction in zip(step.transitions, corrections, strict=True)
    )
    return step._replace(transitions=tuple(transitions))


def calibrate(
    plan: Plan, steps: Sequence[ColumnStep], follow_up: FollowUpStep | None, entry_name: str | None
) -> tuple[list[ColumnStep], FollowUpStep | None]:
    """Steps whose terms the spec states are left as they were fitted."""
    rng = stream(0)
    codes = np.zeros((len(steps), _POOL), dtype=np.int64)
    entry = np.zeros(_POOL)
    everyone = np.ones(_POOL)
    done = []
    for index, step in enumerate(steps):
        if plan.formula(step.name).search:
            kind = step.kind and _correct_intercepts(step.kind, codes, everyone)
            has_value = np.exp(log_softmax(kind.eta(codes))[0]) if kind and step.bin else everyone
            step = step._replace(kind=kind, bin=step.bin and _correct_intercepts(step.bin, codes, has_value))
        codes[index] = step.draw_codes(codes, rng)
        entry = step.discretiser.draw_numbers(codes[index], rng) if step.name == entry_name else entry
        done.append(step)
    if follow_up and plan.event and (formula := plan.formula(plan.event)).search and not formula.df_baseline:
        follow_up = _correct_hazards(follow_up, codes, entry, rng)
    return done, follow_up
