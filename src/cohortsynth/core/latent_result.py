"""What the report says of a VAE's latent space and its sampler. Aggregates only."""

from cohortsynth.core.record import Record


class Latent(Record):
    warnings: tuple[str, ...] = ()  # these reach the terminal too
