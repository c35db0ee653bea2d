"""Training, the only part that needs JAX. Validation finds the number of steps; then all patients are fitted."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.executor import Progress
from cohortsynth.core.spec import VaeSpec
from cohortsynth.core.streams import stream
from cohortsynth.vae.coding import MOST_PARENT_KINDS, Coding, Links
from cohortsynth.vae.network import Array, Network, blur, shapes

_BATCH = 128
_ROUND = 50  # steps between validations
_WARM_UP = 200
_MOST_ROUNDS = 200
_RATE = 0.005
_AVERAGING = 0.98
_VALIDATION = 0.15
_FEWEST_VALIDATED = 1024
_MOST_VALIDATED = 8192  # fewer patients are repeated, with other noise
_WORTHWHILE = 1e-4  # the least share of the validation loss that counts as a gain


class Trained(NamedTuple):
    weights: dict[str, Floats]
    steps: int
    stopped: bool  # by validation, and not by the limit on steps


class _State(NamedTuple):
    """All weights as one vector, Adam's two moments, and the running average of the weights, which is the result."""

    weights: Array
    first: Array
    second: Array
    average: Array
    step: Array


class _Trainer:
    """Two compiled functions, each of one shape. Batches and noise come from numpy, which needs no compiling."""

    def __init__(self, coding: Coding, links: Links, codes: Ints, settings: VaeSpec) -> None:
        self.coding = coding
        self.links = links
        self.codes = codes
        self.dimensions = settings.dimensions
        self.shapes = shapes(coding, settings.dimensions, settings.width)
        self.advance = jax.jit(self._advance)
        self.losses = jax.jit(partial(self._losses, beta=1.0))
        rows = coding.rows(codes)
        self.data = (rows.kinds.astype(np.int32), *(part.astype(np.float32) for part in rows[1:]))
        self.blur = blur(coding, codes.shape[1])
        # The precision of each weight's normal prior, which is tighter where the table is wide for its patients.
        slopes = np.clip(300 * len(coding.discretisers) / codes.shape[1], 1, 40)
        priors = [np.repeat([slopes, 0.1], [(inputs - 1) * size, size]) for inputs, size in self.shapes.values()]
        self.prior = np.concatenate(priors).astype(np.float32)

    def layers(self, vector: Array, xp: Any) -> dict[str, Array]:
        parts = xp.split(vector, np.cumsum([rows * columns for rows, columns in self.shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _losses(self, weights: Array, batch: tuple[Array, ...], beta: Array) -> Array:
        """Minus each patient's evidence lower bound."""
        (kinds, scores, low, high, noise, errors) = batch
        coding = self.coding
        network = Network(self.layers(weights, jnp), coding, jnp)
        indicators = network.indicators(kinds)
        mean, log_sd = network.encode(indicators, scores + errors)
        z = mean + jnp.exp(log_sd) * noise
        loss = beta * ((mean**2 + jnp.exp(2 * log_sd) - 1) / 2 - log_sd).sum(axis=1)
        if coding.kinded:
            given = kinds[:, np.array(self.links.parents)[coding.owner]].clip(max=MOST_PARENT_KINDS - 1)
            logits = jnp.take_along_axis(jnp.asarray(self.links.offsets, jnp.float32), given, axis=0)
            logits = (logits + network.logits(z, network.features(z))).clip(-50, 50)
            totals = jax.ops.segment_sum(jnp.exp(logits).T, coding.owner, len(coding.kinded), indices_are_sorted=True)
            loss += jnp.log(totals).sum(axis=0) - (logits * (kinds[:, coding.owner] == coding.kind)).sum(axis=1)
        if coding.scored:
            mean, log_sd = network.scores(z, indicators)
            # Mirrored into the upper tail, where erfc is exact.
            scale = jnp.exp(-log_sd) / 2**0.5
            middle = jnp.abs((low + high) / 2 - mean)
            half = (high - low) / 2
            loss -= jnp.log((erfc((middle - half) * scale) - erfc((middle + half) * scale)) / 2 + 1e-12).sum(axis=1)
        return loss

    def _advance(self, state: _State, batches: tuple[Array, ...], prior: Array) -> _State:
        def step(state: _State, batch: tuple[Array, ...]) -> tuple[_State, None]:
            count = state.step + 1
            beta = jnp.minimum(count / _WARM_UP, 1)
            gradient = jax.grad(lambda weights: self._losses(weights, batch, beta).mean())(state.weights)
            gradient += prior * state.weights
            first = 0.9 * state.first + 0.1 * gradient
            second = 0.99 * state.second + 0.01 * gradient**2
            change = first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.99**count)) + 1e-8)
            weights = state.weights - _RATE * change
            return _State(weights, first, second, _AVERAGING * state.average + (1 - _AVERAGING) * weights, count), None

        return jax.lax.scan(step, state, batches)[0]

    def batch(self, rows: Ints, rng: np.random.Generator, blurred: float = 0) -> tuple[Array, ...]:
        noise = rng.standard_normal((*rows.shape, self.dimensions), np.float32)
        errors = blurred * rng.standard_normal((*rows.shape, len(self.coding.scored)), np.float32)
        return (*(part[rows] for part in self.data), noise, errors)

    def rounds(self, rows: Ints) -> Iterator[Array]:
        """The weights after each round of training on these patients."""
        rng = stream(0, 1)
        parts = []
        for name, (inputs, outputs) in self.shapes.items():
            parts.append(rng.normal(0, (1 if name.endswith("hidden") else 0.1) / inputs**0.5, inputs * outputs))
        weights = np.concatenate(parts).astype(np.float32)
        state = _State(weights, np.zeros_like(weights), np.zeros_like(weights), weights, np.zeros((), np.float32))
        while True:
            wanted = _ROUND * _BATCH
            picked = rows[rng.choice(len(rows) * (wanted // len(rows) + 1), wanted, replace=False) % len(rows)]
            batches = self.batch(picked.reshape(_ROUND, _BATCH), rng, self.blur)
            state = self.advance(state, batches, self.prior / len(rows))
            yield state.average


def _best_rounds(trainer: _Trainer, patients: int, progress: Progress) -> tuple[int, bool]:
    """A small cohort is validated on up to three separate splits, since one alone would be mostly chance."""
    rng = stream(0, 0)
    order = rng.permutation(patients)
    held = int(np.clip(round(_VALIDATION * patients), 1, _MOST_VALIDATED))
    splits = [order[index * held : (index + 1) * held] for index in range(int(np.clip(300 // held, 1, 3)))]
    checks = [trainer.batch(np.resize(rows, max(_FEWEST_VALIDATED // held, 1) * held), rng) for rows in splits]
    runs = zip(*(trainer.rounds(np.setdiff1d(order, rows)) for rows in splits), strict=True)
    best = _WARM_UP // _ROUND
    lowest = np.inf
    for done, weights in enumerate(islice(runs, _MOST_ROUNDS), 1):
        loss = np.mean([np.asarray(trainer.losses(*pair)) for pair in zip(weights, checks, strict=True)])
        if done >= _WARM_UP // _ROUND and loss < lowest * (1 - _WORTHWHILE):
            best = done
            lowest = float(loss)
        patience = max(6, best // 2)
        progress("Validating", done, best + patience)
        if done >= best + patience:
            break
    return best, best < 0.9 * _MOST_ROUNDS


def train(coding: Coding, links: Links, codes: Ints, settings: VaeSpec, progress: Progress) -> Trained:
    """The same table gives the same weights: every random stream is fixed."""
    with jax.default_device(jax.devices("cpu")[0]):
        trainer = _Trainer(coding, links, codes, settings)
        best, stopped = _best_rounds(trainer, codes.shape[1], progress)
        rounds = trainer.rounds(np.arange(codes.shape[1]))
        for done in range(1, best + 1):
            weights = next(rounds)
            progress("Training", done, best)
    return Trained(trainer.layers(np.asarray(weights, dtype=float), np), best * _ROUND, stopped)
