"""Compare the VAE's three targets with the regressions, and print the tables in docs/vae.md.

    python benchmarks/vae.py cohorts JUDGE.py COHORT_DIR [--seeds 3] [--only NAME ...] [--generators NAME ...]
    python benchmarks/vae.py wide [--tables 3] [--generators NAME ...]
    python benchmarks/vae.py speed COHORT_DIR PEERS_PYTHON [--cohort colon]

The judge and the cohorts are as in fidelity.py. PEERS_PYTHON is the interpreter of an environment that has SDV 2.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import cohortsynth as cs

GENERATORS = {
    "regressions": {},
    "volume": {"model": {"method": "vae"}},
    "prior": {"model": {"method": "vae"}, "vae": {"target": "prior"}},
    "published": {"model": {"method": "vae"}, "vae": {"target": "published"}},
    "volume, metric mass": {"model": {"method": "vae"}, "vae": {"mass": "metric"}},
}
MEASUREMENTS = [f"m{at}" for at in range(100)]

OURS = """
import json, sys, cohortsynth as cs
cs.fit(cs.read(sys.argv[1], **json.loads(sys.argv[2])), method="vae").sample(seed=0, unchecked=True)
"""
TVAE = """
import sys, pandas as pd
from sdv.metadata import Metadata
from sdv.single_table import TVAESynthesizer
data = {"cohort": pd.read_csv(sys.argv[1])}
model = TVAESynthesizer(Metadata.detect_from_dataframes(data, infer_keys=None))
model.fit(data)
model.sample(len(data["cohort"]))
"""


def print_table(corner, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{row[c]:.3f}' if c in row else '' for c in columns)} |", flush=True)


def mean_of(rows):
    return {column: np.mean([row[column] for row in rows]) for column in rows[0]}


def diagnostics(model):
    if model._generator.core.method != "vae":
        return {}
    seen = model._generator.core.covariates.sampler.diagnostics
    return {"R-hat": seen.r_hat, "variance ratio": seen.variance_ratio}


def judged(arguments, name, roles, spec):
    model = cs.fit(cs.read(arguments.cohorts / f"{name}.train.csv", spec=spec, **roles))
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(arguments.seeds)
        files = [cs.sample(model, Path(folder) / f"{seed}.csv", seed=seed, unchecked=True)[0] for seed in seeds]
        command = [sys.executable, arguments.judge, arguments.cohorts, name, *files]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout) | diagnostics(model)


def cohorts(arguments):
    roles, means = json.loads((arguments.cohorts / "cohorts.json").read_text()), {}
    for generator in arguments.generators:
        rows = {name: judged(arguments, name, roles[name], GENERATORS[generator]) for name in arguments.only or roles}
        print_table(generator, rows)
        means[generator] = mean_of(list(rows.values()))
    print_table("mean over the cohorts", means)


class Disease:
    """A patient is a stage along a three-quarter circle, and a normal trait. Each measurement is a tanh plus a
    sine of those, with noise of SD 0.3. The hazard of death rises with the stage."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.saturating, self.waving = self.rng.standard_normal((2, 3, 100))
        self.phases = self.rng.uniform(0, 2 * np.pi, 100)
        stages, traits = np.meshgrid(np.linspace(0, 1, 100), np.linspace(-3.5, 3.5, 60))
        self.grid = np.column_stack([stages.ravel(), traits.ravel()])

    def signal(self, truth):
        angle = 1.5 * np.pi * truth[:, 0]
        place = np.column_stack([1.4 * np.cos(angle), 1.4 * np.sin(angle), truth[:, 1]])
        return 50 + 10 * np.tanh(place @ self.saturating / 1.7) + 7 * np.sin(place @ self.waving / 1.2 + self.phases)

    def patients(self, size):
        truth = np.column_stack([self.rng.random(size), self.rng.standard_normal(size)])
        values = self.rng.normal(self.signal(truth), 3).round(1)
        death, lost = self.rng.exponential(4000 * np.exp(-2.5 * truth[:, 0])), self.rng.uniform(500, 3000, size)
        follow_up = {"days": np.ceil(np.minimum(death, lost)), "dead": (death < lost).astype(int)}
        return pl.DataFrame(values, schema=MEASUREMENTS).with_columns(**follow_up), truth

    def nearest(self, frame):
        """For each row, the stage of the nearest noise-free patient, and how far off it is in SDs of the noise."""
        gaps = cdist(frame.select(MEASUREMENTS).to_numpy(), self.signal(self.grid)) / (3 * 10)
        return self.grid[gaps.argmin(axis=1), 0], gaps.min(axis=1)


def wide_scores(disease, real, fresh, made):
    train, others, fake = (frame.select(MEASUREMENTS).to_numpy() for frame in (real, fresh, made))
    label = np.repeat([0, 1], len(fake))
    forest = ExtraTreesClassifier(100, random_state=0)
    guesses = cross_val_predict(forest, np.vstack([others[: len(fake)], fake]), label, method="predict_proba")
    near = np.concatenate(
        [cdist(x / others.std(axis=0), fake / others.std(axis=0)).min(axis=1) for x in (train, others)]
    )
    stage, off = disease.nearest(made)
    return {
        "correlations": np.abs(np.corrcoef(fake.T) - np.corrcoef(others.T))[np.triu_indices(100, 1)].mean(),
        "off the surface": off.mean(),
        "detection": roc_auc_score(label, guesses[:, 1]),
        "stage and death": np.corrcoef(stage, made["dead"])[0, 1],
        "membership": roc_auc_score(np.arange(len(near)) < len(train), -near),
    }


def geometry_scores(disease, model):
    """For pairs of new patients: how well each distance ranks them, and how real the patient halfway is."""
    geometry, (frame, truth) = cs.geometry(model), disease.patients(200)
    points, values = geometry.encode(frame), frame.select(MEASUREMENTS).to_numpy()
    true = np.linalg.norm((truth[:100] - truth[100:]) * [1.4 * 1.5 * np.pi, 1], axis=1)
    starts, ends = points[:100], points[100:]

    def halfway(middles):
        return pl.concat(geometry.interpolate(point, point, 2, seed=0).to_polars()[0] for point in middles)

    paths = {
        "geodesic": (
            geometry.distance(starts, ends),
            halfway(geometry.geodesic(start, end, 3)[1] for start, end in zip(starts[:20], ends, strict=False)),
        ),
        "straight, latent": (np.linalg.norm(starts - ends, axis=1), halfway((starts + ends)[:20] / 2)),
        "straight, measurements": (
            np.linalg.norm((values[:100] - values[100:]) / values.std(axis=0), axis=1),
            pl.DataFrame((values[:20] + values[100:120]) / 2, schema=MEASUREMENTS),
        ),
    }
    return {
        name: {"rank correlation": spearmanr(true, length).statistic, "halfway": disease.nearest(middle)[1].mean()}
        for name, (length, middle) in paths.items()
    }


def wide(arguments):
    scores, distances = {name: [] for name in ["new real patients", *arguments.generators]}, []
    for seed in range(arguments.tables):
        disease = Disease(seed)
        real, fresh = disease.patients(200)[0], disease.patients(3000)[0]
        scores["new real patients"] += [wide_scores(disease, real, fresh, disease.patients(200)[0]) for _ in range(3)]
        for name in arguments.generators:
            model = cs.fit(cs.read(real, time="days", event="dead", event_values=[1], spec=GENERATORS[name]))
            made = (model.sample(seed=seed, unchecked=True).to_polars() for seed in range(3))
            scores[name] += [wide_scores(disease, real, fresh, frame) | diagnostics(model) for frame in made]
            if name == "volume":
                distances.append(geometry_scores(disease, model))
    print_table("200 patients, 100 measurements", {name: mean_of(rows) for name, rows in scores.items()})
    if distances:
        print_table("path", {name: mean_of([row[name] for row in distances]) for name in distances[0]})


def cpu_seconds(*command):
    """Of a fresh process, so with its imports and compilation."""
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def speed(arguments):
    roles = json.dumps(json.loads((arguments.cohorts / "cohorts.json").read_text())[arguments.cohort])
    path = arguments.cohorts / f"{arguments.cohort}.train.csv"
    ours, theirs = cpu_seconds(sys.executable, "-c", OURS, path, roles), cpu_seconds(arguments.peers, "-c", TVAE, path)
    print_table("CPU seconds", {arguments.cohort: {"vae": ours, "TVAE": theirs, "ratio": ours / theirs}})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parts = {part: commands.add_parser(part.__name__) for part in (cohorts, wide, speed)}
    parts[cohorts].add_argument("judge", type=Path)
    for part in (cohorts, speed):
        parts[part].add_argument("cohorts", type=Path)
    for part in (cohorts, wide):
        parts[part].add_argument("--generators", nargs="+", choices=GENERATORS, default=list(GENERATORS)[:4])
    parts[cohorts].add_argument("--seeds", type=int, default=3)
    parts[cohorts].add_argument("--only", nargs="+")
    parts[wide].add_argument("--tables", type=int, default=3)
    parts[speed].add_argument("peers", type=Path)
    parts[speed].add_argument("--cohort", default="colon")
    for part, command in parts.items():
        command.set_defaults(part=part)
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    arguments.part(arguments)


if __name__ == "__main__":
    main()
