"""The published study in one call: every model, many data sets each, and utility against privacy."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from math import inf
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Unpack

from cohortsynth.api.assessment import described
from cohortsynth.api.cohort import Options, PathLike, announce, read
from cohortsynth.api.gate import publish
from cohortsynth.api.model import Secrets, settled
from cohortsynth.core.blocks import Executor, Progress, Serial, silent, workers
from cohortsynth.core.errors import InputError, counted
from cohortsynth.core.keys import keyed
from cohortsynth.core.loss_result import loss_text
from cohortsynth.core.policy import Limits
from cohortsynth.core.record import Record
from cohortsynth.core.spec import AuditSpec, overridden
from cohortsynth.core.streams import settle_seed, stream
from cohortsynth.evaluate.comparison import RESAMPLING, YARDSTICKS, Score, Study, title_of
from cohortsynth.evaluate.utility import utility
from cohortsynth.generate.generator import Generator
from cohortsynth.generate.loss.fits import Unmeasurable, fits_of
from cohortsynth.generate.loss.measure import QUICK, Audited, measure_loss
from cohortsynth.generate.loss.secrets import named_secrets
from cohortsynth.generate.loss.shortlist import Shortlist
from cohortsynth.generate.protection import fit_protected
from cohortsynth.generate.sampling import sample_surveyed
from cohortsynth.store.folder import Folder
from cohortsynth.tables.align import aligned
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.table import Column, Table

_LADDER = ("marginals", "1", "2", "3", "4", "5", "auto")
_SAVED_EVERY = 10  # data sets
_STREAM = 13
_SHORTLISTED = 16_000


class Comparison:
    """The outcome of `compare`. It holds no patient."""

    def __init__(self, study: Study, report: Path) -> None:
        self._study = study
        self._report = report

    def __repr__(self) -> str:
        return f"<Comparison of {counted(len(self._study.models), 'model')}>"

    @property
    def recommended(self) -> str | None:
        """The name to give as `model`."""
        return self._study.recommended()

    def to_dict(self) -> dict[str, dict[str, list[float | None]]]:
        """For each model and measure, the figure of each data set."""
        study = self._study
        return {
            model: {measure: [s.of(measure) for s in study.scores if s.model == model] for measure in study.measures}
            for model in study.models
        }

    def summary(self) -> str:
        """The medians and the recommendation, for people to read."""
        study, lines = self._study, []
        for model in study.models:
            gap, loss = (loss_text(study.median(model, measure)) for measure in (study.yardstick, "loss"))
            lines.append(f"{title_of(model)}: {YARDSTICKS[study.yardstick]} {gap}, privacy loss {loss}")
        return "\n".join([*lines, study.recommendation()])


class _Saved(Record):
    """What an interrupted comparison had finished."""

    format: Literal[1] = 1
    subject: str
    seed: int
    scores: tuple[Score, ...] = ()


def _resumed(path: Path, subject: str, seed: int | None) -> _Saved:
    try:
        saved = _Saved.model_validate_json(path.read_bytes())
        if saved.subject == subject and seed in (None, saved.seed):
            announce([f"Resumed an interrupted comparison, with {counted(len(saved.scores), 'data set')} done."])
            return saved
    except (OSError, ValueError):
        pass
    return _Saved(subject=subject, seed=settle_seed(seed))


@dataclass(frozen=True)
class _Entrant:
    """One model, ready to draw and score its data sets. Resampling has no generator."""

    name: str
    table: Table
    seed: int
    generator: Generator | None = None
    audited: Audited | None = None
    shortlist: Shortlist | None = None

    def _resampled(self, seed: int) -> Table:
        rows = stream(seed).integers(len(self.table), size=len(self.table))
        columns = {
            name: Column(column.values.gather(rows), None if column.marks is None else column.marks.gather(rows))
            for name, column in self.table.columns.items()
        }
        return replace(self.table, columns=columns)

    def score(self, copy: int) -> Score:
        seed = int(stream(self.seed, _STREAM, copy).integers(2**62))
        if self.generator is None:
            made = Surveyed.of(self._resampled(seed))
        else:
            made = sample_surveyed(self.generator, self.generator.rows, seed, 1, Serial(), silent)
        figures = utility(self.table, aligned(made.table, self.table, "synthetic"), seed)
        loss, settled = self._loss(made.parts)
        figures |= {"loss": loss} if loss is not None and loss < inf else {}
        return Score(model=self.name, copy_number=copy, figures=figures, infinite=loss == inf, settled=settled)

    def _loss(self, release: Parts) -> tuple[float | None, bool]:
        if not self.audited or not self.shortlist:
            return None, True
        if listed := self.shortlist.highest(release, QUICK.cap, Serial()):
            return listed
        found = measure_loss(self.audited, [release], 0, Serial(), silent).measured
        return found[0].maximum, all(one.settled for one in found)


def _entrant(name: str, table: Table, real: Parts, seed: int, executor: Executor, notes: list[str]) -> _Entrant:
    if name == RESAMPLING:
        return _Entrant(name, table, seed)
    own = (
        {"method": "vae", "name": "auto", "shrink": False} if name == "vae" else {"method": "sequential", "name": name}
    )
    spec = overridden(table.spec._replace(audit=AuditSpec()), model=own)
    most_gain = Limits().gain if name == "auto" else None  # as `run` would fit it
    fitted = fit_protected(Surveyed(replace(table, spec=spec), real), real.rows, 1, most_gain, executor, silent)
    generator = fitted.generator.timed_by(table)
    announce(generator.notes)
    try:
        secrets = named_secrets(table, table.spec.audit.secrets)
        audited = Audited(generator, fits_of(generator, real, executor), real, secrets, QUICK)
    except Unmeasurable as why:
        notes.append(f"The privacy loss of {title_of(name)} was not measured: {why}.")
        return _Entrant(name, table, seed, generator)
    shortlist = Shortlist.of(generator, audited.fits, real, secrets, _SHORTLISTED, executor)
    return _Entrant(name, table, seed, generator, audited, shortlist)


def _batches(entrant: _Entrant, waiting: Sequence[int], executor: Executor) -> Iterator[list[Score]]:
    batch = []
    for score in executor.map(entrant.score, waiting):
        batch.append(score)
        if len(batch) == _SAVED_EVERY or score.copy_number == waiting[-1]:
            yield batch
            batch = []


def compare(
    data: Any,
    out: PathLike,
    *,
    secret: Secrets = None,
    copies: int = 50,
    method: str | None = None,
    shrink: bool | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Score `copies` data sets of marginals, models 1 to 5, auto and resampling; with method='vae', of the VAE too.

    The page and the figures go to OUT/release. Called again after an interruption, it goes on where it stopped.
    """
    from cohortsynth.report.comparison_figures import figure_files
    from cohortsynth.report.pages import comparison_page

    if not isinstance(copies, Integral) or copies < 1:
        raise InputError("--copies must be at least 1.")
    folder, progress, notes = Folder(Path(out)), progress or silent, list[str]()
    unfinished = folder.restricted("compare-unfinished.json")
    with workers(jobs, cluster) as executor:
        cohort = read(data, progress=progress, **options)
        table, real = whole = cohort._whole.changed(settled(cohort, method, None, shrink, secret))
        if not (secrets := named_secrets(table, table.spec.audit.secrets)):
            raise InputError("compare needs --secret, the column whose privacy loss is weighed, such as stage.")
        notes += [f"Utility was measured on a random sample of {len(table):,} patients."] * whole.is_sample
        names = [*_LADDER, *["vae"] * (table.spec.model.method == "vae"), RESAMPLING]
        subject = f"{version('cohortsynth')} {described('real', cohort, whole).sha256} {table.spec.model_dump_json()}"
        saved = _resumed(
            unfinished, hashlib.sha256(subject.encode()).hexdigest(), table.spec.seed if seed is None else seed
        )
        scores = {(score.model, score.copy_number): score for score in saved.scores}
        wanted = [(name, copy) for name in names for copy in range(1, copies + 1)]
        for name in sorted(names, key=lambda name: name != "vae"):  # which may not be installed
            entrant = _entrant(name, table, real, keyed(saved.seed, table.spec.key or ""), executor, notes)
            waiting = [copy for model, copy in wanted if model == name and (model, copy) not in scores]
            for batch in _batches(entrant, waiting, executor):
                scores |= {(score.model, score.copy_number): score for score in batch}
                with folder.staged(cohort._inputs, keep=False) as staging:
                    content = saved._replace(scores=tuple(scores.values())).model_dump_json()
                    staging.path_for(unfinished).write_bytes(content.encode())
                progress("Comparing", sum(key in scores for key in wanted), len(wanted))

    if open_ := sum(not scores[key].settled for key in wanted):
        notes.append(f"In {counted(open_, 'data set')} the highest loss was not settled within {QUICK.cap} refits.")
    study = Study([scores[key] for key in wanted], secrets, real.rows, table.spec.model.shrink, notes)
    files, report = figure_files(study), folder.page("comparison")
    pages = {report.with_name(name): figure for name, figure in files.items()}
    with folder.staged(cohort._inputs) as staging:
        publish(staging, folder, pages | {report: comparison_page(study, files).encode()})
    unfinished.unlink(missing_ok=True)
    announce(notes)
    return Comparison(study, report)
