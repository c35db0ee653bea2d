"""The spec's [vae] section."""

from typing import Annotated, Literal

from pydantic import Field

from cohortsynth.core.record import Record
from cohortsynth.core.toml_text import explained

Target = Literal["volume", "published", "prior"]
Mass = Literal["identity", "metric"]

_KEYS = {
    "target": ("with method vae, what is sampled: volume, published or prior", '"volume"'),
    "mass": ("of the sampler: identity, or metric, which is slower", '"identity"'),
    "moves": ("of each patient's chain", "20"),
    "dimensions": ("of the latent space", "8"),
    "width": ("of the hidden layers", "64"),
}


class VaeSpec(Record):
    target: Target = "volume"
    mass: Mass = "identity"
    moves: Annotated[int, Field(ge=1, le=1000)] = 20
    dimensions: Annotated[int, Field(ge=2, le=64)] = 8
    width: Annotated[int, Field(ge=1, le=1024)] = 64

    def lines(self) -> list[str]:
        """As commented TOML."""
        return explained("vae", self, _KEYS)
