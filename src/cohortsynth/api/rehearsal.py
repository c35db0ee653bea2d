"""Without a holdout, the attacks are made on models of half the patients, with the other half as controls."""

from dataclasses import replace

from cohortsynth.api.model import fitted
from cohortsynth.core.blocks import Executor, silent
from cohortsynth.core.spec import AuditSpec
from cohortsynth.core.streams import stream
from cohortsynth.evaluate.attacks import MOST_TARGETS
from cohortsynth.evaluate.judge import Trial
from cohortsynth.generate.sampling import sample_surveyed
from cohortsynth.tables.align import aligned, aligned_survey
from cohortsynth.tables.parts import Parts, Surveyed
from cohortsynth.tables.validate import require_patients

_STREAM = 9  # one that neither sampling nor the assessment uses


def rehearsals(real: Surveyed, rows: int, seed: int, executor: Executor, tightened: bool = False) -> list[Trial]:
    """The same spec fitted to a random half of the patients, or of a long table's sample. It makes as many rows for
    each patient as the release has. The halves of a small table then swap places, so that each patient is their
    own control and chance differences between the halves cancel.

    A budget would shrink a half harder than the release, and so is left out. That errs towards more leakage.
    """
    spec = real.table.spec
    spec = spec._replace(audit=AuditSpec(), model=spec.model._replace(shrink=spec.model.shrink or tightened))
    table, rng, trials = replace(real.table, spec=spec), stream(seed, _STREAM), []
    first = rng.permutation(len(table)) < len(table) // 2
    rows = max(rows * len(table) // real.parts.rows // 2, 10)
    for seen in (first, ~first) if len(table) < 2 * MOST_TARGETS else (first,):
        require_patients(members := table.filter(seen))
        generator = fitted(members, Parts.of(members), rows, 1, executor, silent)
        made = sample_surveyed(generator, rows, int(rng.integers(2**62)), 1, executor, silent)
        controls = aligned(table.filter(~seen), members, "control")
        trials.append(Trial(Surveyed.of(members), aligned_survey(made, members, "rehearsed"), controls))
    return trials
