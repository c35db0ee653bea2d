"""Reading a synthetic or holdout table beside the real one. Each file has its own encoding, and may have its own
dialect."""

from contextlib import suppress
from typing import Any

from cohortsynth.api.cohort import Cohort
from cohortsynth.api.files import open_source
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Executor, Serial
from cohortsynth.core.spec import FileSpec
from cohortsynth.data.align import FEWEST_ROWS, align_dataset, align_source
from cohortsynth.data.dataset import Dataset
from cohortsynth.data.overlap import require_overlap
from cohortsynth.data.table import Table


def _dialects(real: FileSpec, role: str) -> list[tuple[FileSpec, bool]]:
    """The settings to try in turn, and whether each is the real file's.

    A stated code page comes after UTF-8, because it reads any bytes without complaint and UTF-8 does not. A synthetic
    workbook is judged with its hidden cells, since they are released with it.
    """
    hidden = "read" if role == "synthetic" else real.hidden
    encodings = ["utf-8", real.encoding] if real.encoding else [None]
    like_real = [
        real._replace(encoding=encoding, sheet=sheet, header_row=header_row, hidden=hidden)
        for sheet in ([None] if role == "synthetic" else [real.sheet, None])
        for header_row in (real.header_row, None)
        for encoding in encodings
    ]
    detected = [FileSpec(encoding=encoding, hidden=hidden) for encoding in [*encodings, None]]
    return list(dict.fromkeys([*((spec, True) for spec in like_real), *((spec, False) for spec in detected)]))


def read_aligned(data: Any, real: Table, role: str, executor: Executor, least: int = FEWEST_ROWS) -> Dataset:
    """Aligned with the real table. It is read first as the real file was; another tool's may be written otherwise."""
    if isinstance(data, Cohort):
        if not (data._file or data._table.layout.shapes or real.layout.shapes):
            return require_overlap(align_dataset(data._dataset, real, role, least), real, role)
        data = data._file or data.to_polars()  # its cells as they would be written

    def attempt(spec: FileSpec, like_real: bool) -> Dataset:
        other = align_source(open_source(data, spec), real, role, like_real, least, executor)
        return require_overlap(other, real, role)

    *earlier, last = _dialects(real.spec.file, role)
    for dialect in earlier:
        with suppress(InputError):
            return attempt(*dialect)
    return attempt(*last)


def read_aligned_table(data: Any, real: Table, role: str) -> Table:
    """Of a long table, a random sample."""
    return read_aligned(data, real, role, Serial()).table
