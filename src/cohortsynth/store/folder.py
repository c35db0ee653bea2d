"""The names of what a run writes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cohortsynth.core.errors import InputError
from cohortsynth.core.files import Staging, is_one_of

_SYNTHETIC = re.compile(r"synthetic(\.[0-9]+)?\.(csv|tsv|tab|txt|dat|xlsx|parquet|pq|dta|z?sav|xpt)(\.gz)?")


def numbered(path: Path, extension: str, copies: int) -> list[Path]:
    """The path itself for one copy; otherwise name.1.csv, name.2.csv and so on."""
    if copies < 1:
        raise InputError("--copies must be at least 1.")
    stem, ending = path.name[: -len(extension)], path.name[-len(extension) :]
    return [path] if copies == 1 else [path.with_name(f"{stem}.{n}{ending}") for n in range(1, copies + 1)]


@dataclass(frozen=True)
class Folder:
    """release/ may leave the building; restricted/ may not."""

    root: Path

    def __post_init__(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --out the name of a folder.")

    def restricted(self, name: str) -> Path:
        return self.root / "restricted" / name

    @property
    def report(self) -> Path:
        return self.root / "release" / "report.html"

    @property
    def assessment(self) -> Path:
        return self.restricted("assessment.json")

    @property
    def losses(self) -> Path:
        return self.restricted("patient-loss.csv")

    def synthetic(self, extension: str, copies: int, released: bool) -> list[Path]:
        return numbered(
            self.root / ("release" if released else "restricted") / f"synthetic{extension}", extension, copies
        )

    def withdraw_earlier(self, staging: Staging, keep: Collection[Path]) -> list[Path]:
        """Stage the move of an earlier run's synthetic files out of release/, where the new report would seem to
        vouch for them, and of its patients' losses. Returns where they go."""
        found = [path for path in sorted((self.root / "release").iterdir()) if _SYNTHETIC.fullmatch(path.name)]
        earlier = [path for path in (*found, self.losses) if path.is_file() and not is_one_of(path, keep)]
        free = next(folder for number in count(1) if not (folder := self.restricted(f"earlier-{number}")).exists())
        for path in earlier:
            staging.withdraw(path, free / path.name)
        return [free / path.name for path in earlier]
