"""Artificial patients at chosen latent points. They pass through the generator, so its rules hold for them."""

from dataclasses import replace

from cohortsynth.core.arrays import Floats, Ints, Vector
from cohortsynth.core.executor import Serial, no_progress
from cohortsynth.core.streams import Streams
from cohortsynth.data.column import Column
from cohortsynth.data.table import Table
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.sampling import sample_table
from cohortsynth.vae.model import CODES, Vae


class _Pinned(Vae):
    """Draws every patient at one point. `typical` says whether the first try is the typical patient there, and is
    used up by it: should that patient break a rule, the next tries must differ."""

    point: Vector
    typical: list[bool]

    def draw_covariates(self, size: int, streams: Streams) -> Ints:
        rng = None if self.typical and self.typical.pop() else streams(CODES)
        return self.covariates.decode(self.point[None].repeat(size, axis=0), rng)


def patients_at(generator: Generator, points: Floats, typical: bool, seed: int) -> Table:
    """Every row is drawn with the same random numbers, so that rows differ only because their points do."""
    cores = (_Pinned.model_construct(**vars(generator.core), point=point, typical=[typical]) for point in points)
    rows = [
        sample_table(generator._replace(core=core, balance=None), 1, seed, 1, Serial(), no_progress) for core in cores
    ]
    table = sample_table(generator, len(points), seed, 1, Serial(), no_progress)  # for its identifiers
    columns = {name: Column.joined([row.columns[name] for row in rows]) for name in table.modelled()}
    return replace(table, columns=table.columns | columns, notes=())
