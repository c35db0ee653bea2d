"""The encoder and the decoder. They are written once, for any arrays: JAX's in training, numpy's ever after."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cohortsynth.vae.coding import Coding

Array = Any


def shapes(coding: Coding, dimensions: int, width: int) -> dict[str, tuple[int, int]]:
    """Inputs x outputs of each layer. The last input is the constant."""
    slots = len(coding.owner)
    scores = len(coding.scored)
    inputs = {
        "encoder_hidden": (slots + scores, width),
        "encoder_direct": (slots + scores, dimensions),
        "encoder_out": (width, 2 * dimensions),
        "kinds_hidden": (dimensions, width),
        "kinds_direct": (dimensions, slots),
        "kinds_out": (width, slots),
        "scores_hidden": (dimensions + slots, width),
        "scores_direct": (dimensions + slots, scores),
        "scores_out": (width, 2 * scores),
    }
    return {name: (size + 1, outputs) for name, (size, outputs) in inputs.items()}


def blur(coding: Coding, patients: int) -> float:
    """The SD of the noise on the encoder's scores in training. Without it, a wide table is learnt by heart."""
    return float(min(3 * len(coding.scored) / patients, 1))


class Network(NamedTuple):
    """Each part is a linear map plus one hidden layer, so that what is linear is learnt first, from few patients."""

    weights: Mapping[str, Array]
    coding: Coding
    xp: Any = np

    def _layer(self, name: str, x: Array, outputs: slice = slice(None)) -> Array:
        return x @ self.weights[name][:-1, outputs] + self.weights[name][-1, outputs]

    def _hidden(self, name: str, x: Array) -> Array:
        x = self._layer(name, x)
        return x * (1 + self.xp.tanh(x / 2)) / 2  # SiLU

    def _normal(self, part: str, x: Array) -> tuple[Array, Array]:
        """Means and log standard deviations, the latter bounded."""
        shift, spread = self.xp.split(self._layer(f"{part}_out", self._hidden(f"{part}_hidden", x)), 2, axis=1)
        return self._layer(f"{part}_direct", x) + shift, 4 * self.xp.tanh(spread / 4)

    def indicators(self, kinds: Array) -> Array:
        return (kinds[:, self.coding.owner] == self.coding.kind) - self.coding.shares

    def encode(self, indicators: Array, scores: Array) -> tuple[Array, Array]:
        return self._normal("encoder", self.xp.concatenate([indicators, scores], axis=1))

    def features(self, z: Array) -> Array:
        return self._hidden("kinds_hidden", z)

    def logits(self, z: Array, features: Array, slots: slice = slice(None)) -> Array:
        """What z adds to the links' log shares."""
        return self._layer("kinds_direct", z, slots) + self._layer("kinds_out", features, slots)

    def scores(self, z: Array, indicators: Array) -> tuple[Array, Array]:
        return self._normal("scores", self.xp.concatenate([z, indicators], axis=1))
