"""Assessing a synthetic table, and keeping the result."""

import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Unpack

from cohortsynth.api.cohort import Cohort, Options, PathLike, announce, paths_among, read, source_of
from cohortsynth.core.blocks import Progress, nearby, silent, workers
from cohortsynth.core.errors import InputError
from cohortsynth.core.files import Staging, require_file, sha256_of, staged
from cohortsynth.core.policy import Policy
from cohortsynth.core.settings import load_settings
from cohortsynth.core.spec import FileSpec
from cohortsynth.core.streams import settle_seed
from cohortsynth.core.versions import upgraded
from cohortsynth.evaluate.assessment import Input, Result
from cohortsynth.evaluate.judge import Case, judge
from cohortsynth.evaluate.loss_words import loss_headline
from cohortsynth.store.folder import Folder
from cohortsynth.tables.align import aligned_source, aligned_survey
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Table

PolicyLike = PathLike | Mapping[str, Any] | None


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
        """False on evidence of leakage, or when the policy is not met."""
        return self._result.verdict.outcome == "passed"

    def to_dict(self) -> dict[str, Any]:
        """Everything, in the shape of assessment.json."""
        return self._result.model_dump(mode="json")

    def summary(self) -> str:
        """The verdict, the grades and what is most worth knowing, for people to read."""
        result = self._result
        stated = dict(result.grades) | ({"reliability": result.panel.stated_grade} if result.panel else {})
        grades = ", ".join(f"{score} {grade or 'not measured'}" for score, grade in stated.items())
        warnings = [line for part in (result.rules, result.latent, result.loss) if part for line in part.warnings]
        lines = [result.verdict.title, *result.verdict.reasons, grades, *result.headlines]
        lines += [*([loss_headline(result.loss)] if result.loss else []), *warnings]
        return "\n".join(dict.fromkeys(lines))

    def save(self, path: PathLike) -> None:
        with staged(self._inputs) as staging:
            staging.path_for(Path(path)).write_bytes(_json(self._result))

    def save_report(self, path: PathLike) -> None:
        with staged(self._inputs) as staging:
            staging.path_for(Path(path)).write_bytes(_page(self._result).encode())


def _json(result: Result) -> bytes:
    return result.model_dump_json(indent=1).encode()


def _page(result: Result) -> str:
    from cohortsynth.report.page import render

    return render(result)


def stage_assessment(staging: Staging, result: Result, folder: Folder) -> None:
    staging.path_for(folder.assessment).write_bytes(_json(result))
    staging.path_for(folder.report).write_bytes(_page(result).encode())


def load_assessment(path: PathLike) -> Assessment:
    """Open an assessment.json."""
    require_file(Path(path))
    try:
        content = json.loads(Path(path).read_bytes())
        return Assessment(Result.model_validate(upgraded("assessment", content, path)), (Path(path).absolute(),))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged, or is not an assessment. Run 'cohortsynth assess' again.") from None


def described(role: Literal["real", "synthetic", "holdout"], data: Any, whole: Table | Surveyed) -> Input:
    """A file is known by the hash of its bytes; a frame by that of its cells."""
    if isinstance(whole, Surveyed):
        parts = whole.parts
    else:
        parts = data._parts if role == "real" and isinstance(data, Cohort) else Parts.of(whole)
    if isinstance(data, str | os.PathLike):
        name, sha256 = Path(data).name, sha256_of(Path(data))
    elif isinstance(data, Cohort) and data._file and data._sha256:
        name, sha256 = data._file.name, data._sha256
    else:
        with workers() as executor:
            name, sha256 = "(in memory)", parts.digest(nearby(executor))
    return Input(role=role, name=name, rows=parts.rows, sha256=sha256)


def survey_beside(data: Any, real: Table, role: str, least: int = 10) -> Surveyed:
    """Aligned with the real table. It is read first as the real file was; another tool's may be written otherwise."""
    if isinstance(data, Cohort) and data._file is None:
        return aligned_survey(data._whole, real, role, least)
    data = data._file if isinstance(data, Cohort) else data
    with workers() as executor:
        try:
            return aligned_source(source_of(data, real.spec.file), real, role, True, least, executor)
        except InputError:
            return aligned_source(source_of(data, FileSpec()), real, role, False, least, executor)


def read_beside(data: Any, real: Table, role: str) -> Table:
    """Of a long table, a random sample."""
    return survey_beside(data, real, role).table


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
        whole, known = cohort._whole, cohort._whole.with_witnesses()
        made = survey_beside(synthetic, known, "synthetic")
        inputs, notes = [described("real", cohort, whole), described("synthetic", synthetic, made)], made.table.notes
        held_out = answered = None
        if holdout is not None:
            controls = survey_beside(holdout, known, "holdout")
            held_out, notes = controls.table, (*notes, *controls.table.notes)
            inputs.append(described("holdout", holdout, controls))
        announce(notes)
        if panel is not None:
            from cohortsynth.api.panel import panel_of

            answered = panel_of(panel, made.table)
        case = Case(whole, made, inputs, rules, settle_seed(seed or 0), held_out, notes=notes, panel=answered)
        result = judge(case, progress or silent, executor)
    protected = paths_among(cohort, synthetic, holdout, policy, panel)
    if folder:
        with staged(protected) as staging:
            stage_assessment(staging, result, folder)
    return Assessment(result, protected)
