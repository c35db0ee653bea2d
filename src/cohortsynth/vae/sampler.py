"""Drawing latent points by Hamiltonian Monte Carlo: the three targets, the tuning, and the diagnostics."""

from typing import Annotated

import numpy as np
from pydantic import Field

from cohortsynth.core.arrays import Floats
from cohortsynth.core.executor import slices
from cohortsynth.core.record import Record
from cohortsynth.core.spec import Mass, Target, VaeSpec
from cohortsynth.vae.hmc import Hamiltonian, split_r_hat
from cohortsynth.vae.metric import Metric
from cohortsynth.vae.result import Diagnostics

_TUNING_MOVES = 15
_CHAINS = 512
_KEPT_MOVES = 60
_CHAINS_AT_ONCE = 512  # few enough for the processor's cache


def hamiltonian(metric: Metric, target: Target, mass: Mass) -> Hamiltonian:
    field = metric.field()
    power = 1 / 2 if target == "published" else 1 / metric.dimensions

    def density(z: Floats) -> tuple[Floats, Floats]:
        if target == "prior":
            return -(z**2).sum(axis=1) / 2, -z
        local = field(z)
        return power * local.log.sum(axis=1), local.pull(np.full(z.shape, power))

    varying = (lambda z: field(z).plus_identity()) if mass == "metric" else None
    return Hamiltonian(density, varying, jumps=None if target == "prior" else metric)


class LatentSampler(Record):
    """Each synthetic patient has a chain of its own, which starts from the prior and makes `moves` moves."""

    target: Target
    mass: Mass
    step: Annotated[float, Field(gt=0)]
    moves: Annotated[int, Field(ge=1, le=1000)]
    diagnostics: Diagnostics

    def draw(self, metric: Metric, size: int, rng: np.random.Generator) -> Floats:
        system = hamiltonian(metric, self.target, self.mass)
        starts = rng.standard_normal((size, metric.dimensions))
        parts = slices(size, _CHAINS_AT_ONCE)
        return np.vstack([system.run(starts[part], self.step, self.moves, rng) for part in parts])


def fit_sampler(metric: Metric, settings: VaeSpec, rng: np.random.Generator) -> tuple[LatentSampler, Floats]:
    """The tuned sampler, and a pool of its draws. The diagnostics are of chains that go on where a patient's stops."""
    target = settings.target
    mass = settings.mass
    moves = settings.moves
    system = hamiltonian(metric, target, mass)
    size = (_CHAINS, metric.dimensions)
    step = system.tuned_step(rng.standard_normal(size), _TUNING_MOVES, rng)
    state = system.state(system.run(rng.standard_normal(size), step, moves, rng))
    batches = []
    for _ in range(_KEPT_MOVES):
        batches.append(move := system.move(state, step, rng))
        state = move.state
    draws = np.array([move.state.z for move in batches])
    pool = draws.reshape(-1, metric.dimensions)
    diagnostics = Diagnostics(
        acceptance=float(np.mean([move.chance for move in batches])),
        divergences=int(np.sum([move.diverged for move in batches])),
        proposals=len(pool),
        r_hat=float(split_r_hat(draws).max()),
        variance_ratio=float(pool.var(axis=0).sum() / metric.spread.sum()),
    )
    return LatentSampler(target=target, mass=mass, step=step, moves=moves, diagnostics=diagnostics), pool
