"""Assessing a synthetic table, and keeping the result."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack

from cohortsynth.api.aligned import read_aligned
from cohortsynth.api.cohort import Cohort, Options, PathLike, paths_among, read
from cohortsynth.api.gate import publish, refuse_real_data_in_release
from cohortsynth.audit.wording import gain_headline, loss_headline
from cohortsynth.core.errors import InputError
from cohortsynth.core.executor import Progress, local_executor, no_progress
from cohortsynth.core.files import Staging, hash_file, require_file, stage_files
from cohortsynth.core.folder import Folder
from cohortsynth.core.notes import announce
from cohortsynth.core.policy import Policy
from cohortsynth.core.record import Record
from cohortsynth.core.settings import load_settings
from cohortsynth.core.streams import resolve_seed
from cohortsynth.core.versions import upgrade
from cohortsynth.core.workers import workers
from cohortsynth.data.dataset import Dataset, RowBlocks
from cohortsynth.data.table import Table
from cohortsynth.evaluate.attacks import ATTACKS
from cohortsynth.evaluate.judge import AssessmentInputs, judge
from cohortsynth.evaluate.records import Input, Result

PolicyLike = PathLike | Mapping[str, Any] | None
_Stored = TypeVar("_Stored", bound=Record)


class Assessment:
    """Findings, grades and a verdict; no patient. Get one from `assess`, `run` or `load_assessment`."""

    def __init__(self, result: Result, inputs: tuple[Path, ...] = ()) -> None:
        self._result = result
        self._inputs = inputs

    def __repr__(self) -> str:
        return f"<Assessment: {self._result.verdict.title}>"

    def _repr_html_(self) -> str:
        page = html.escape(_page(self._result))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 640px; border: 0"></iframe>'

    @property
    def passed(self) -> bool:
        """Whether the decision is "May be released"."""
        return self._result.verdict.passed

    def to_dict(self) -> dict[str, Any]:
        """Everything, in the shape of assessment.json."""
        return self._result.model_dump(mode="json")

    def summary(self) -> str:
        """The verdict, the grades and what is most worth knowing, for people to read."""
        result = self._result
        stated = dict(result.grades) | ({"reliability": result.panel.stated_grade} if result.panel else {})
        grades = ", ".join(f"{score} {grade or 'not measured'}" for score, grade in stated.items())
        warnings = [line for part in (result.rules, result.latent, result.loss) if part for line in part.warnings]
        lines = [result.verdict.title, *result.verdict.reasons, *result.verdict.advice, grades, *result.headlines]
        lines += [*gain_headline(result.findings), *([loss_headline(result.loss)] if result.loss else []), *warnings]
        return "\n".join(dict.fromkeys(lines))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write assessment.json, which is as confidential as the real data."""
        with stage_files(self._inputs, overwrite) as staging:
            staging.path_for(Path(path), private=True).write_bytes(_json(self._result))

    def save_report(self, path: PathLike, *, overwrite: bool = False) -> None:
        with stage_files(self._inputs, overwrite) as staging:
            staging.path_for(Path(path)).write_bytes(_page(self._result).encode())


def _json(result: Result) -> bytes:
    return result.model_dump_json(indent=1).encode()


def _page(result: Result) -> str:
    from cohortsynth.report.page import render

    return render(result)


def publish_assessment(staging: Staging, folder: Folder, result: Result, copies: Sequence[Path] = ()) -> list[Path]:
    """Returns where the copies will lie."""
    staging.path_for(folder.assessment).write_bytes(_json(result))
    return publish(staging, folder, {folder.report: _page(result).encode()}, result, copies)


def load_result(kind: type[_Stored], name: str, path: Path, command: str) -> _Stored:
    require_file(path)
    try:
        return kind.model_validate(upgrade(name, json.loads(path.read_bytes()), path))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            "damaged_file", f"{path} is damaged, or is not an {name}. Run 'cohortsynth {command}' again."
        ) from None


def load_assessment(path: PathLike) -> Assessment:
    """Open an assessment.json."""
    return Assessment(load_result(Result, "assessment", Path(path), "assess"), (Path(path).absolute(),))


def describe_input(role: Literal["real", "synthetic", "holdout"], data: Any, dataset: Table | Dataset) -> Input:
    """A file is known by the hash of its bytes; a frame by that of its cells."""
    if isinstance(dataset, Dataset):
        parts = dataset.blocks
    else:
        parts = data._blocks if role == "real" and isinstance(data, Cohort) else RowBlocks.of(dataset)
    if isinstance(data, str | os.PathLike):
        name, sha256 = Path(data).name, hash_file(Path(data))
    elif isinstance(data, Cohort) and data._file and data._sha256:
        name, sha256 = data._file.name, data._sha256
    else:
        with workers() as executor:
            name, sha256 = "(in memory)", parts.digest(local_executor(executor))
    return Input(role=role, name=name, rows=parts.rows, sha256=sha256)


def _judged_before(folder: Folder | None, inputs: Sequence[Input]) -> Result | None:
    """The run that made these very files, if this is its folder. It had the model, and saw what `assess` cannot."""
    if folder is None or not folder.assessment.is_file():
        return None
    with suppress(InputError):
        earlier = load_assessment(folder.assessment)._result
        known = {(given.role, given.sha256) for given in earlier.inputs}
        if earlier.generator and all((given.role, given.sha256) in known for given in inputs[:2]):
            return earlier
    return None


def _with_findings_of(case: AssessmentInputs, run: Result) -> AssessmentInputs:
    """Its attacks and its audit were of all its copies together, and are held against this policy."""
    others = [given for given in run.inputs if given.role == "synthetic" and given.sha256 != case.inputs[1].sha256]
    return replace(
        case,
        inputs=[*case.inputs, *others],
        generator=run.generator,
        simulated=run.simulated,
        loss=run.loss,
        gains=[finding for finding in run.findings if finding.measure == "gain"] or case.gains,
        attacked=[f for f in run.findings if f.measure in ATTACKS] if case.holdout is None else (),
        control=run.control,
    )


def assess(
    real: Any,
    synthetic: Any,
    out: PathLike | None = None,
    *,
    holdout: Any = None,
    policy: PolicyLike = None,
    panel: Any = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Assessment:
    """Judge any tool's output. Each table is a Cohort, a path or a frame; `options` say how to read the real one.

    `holdout` holds real patients whom the generator never saw. With `out`, the report and the JSON are written there.
    `panel` is the score of a panel's answers on this synthetic table, or its file.
    """
    rules, folder = load_settings(Policy, policy), None if out is None else Folder(Path(out))
    with workers(jobs, cluster) as executor:
        cohort = read(real, progress=progress, **options)
        if folder:
            refuse_real_data_in_release(folder, paths_among(cohort, holdout))
        dataset, known = cohort._dataset, cohort._dataset.sample_with_coverage_rows()
        made = read_aligned(synthetic, known, "synthetic")
        inputs, notes = (
            [describe_input("real", cohort, dataset), describe_input("synthetic", synthetic, made)],
            made.table.notes,
        )
        held_out = answered = None
        if holdout is not None:
            controls = read_aligned(holdout, known, "holdout")
            held_out, notes = controls.table, (*notes, *controls.table.notes)
            inputs.append(describe_input("holdout", holdout, controls))
        announce(*notes)
        if panel is not None:
            from cohortsynth.api.panel import panel_of

            answered = panel_of(panel, made.table)
        case = AssessmentInputs(
            dataset, made, inputs, rules, resolve_seed(seed or 0), held_out, notes=notes, panel=answered
        )
        if run := _judged_before(folder, inputs):
            case = _with_findings_of(case, run)
        result = judge(case, progress or no_progress, executor)
    protected = paths_among(cohort, synthetic, holdout, policy, panel)
    if folder:
        with folder.staged(protected) as staging:
            publish_assessment(staging, folder, result)
    return Assessment(result, protected)
