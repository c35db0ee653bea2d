"""The trained networks as the model file holds them, in a latent space where patients have mean 0 and variance 1."""

from typing import Annotated

import numpy as np
from pydantic import Field

from cohortsynth.core.arrays import Floats, Ints, Matrix, Vector
from cohortsynth.core.executor import slices
from cohortsynth.core.record import Record, expect
from cohortsynth.core.streams import stream
from cohortsynth.vae.coding import Coding, Links
from cohortsynth.vae.decoder import Decoder
from cohortsynth.vae.network import Network, blur, shapes

_ROWS_AT_ONCE = 8192
_BLURS = 8


class Autoencoder(Record):
    """The networks' own coordinates are `origin + unit * z`. `steps` is how long they were trained."""

    weights: dict[str, Matrix]
    links: Links
    origin: Vector
    unit: Vector
    steps: Annotated[int, Field(ge=1)]

    @property
    def width(self) -> int:
        return int(self.weights["encoder_hidden"].shape[1])

    def check(self, coding: Coding, dimensions: int) -> None:
        expect("encoder_hidden" in self.weights, "the layers")
        found = {name: layer.shape for name, layer in self.weights.items()}
        expect(found == shapes(coding, dimensions, self.width), "the layers and the columns")
        expect(len(self.origin) == len(self.unit) == dimensions and (self.unit > 0).all(), "the latent units")
        self.links.check(coding)

    def encode(self, coding: Coding, codes: Ints, noise: float = 0) -> tuple[Floats, Floats]:
        """Each patient's mean and variance. Noise on the scores, as in training, adds to the variance."""
        network = Network(self.weights, coding)
        rng = stream(0)
        means = []
        variances = []
        for part in slices(codes.shape[1], _ROWS_AT_ONCE):
            rows = coding.rows(codes[:, part])
            indicators = network.indicators(rows.kinds)
            mean, log_sd = network.encode(indicators, rows.scores)
            variance = np.exp(2 * log_sd)
            for _ in range(_BLURS if noise else 0):
                moved = network.encode(indicators, rng.normal(rows.scores, noise))[0]
                variance += (moved - mean) ** 2 / _BLURS
            means.append(mean)
            variances.append(variance)
        return (np.vstack(means) - self.origin) / self.unit, np.vstack(variances) / self.unit**2

    def decoder(self, coding: Coding) -> Decoder:
        weights = dict(self.weights)
        size = len(self.unit)
        for name in ("kinds_hidden", "kinds_direct", "scores_hidden", "scores_direct"):  # the layers that read z
            layer = weights[name] = weights[name].copy()
            layer[-1] += self.origin @ layer[:size]
            layer[:size] *= self.unit[:, None]
        return Decoder(Network(weights, coding), self.links)

    def standardised(self, coding: Coding, codes: Ints) -> tuple["Autoencoder", Floats, Floats]:
        """In the units of these patients, with their means and variances. A penalty on weights inflates z."""
        means, variances = self.encode(coding, codes, blur(coding, codes.shape[1]))
        origin = means.mean(axis=0)
        unit = np.sqrt(means.var(axis=0) + variances.mean(axis=0))
        scaled = self._replace(origin=self.origin + self.unit * origin, unit=self.unit * unit)
        return scaled, (means - origin) / unit, variances / unit**2
