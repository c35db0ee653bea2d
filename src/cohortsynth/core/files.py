"""Writing files so that a failure leaves nothing half written and no input changed."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cohortsynth.core.errors import InputError


class Staging:
    """Hands out temporary paths beside their targets."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = list(inputs)
        self.moves: list[tuple[Path, Path]] = []
        self.withdrawals: list[tuple[Path, Path]] = []
        self.folders: list[Path] = []  # that did not exist before
        self.at_hand: Path | None = None

    def _make_room(self, target: Path) -> None:
        refuse_to_replace(target, self._inputs)
        self.at_hand = target
        self.folders += reversed([folder for folder in target.parents if not folder.exists()])
        target.parent.mkdir(parents=True, exist_ok=True)

    def path_for(self, target: Path) -> Path:
        self._make_room(target)
        temporary = target.parent / f".{secrets.token_hex(6)}.partial"
        self.moves.append((temporary, target))
        temporary.touch()
        return temporary

    def redirect(self, target: Path, instead: Path) -> None:
        """Send a file that is already written somewhere else."""
        self._make_room(instead)
        self.moves = [(temporary, instead if old == target else old) for temporary, old in self.moves]

    def withdraw(self, path: Path, instead: Path) -> None:
        """Move an earlier file out of the way, if and when the new ones take their places."""
        self._make_room(instead)
        self.withdrawals.append((path, instead))

    def commit(self) -> None:
        """Every earlier file leaves before any new one comes, so that not even a power cut can mix the two. Any
        lesser failure puts the earlier ones back."""
        for temporary, target in self.moves:
            self.at_hand = target
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())  # a network disk may report only now that it is full
        several = len(self.moves) + len(self.withdrawals) > 1
        earlier = [target for _, target in reversed(self.moves) if several and os.path.lexists(target)]
        aside = [(path, path.with_name(f".{secrets.token_hex(6)}.earlier{path.suffix}")) for path in earlier]
        steps, begun = [*aside, *self.withdrawals, *self.moves], 0
        try:
            for source, destination in steps:
                begun, self.at_hand = begun + 1, source if begun < len(steps) - len(self.moves) else destination
                source.replace(destination)
        except BaseException:
            for source, destination in reversed(steps[:begun] if several else []):
                with suppress(OSError):
                    if not os.path.lexists(source):
                        destination.replace(source)
            raise
        for _, path in aside:
            with suppress(OSError):
                path.unlink()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_one_of(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def refuse_to_replace(target: Path, inputs: Iterable[Path]) -> None:
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give --out the name of a file.")
    if is_one_of(target, inputs):
        raise InputError(f"{target} is an input, and inputs are never overwritten. Choose another --out.")


@contextmanager
def staged(inputs: Iterable[Path] = ()) -> Iterator[Staging]:
    """Move a set of files into place once all of them are written in full: all of them, or none."""
    staging = Staging(inputs)
    try:
        yield staging
        staging.commit()
    except OSError as error:
        raise InputError(
            f"Cannot write {staging.at_hand or 'the output'}: {error.strerror or 'the write failed'}. Check that its "
            "folder can be written to, that the disk has room and that no other program holds the file open."
        ) from None
    finally:
        for temporary, _ in staging.moves:
            with suppress(OSError):
                temporary.unlink()
        for folder in reversed(staging.folders):
            with suppress(OSError):
                folder.rmdir()  # only if it stayed empty


def require_file(path: Path) -> None:
    """Refuse a path that cannot be read as a file."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and your access.") from None
