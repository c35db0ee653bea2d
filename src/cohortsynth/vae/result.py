"""What the report says of a VAE's latent space and its sampler. Aggregates only."""

from typing import Annotated

from pydantic import Field

from cohortsynth.core.record import Record
from cohortsynth.core.spec import Mass, Target

ACCEPTANCE = 0.6
DIVERGENCES = 0.01
R_HAT = 1.05
VARIANCE_RATIO = (0.8, 1.25)


class Diagnostics(Record):
    """`variance_ratio` is the variance of the sampled latent points over that of the patients' encodings."""

    acceptance: float
    divergences: Annotated[int, Field(ge=0)]
    proposals: Annotated[int, Field(ge=1)]
    r_hat: float
    variance_ratio: float

    def faults(self) -> dict[str, str]:
        """A warning for each figure that is bad."""
        low, high = VARIANCE_RATIO
        remedy = 'Under [vae] in the spec, use target = "volume" and mass = "identity", or fewer dimensions.'
        found = {
            "acceptance": self.acceptance < ACCEPTANCE and f"accepted only {self.acceptance:.0%} of its proposals",
            "divergences": self.divergences > DIVERGENCES * self.proposals
            and f"diverged in {self.divergences / self.proposals:.1%} of its proposals, so it may miss some patients",
            "r_hat": self.r_hat > R_HAT and f"has chains that do not agree (R-hat {self.r_hat:.2f})",
            "variance_ratio": not low <= self.variance_ratio <= high
            and f"gives {self.variance_ratio:.2f} times the real patients' latent variance, so synthetic ones are too "
            + ("typical" if self.variance_ratio < low else "varied"),
        }
        return {figure: f"The VAE's sampler {fault}. {remedy}" for figure, fault in found.items() if fault}


class Axis(Record):
    """A principal axis of the latent space, and the columns that vary most along it."""

    low: float
    high: float
    columns: tuple[str, ...]


class LatentMap(Record):
    """`volume` has a row of digits for each step up the second axis: 0 is none, and 9 the most.

    `geodesic` joins two artificial patients. `straight` is the length of the straight line between them.
    """

    axes: tuple[Axis, Axis]
    volume: tuple[Annotated[str, Field(pattern="^[0-9]+$")], ...]
    geodesic: tuple[tuple[float, float], ...]
    length: float
    straight: float


class Latent(Record):
    target: Target
    mass: Mass
    dimensions: int
    clusters: int
    smallest_cluster: int
    training_steps: int
    diagnostics: Diagnostics
    map: LatentMap
    warnings: tuple[str, ...] = ()  # these reach the terminal too
