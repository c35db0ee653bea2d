"""Planted leaks, planted damage and false alarms on public cohorts: the table of leaks in docs/benchmarks.md.

    python benchmarks/leaks.py COHORT_DIR [--seeds 5] [--clean-seeds 100] [--only NAME ...]

COHORT_DIR is laid out as cohorts.py writes it. For leaks and false alarms, only the checks are run.
"""

import argparse
import json
import logging
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import cohortsynth as cs
from cohortsynth.api.aligned import read_aligned, read_aligned_table
from cohortsynth.core.policy import Policy
from cohortsynth.core.workers import workers
from cohortsynth.evaluate import closeness, copies, intruder
from cohortsynth.evaluate.inputs import AssessmentInputs


def alarms(real, synthetic, holdout, seed):
    """The checks that would hold the table back."""
    policy = Policy()
    with workers(1) as executor:
        aligned = read_aligned(synthetic, real._table, "synthetic", executor)
        controls = None if holdout is None else read_aligned_table(holdout, real._table, "holdout")
        inputs = AssessmentInputs(real._dataset, aligned, policy, seed, executor, holdout=controls)
        findings = [finding for measure in (copies, closeness, intruder) for finding in measure.measure(inputs)]
    return {finding.measure for finding in findings if policy.exceeded_by(finding) or policy.doubts(finding)}


def noisy(frame, types, rng):
    """Noise of 2% of its SD on every number and date."""
    columns = []
    for name in (name for name, kind in types.items() if kind in ("number", "date")):
        values = frame[name].to_physical().cast(float)
        values += rng.normal(0, 0.02 * values.std(), len(frame))
        columns.append(values.round().cast(pl.Int32).cast(pl.Date) if types[name] == "date" else values)
    return frame.with_columns(columns)


def damaged(made, roles, seed):
    """Each kind of damage, with words that must then be on the first screen."""
    group = next(name for name in ("stage", "grade", "sex") if name in made.columns)
    level, time = made[group].drop_nulls().value_counts(sort=True)[1, 0], roles["time"]
    chosen = pl.col(group).eq_missing(level)
    yield "shuffled", made.select(pl.col(c).shuffle(seed + at) for at, c in enumerate(made.columns)), "The link between"
    yield "dropped", made.filter(~chosen), f"no synthetic patient has {group} = {level}"
    doubled = made.with_columns(pl.when(chosen).then(pl.col(time) * 2).otherwise(pl.col(time)))
    yield "doubled", doubled, f"among patients with {group} = {level}"


def trials(folder, name, roles, seeds, clean_seeds):
    real, holdout = cs.read(folder / f"{name}.train.csv", **roles), pl.read_csv(folder / f"{name}.holdout.csv")
    frame, model = real.to_polars(), cs.fit(real)
    for seed in range(seeds):
        made, some = model.sample(seed=seed, unchecked=True).to_polars(), round(0.05 * len(frame))
        mixed = pl.concat([made[some:], frame.sample(some, seed=seed)], how="vertical_relaxed")
        for kind, leak in {
            "copy": frame,
            "noisy": noisy(frame, real.types, np.random.default_rng(seed)),
            "5%": mixed,
        }.items():
            yield f"caught: {kind}", bool(alarms(real, leak, holdout, seed))
        for kind, table, words in damaged(made, roles, seed):
            yield f"named: {kind}", words in " ".join(cs.assess(real, table, seed=seed).to_dict()["headlines"])
    for seed in range(clean_seeds):
        made, shuffled = model.sample(seed=seed, unchecked=True), frame.sample(fraction=1, shuffle=True, seed=seed)
        half = cs.read(shuffled[::2], **roles)
        for controls, suffix in ((holdout, ""), (None, ", no controls")):
            yield f"alarm: real{suffix}", bool(alarms(half, shuffled[1::2], controls, seed))
            yield f"alarm: ours{suffix}", bool(alarms(real, made, controls, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--clean-seeds", type=int, default=100)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    roles = json.loads((arguments.cohorts / "cohorts.json").read_text())
    for at, name in enumerate(arguments.only or roles):
        results = list(trials(arguments.cohorts, name, roles[name], arguments.seeds, arguments.clean_seeds))
        tried, hits = Counter(kind for kind, _ in results), Counter(kind for kind, hit in results if hit)
        if not at:
            print(f"| cohort | {' | '.join(tried)} |\n{'|---' * (len(tried) + 1)}|")
        print(f"| {name} | {' | '.join(f'{hits[kind]}/{count}' for kind, count in tried.items())} |", flush=True)


if __name__ == "__main__":
    main()
