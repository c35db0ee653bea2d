"""Hamiltonian Monte Carlo on many chains at once, with a unit mass or one that depends on the position."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from cohortsynth.core.arrays import Bools, Floats
from cohortsynth.vae.metric import Field, Local

LEAPS = 6
_ACCEPTANCE = 0.8
_DIVERGENT = 1000.0  # an error in the energy this large means that the trajectory flew off
_MOST_ITERATIONS = 30
_TOLERANCE = 1e-6

Density = Callable[[Floats], tuple[Floats, Floats]]
"""For chains x dimensions: the log density up to a constant, and its gradient."""


class Jumps(Protocol):
    """A distribution near the target that can be drawn from directly."""

    def draw(self, size: int, rng: np.random.Generator) -> Floats: ...

    def log_density(self, z: Floats) -> Floats: ...


class State(NamedTuple):
    z: Floats
    log_density: Floats
    gradient: Floats

    def replaced(self, rows: Bools, other: "State") -> "State":
        return State(*(np.where(rows, new.T, old.T).T for new, old in zip(other, self, strict=True)))


class Move(NamedTuple):
    state: State
    chance: Floats  # of acceptance
    diverged: Bools


def _squares(x: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", x, x))


def _fixed_point(update: Callable[[Floats], Floats], start: Floats, tolerance: float) -> Floats:
    """x = update(x), row by row. A row that does not settle comes back as NaN."""
    for _ in range(_MOST_ITERATIONS):
        before = start
        start = update(start)
        change = _squares(start - before)
        if not (change > tolerance**2).any():
            break
    return np.where((change <= tolerance**2)[:, None], start, np.nan)


class Hamiltonian(NamedTuple):
    """`mass` is a diagonal mass matrix that depends on the position; None is the identity.

    Trajectories seldom cross the gaps between modes. With `jumps`, each is preceded by a proposal from that
    distribution, under a Metropolis-Hastings test of its own, which leaves the target as it is.
    """

    density: Density
    mass: Field | None = None
    jumps: Jumps | None = None
    tolerance: float = _TOLERANCE

    def state(self, z: Floats) -> State:
        return State(z, *self.density(z))

    def energy(self, state: State, momentum: Floats) -> Floats:
        if self.mass is None:
            return _squares(momentum) / 2 - state.log_density
        log = self.mass(state.z).log
        return np.asarray((momentum**2 * np.exp(-log) + log).sum(axis=1) / 2 - state.log_density)

    def integrate(self, state: State, momentum: Floats, step: Floats, leaps: int) -> tuple[State, Floats]:
        """The leapfrog or, with a mass that varies, the generalised leapfrog. `step` is chains x 1."""
        local = self.mass and self.mass(state.z)
        for _ in range(leaps):
            if local is None:
                momentum = momentum + step / 2 * state.gradient
                state = self.state(state.z + step * momentum)
                momentum = momentum + step / 2 * state.gradient
            else:
                state, local, momentum = self._implicit_leap(state, local, momentum, step / 2)
        return state, momentum

    def _implicit_leap(self, state: State, local: Local, momentum: Floats, half: Floats) -> tuple[State, Local, Floats]:
        """Girolami and Calderhead (2011): the first half step and the full step are solved for by iteration."""
        mass = self.mass
        inverse = np.exp(-local.log)
        assert mass

        def kick(p: Floats) -> Floats:
            return momentum + half * (state.gradient - local.pull(1 - p**2 * inverse) / 2)

        def drift(z: Floats) -> Floats:
            return np.asarray(state.z + half * midway * (inverse + np.exp(-mass(z).log)))

        midway = _fixed_point(kick, momentum, self.tolerance)
        after = self.state(_fixed_point(drift, state.z + 2 * half * midway * inverse, self.tolerance))
        there = mass(after.z)
        return after, there, midway + half * (after.gradient - there.pull(1 - midway**2 * np.exp(-there.log)) / 2)

    def move(self, state: State, step: float, rng: np.random.Generator) -> Move:
        """One proposal and its Metropolis test. The step is jittered, so that no path keeps coming full circle."""
        state = self._jumped(state, rng)
        momentum = rng.standard_normal(state.z.shape)
        steps = step * rng.uniform(0.4, 1.6, (len(state.z), 1))
        threshold = rng.exponential(size=len(state.z))
        with np.errstate(all="ignore"):
            if self.mass:
                momentum *= np.exp(self.mass(state.z).log / 2)
            proposal, last = self.integrate(state, momentum, steps, LEAPS)
            error = self.energy(proposal, last) - self.energy(state, momentum)
            diverged = ~(np.abs(error) < _DIVERGENT)
            error[diverged] = np.inf
            chance = np.exp(-error.clip(0))
            taken = error < threshold
        return Move(state.replaced(taken, proposal), chance, diverged)

    def _jumped(self, state: State, rng: np.random.Generator) -> State:
        if self.jumps is None:
            return state
        there = self.state(self.jumps.draw(len(state.z), rng))
        old, new = (end.log_density - self.jumps.log_density(end.z) for end in (state, there))
        return state.replaced(old - new < rng.exponential(size=len(old)), there)

    def run(self, start: Floats, step: float, moves: int, rng: np.random.Generator) -> Floats:
        """Where each chain is after so many moves."""
        state = self.state(start)
        for _ in range(moves):
            state = self.move(state, step, rng).state
        return state.z

    def tuned_step(self, start: Floats, moves: int, rng: np.random.Generator) -> float:
        """The step at which 80% of proposals are accepted, or a shorter one if that keeps divergences rare."""
        state = self.state(start)
        step = 0.3
        for done in range(moves):
            state, chance, diverged = self.move(state, step, rng)
            room = min(chance.mean() - _ACCEPTANCE, 0.2 - 0.2 * (diverged.mean() / 0.002) ** 0.3)
            step *= float(np.exp(3 * max(room, -0.25) / np.sqrt(done + 1)))
        return step


def split_r_hat(draws: Floats) -> Floats:
    """For moves x chains x dimensions: the spread of all draws over that within half a chain, in each dimension."""
    half = len(draws) // 2
    halves = np.concatenate([draws[:half], draws[half : 2 * half]], axis=1)
    within = halves.var(axis=0, ddof=1).mean(axis=0)
    between = halves.mean(axis=0).var(axis=0, ddof=1)
    return np.asarray(np.sqrt((half - 1) / half + between / np.maximum(within, 1e-12)))
