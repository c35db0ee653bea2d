"""Auditing a release for the privacy loss of each patient."""

from collections.abc import Sequence

from cohortsynth.core.blocks import Executor, Progress
from cohortsynth.core.files import Staging
from cohortsynth.core.loss_result import Loss
from cohortsynth.generate.generator import Generator
from cohortsynth.store.folder import Folder
from cohortsynth.tables.parts import Parts
from cohortsynth.tables.table import Table


def stage_audit(
    staging: Staging,
    folder: Folder,
    generator: Generator,
    table: Table,
    real: Parts,
    copies: Sequence[Parts],
    seed: int,
    executor: Executor,
    progress: Progress,
) -> Loss:
    return Loss()
