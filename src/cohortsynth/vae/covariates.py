"""The VAE proper: every column but follow-up, drawn by decoding a latent point."""

from importlib import import_module
from typing import Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Progress
from cohortsynth.core.record import Record
from cohortsynth.core.spec import Spec
from cohortsynth.core.streams import stream
from cohortsynth.core.wording import option
from cohortsynth.generate.discretiser import Discretiser
from cohortsynth.vae.autoencoder import Autoencoder
from cohortsynth.vae.coding import Coding, fit_links
from cohortsynth.vae.decoder import Calibration
from cohortsynth.vae.geodesics import Atlas
from cohortsynth.vae.metric import Metric, fit_metric
from cohortsynth.vae.sampler import LatentSampler, fit_sampler

_MOST_POOL_CELLS = 10_000_000
_FEWEST_POOL_ROWS = 2000


class Covariates(Record):
    discretisers: dict[str, Discretiser]
    autoencoder: Autoencoder
    metric: Metric
    sampler: LatentSampler
    calibration: Calibration

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.autoencoder.check(self.coding, self.metric.dimensions)
        self.calibration.check(self.coding)
        return self

    @property
    def coding(self) -> Coding:
        return Coding(list(self.discretisers.values()))

    def atlas(self) -> Atlas:
        return Atlas(self.metric.for_lengths(), self.metric.means)

    def points(self, size: int, rng: np.random.Generator) -> Floats:
        return self.sampler.draw(self.metric, size, rng)

    def decode(self, points: Floats, rng: np.random.Generator | None) -> Ints:
        """The scales' codes, columns x patients: drawn or, with no stream, the typical ones."""
        return self.autoencoder.decoder(self.coding).codes(points, self.calibration, rng)

    def encode(self, codes: Ints) -> Floats:
        return self.autoencoder.encode(self.coding, codes)[0]


def require_jax() -> None:
    try:
        import_module("jax")
    except ImportError:
        raise InputError(
            "missing_extra",
            "Fitting the VAE needs JAX, which is in the extra cohortsynth[vae]. In a copy of the repository, run: "
            f'pip install ".[vae]". Or use {option("method", "sequential")}.',
        ) from None


def fit_covariates(
    discretisers: dict[str, Discretiser], codes: Ints, spec: Spec, progress: Progress
) -> tuple[Covariates, bool]:
    """The model, and whether validation stopped its training."""
    from cohortsynth.vae.training import train

    coding = Coding(list(discretisers.values()))
    settings = spec.vae
    rng = stream(0, 2)
    links = fit_links(coding, coding.kinds(codes), spec.model.min_count)
    weights, steps, stopped = train(coding, links, codes, settings, progress)
    unit = np.ones(settings.dimensions)
    trained = Autoencoder(weights=weights, links=links, origin=0 * unit, unit=unit, steps=steps)
    progress("Tuning the sampler", 0, 1)
    autoencoder, means, variances = trained.standardised(coding, codes)
    metric = fit_metric(means, variances, spec.model.min_count)
    sampler, pool = fit_sampler(metric, settings, rng)
    pool = pool[: max(_MOST_POOL_CELLS // (len(coding.owner) + len(coding.scored) + 1), _FEWEST_POOL_ROWS)]
    calibration = autoencoder.decoder(coding).calibrated(pool, rng)
    progress("Tuning the sampler", 1, 1)
    covariates = Covariates(
        discretisers=discretisers, autoencoder=autoencoder, metric=metric, sampler=sampler, calibration=calibration
    )
    return covariates, stopped
