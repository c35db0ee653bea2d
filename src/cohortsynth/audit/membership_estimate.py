"""How many parameters a model spends on its patients, which is what an attack on membership feeds on."""

import numpy as np

from cohortsynth.audit.influence import Fit
from cohortsynth.audit.protection import Fitted
from cohortsynth.generate.clearance import MembershipEstimate
from cohortsynth.generate.sequential import Sequential

_FOUND = 0.6  # of the parameters: the largest share that the calibrated attack was measured to make use of
_NAMED = 5  # columns


def _effective_slopes(fit: Fit) -> float:
    """A shrunk slope counts for the square of what is left of it."""
    hat = fit.covariance @ fit.here.information
    return float(np.einsum("ij,ji->i", hat, hat)[fit.real.design.predictor.intercepts :].sum())


def estimate_membership(fitted: Fitted) -> MembershipEstimate:
    """Each column counts one parameter for its margin. The VAE counts a loading on each latent dimension besides."""
    generator, core = fitted.generator, fitted.generator.core
    if isinstance(core, Sequential):
        names = [step.name for step in core.steps for _ in step.regressions()]
        names += [generator.spec.follow_up.event or ""] * (len(fitted.fits) - len(names))
        parameters = dict.fromkeys(names, 1.0)
        for name, fit in zip(names, fitted.fits, strict=True):
            parameters[name] += _effective_slopes(fit)
    else:
        columns = len(core.covariates.discretisers) + 2 * bool(core.outcomes)
        loadings = min(core.covariates.metric.dimensions, (columns - 1) / 2)
        return MembershipEstimate(patients=generator.rows, parameters=(1 + loadings) * columns)
    leading = sorted(parameters, key=lambda name: -parameters[name])[:_NAMED]
    return MembershipEstimate(
        patients=generator.rows, parameters=_FOUND * sum(parameters.values()), columns=tuple(leading)
    )
