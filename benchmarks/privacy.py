"""Measure the audit, the budget, compare and pool, and print the figures in docs/privacy-loss.md.

    python benchmarks/privacy.py COHORT_DIR [--only speed compare-speed settling ladder budget coverage]

COHORT_DIR is laid out as cohorts.py writes it. Its colon cohort is used whole: the training rows and the holdout.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import cohortsynth as cs
from cohortsynth.auditing.fits import recover_fits
from cohortsynth.auditing.measure import QUICK, Audited, Effort, measure_loss
from cohortsynth.core.executor import no_progress
from cohortsynth.core.workers import workers
from cohortsynth.data.align import align_table
from cohortsynth.evaluate.utility import measure_utility
from cohortsynth.generate.demo_data import CLOSES, simulate_registry
from cohortsynth.stats.survival import cox

ROLES = {"entry": "diagnosis_date", "time": "followup_days", "event": "status", "time_unit": "days"}
DEMO = {**ROLES, "event_values": ["Dead"], "end_of_study": CLOSES}
FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in ROLES.items()]
FLAGS += ["--event-value=Dead", f"--end-of-study={CLOSES}"]


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def command(*arguments):
    subprocess.run([sys.executable, "-m", "cohortsynth", *map(str, arguments)], check=True, capture_output=True)


def colon(folder):
    parts = [pl.read_csv(folder / f"colon.{part}.csv") for part in ("train", "holdout")]
    return cs.read(pl.concat(parts), **json.loads((folder / "cohorts.json").read_text())["colon"])


def speed(_, scratch):
    simulate_registry().write_csv(scratch / "registry.csv")
    real = cs.read(scratch / "registry.csv", **DEMO)
    model = cs.fit(real, model=3)
    model.save(scratch / "model.zip")
    (made := model.sample(seed=1, unchecked=True)).write(scratch / "made.csv")
    files = (scratch / name for name in ("model.zip", "registry.csv", "made.csv"))
    _, whole = timed(command, "audit", *files, "--secret", "stage", "--out", scratch)
    (audit, seconds), (_, none), (_, many) = (
        timed(cs.audit, model, real, made, secret="stage", refits=refits) for refits in (None, 0, 200)
    )
    found = audit.to_dict()["loss"]["secrets"][0]
    every = (many - none) / 200 * found["alternatives"]
    print(f"audit: {found['alternatives']:,} alternatives and {found['refits']} refits in {seconds:.1f} s")
    print(f"  the whole command takes {whole:.1f} s; refitting each, {every:,.0f} s, or {every / seconds:,.0f} times")


def compare_speed(_, scratch):
    simulate_registry().write_csv(scratch / "registry.csv")
    _, seconds = timed(command, "compare", scratch / "registry.csv", *FLAGS, "--secret", "stage", "--out", scratch)
    print(f"compare on the demo registry: {seconds:.0f} s")


def settling(folder, _):
    """The stopping rule against refitting every alternative, on 400 patients of each cohort."""
    roles = json.loads((folder / "cohorts.json").read_text())
    secrets = {"colon": "stage", "rotterdam": "size", "flchain": "sex", "gbsg": "grade", "pbc": "edema"}
    efforts, errors, shares = (Effort(None, 5000), Effort(10, 5000), Effort(1, 5000)), [], []
    for (name, secret), model in product(secrets.items(), ("auto", 3)):
        frame = pl.read_csv(folder / f"{name}.train.csv")
        real = cs.read(frame.sample(min(400, len(frame)), seed=2), **roles[name])
        fitted = cs.fit(real, model=model)
        with workers() as executor:
            audited = Audited(
                fitted._generator,
                recover_fits(fitted._generator, real._dataset.blocks, executor),
                real._dataset.blocks,
                [secret],
            )
            for seed in (10, 11, 12):
                made, worst, refits = [fitted.sample(seed=seed, unchecked=True)._dataset.blocks], [], []
                for effort in efforts:
                    lines = []
                    found = measure_loss(audited._replace(effort=effort), made, 0, executor, no_progress, lines.append)
                    worst.append(pl.concat(lines)["loss"].top_k(10).sort(descending=True).to_numpy())
                    refits.append(found.secrets[0].refits)
                errors.append((np.abs(worst[1] / worst[0] - 1).max(), abs(worst[2][0] / worst[0][0] - 1)))
                shares.append(refits[1] / refits[0])
    for title, own in zip(("the ten worst patients", "the maximum alone"), np.array(errors).T, strict=True):
        print(f"settling {title}: within 1% in {(own <= 0.01).sum()} of {len(own)}, at worst {own.max():.1%} off")
    print(f"  the ten worst took a median {np.median(shares):.0%} of the refits")


def ladder(folder, scratch):
    result = cs.compare(colon(folder), scratch, secret="stage", seed=1)
    scores = result.to_dict()
    print(f"| Model | {' | '.join(scores)} |\n{'|---' * (len(scores) + 1)}|")
    for title, measure, digits in (("Loss for stage", "loss", 2), ("Five-year gap", "survival_mean", 4)):
        cells = ("" if None in own[measure] else f"{np.median(own[measure]):.{digits}f}" for own in scores.values())
        print(f"| {title} | {' | '.join(cells)} |")
    print(f"recommended: {result.recommended}")


def budget(folder, _):
    real = colon(folder)
    for limit in (None, 1):
        model = cs.fit(real, model=5, secret="stage", max_loss=limit)
        copies = [model.sample(seed=seed, unchecked=True) for seed in range(50)]
        with workers(None):
            gaps = [
                measure_utility(real._table, align_table(c._table, real._table, "synthetic"), 0)["survival_mean"]
                for c in copies
            ]
        print(f"model 5, budget {limit}: five-year gap {np.mean(gaps):.4f} (SE {np.std(gaps) / 50**0.5:.4f})")
    with workers() as executor:  # the audit, settling only the worst patient
        audited = Audited(
            model._generator,
            recover_fits(model._generator, real._dataset.blocks, executor),
            real._dataset.blocks,
            ["stage"],
            QUICK,
        )
        found = [measure_loss(audited, [copy._dataset.blocks], 0, executor, no_progress).measured[0] for copy in copies]
    losses = np.array([one.maximum for one in found])
    print(f"  loss under 1 in {np.sum(losses < 1)} of 50; median {np.median(losses):.2f}, highest {losses.max():.2f}")


def hazard_ratios(frame):
    stages = [frame["stage"] == stage for stage in ("Regional", "Distant", "Unknown")]
    x = np.column_stack([frame["age"] / 10, frame["sex"] == "Male", *stages]).astype(float)
    return cox(x, frame["followup_days"].to_numpy().astype(float), (frame["status"] == "Dead").to_numpy())


def coverage(*_, registries=200, patients=2000, copies=5):
    """The truth is the same Cox model in a registry of a million."""
    truth = hazard_ratios(simulate_registry(1_000_000, seed=0)).coefficients
    covered = {}
    for seed in range(1, registries + 1):
        frame = simulate_registry(patients, seed)
        own = hazard_ratios(frame)
        covered.setdefault("real data", []).append(np.abs(own.coefficients - truth) < 1.96 * own.errors)
        real = cs.read(frame, **DEMO)
        for name, drawn in (("auto", False), ("3", True)):
            model = cs.fit(real, model=name)
            made = (model.sample(seed=seed, copy=at + 1, unchecked=True) for at in range(copies))
            fits = [hazard_ratios(copy.to_polars()) for copy in made]
            for title, some in (
                (f"model {name}, {copies} copies pooled", fits),
                (f"model {name}, 1 copy pooled", fits[:1]),
            ):
                pooled = cs.pool(
                    [fit.coefficients for fit in some], [fit.errors for fit in some], drawn=drawn, size_ratio=1
                )
                covered.setdefault(title, []).append((pooled.lower < truth) & (truth < pooled.upper))
            naive = np.abs(fits[0].coefficients - truth) < 1.96 * fits[0].errors
            covered.setdefault(f"model {name}, 1 copy taken as real", []).append(naive)
    print("| Coverage of 95% intervals | age | male | regional | distant | unknown |\n|---|---|---|---|---|---|")
    for title, hits in covered.items():
        print(f"| {title} | {' | '.join(f'{share:.2f}' for share in np.mean(hits, axis=0))} |")


def main():
    parts = (speed, compare_speed, settling, ladder, budget, coverage)
    parts = {part.__name__.replace("_", "-"): part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.cohorts, Path(scratch))


if __name__ == "__main__":
    main()
