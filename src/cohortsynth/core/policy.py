"""The custodian's policy: what counts as leakage, and what must have been measured."""

from typing import Annotated, Literal

from pydantic import Field

from cohortsynth.core.finding import Grade
from cohortsynth.core.panel_result import Reliability
from cohortsynth.core.record import Record

Share = Annotated[float, Field(ge=0, le=1)]
Check = Literal[
    "copies",
    "near_copies",
    "identifiers",
    "membership",
    "membership_precision",
    "attribute_inference",
    "singling_out",
    "linkability",
    "privacy_loss",
]


class Limits(Record):
    copies: Share = 0.005
    near_copies: Share = 0.02
    identifiers: Share = 0.005
    membership: Share = 0.6
    membership_precision: Share = 0.7
    attribute_inference: Share = 0.1
    singling_out: Share = 0.1
    linkability: Share = 0.1
    privacy_loss: Annotated[float, Field(gt=0)] | None = None


class LowestGrades(Record):
    reliability: Reliability | None = None
    representativeness: Grade | None = None
    confidentiality: Grade | None = None


class Policy(Record):
    format: Literal[1] = 1
    confidence: Annotated[float, Field(ge=0.5, le=0.9999)] = 0.99
    require: tuple[Check, ...] = ()
    limits: Limits = Field(default_factory=Limits)
    grades: LowestGrades = Field(default_factory=LowestGrades)
