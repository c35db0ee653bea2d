"""The VAE core."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.errors import InputError
from cohortsynth.core.latent_result import Latent
from cohortsynth.core.record import Record
from cohortsynth.core.spec import FollowUpSpec, Spec
from cohortsynth.core.streams import Streams
from cohortsynth.tables.layout import Style
from cohortsynth.tables.table import Column, Table


class Vae(Record):
    method: Literal["vae"] = "vae"

    def drawn(self, rng: np.random.Generator) -> "Vae":
        return self

    def draw(self, size: int, streams: Streams, styles: Mapping[str, Style], roles: FollowUpSpec) -> dict[str, Column]:
        raise NotImplementedError

    def levels(self, roles: FollowUpSpec) -> dict[str, set[str]]:
        raise NotImplementedError

    def description(self, spec: Spec) -> str:
        raise NotImplementedError

    def summary(self, spec: Spec) -> list[str]:
        raise NotImplementedError

    def latent(self, seed: int) -> Latent:
        raise NotImplementedError


def fit_vae(table: Table, executor: Executor, progress: Progress) -> tuple[Vae, list[str]]:
    raise InputError("The VAE is not available yet. Use --method sequential.")
