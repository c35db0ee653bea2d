"""The one way into release/. What lies there has been judged, byte for byte, and has passed."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from cohortsynth.auditing.result import AuditResult
from cohortsynth.core.errors import InputError
from cohortsynth.core.files import Staging, hash_file, is_one_of
from cohortsynth.core.folder import Folder
from cohortsynth.report.result import Result


def refuse_real_data_in_release(folder: Folder, real: Sequence[Path]) -> None:
    for path in real:
        if is_one_of(path, folder.released_files()):
            raise InputError(
                "bad_output",
                f"{path} is confidential, and lies in {folder.release}. Move it, or choose another output.",
            )


def _must_leave(path: Path, evidence: Result | AuditResult | None) -> bool:
    """An assessment is the folder's report, and leaves only what it passed. An audit takes out what it failed."""
    if evidence is None or (isinstance(evidence, AuditResult) and not evidence.objections):
        return False
    judged = {given.sha256 for given in evidence.inputs if given.role == "synthetic"}
    is_judged = path.is_file() and hash_file(path) in judged
    if isinstance(evidence, AuditResult):
        return is_judged
    return not (is_judged and evidence.verdict.passed)


def _release(staging: Staging, folder: Folder, held: Path, sha256: str) -> Path:
    """It is copied, so that it gets the access rights of release/ on Windows too."""
    target = folder.release / held.name
    copy = staging.path_for_release(target)
    shutil.copyfile(staging.moves.get(held, held), copy)
    if hash_file(copy) != sha256:
        raise InputError(
            "file_changed",
            f"{held.name} changed after it was judged. Close what else uses {folder.root}, and run again.",
        )
    if held in staging.moves:
        staging.discard(held)
    return target


def publish(
    staging: Staging,
    folder: Folder,
    pages: Mapping[Path, bytes],
    evidence: Result | AuditResult | None = None,
    copies: Sequence[Path] = (),
) -> list[Path]:
    """Stage all that reaches release/: `pages`, which hold aggregates, and the `copies` if the `evidence` passes them.
    Those lie or are staged in restricted/, and the evidence names their hashes. Returns where they will lie."""
    leaving = [path for path in folder.released_files() if _must_leave(path, evidence)]
    for path in leaving and [*leaving, *folder.papers()]:  # which would vouch for what is gone
        staging.keep(path)
    if isinstance(evidence, Result) and evidence.verdict.passed:
        hashes = {given.name: given.sha256 for given in evidence.inputs if given.role == "synthetic"}
        copies = [_release(staging, folder, held, hashes[held.name]) for held in copies]
    for path, page in pages.items():
        staging.path_for_release(path).write_bytes(page)
    return list(copies)
