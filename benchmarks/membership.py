"""Our calibrated attack on membership beside an external one: the table of membership in docs/benchmarks.md.

    python benchmarks/membership.py ATTACK.py COHORT_DIR [--only pbc gbsg]

COHORT_DIR is laid out as cohorts.py writes it. Each cohort is used whole.
`ATTACK.py split TABLE DIR` writes random halves as
DIR/K.train.csv, and `ATTACK.py score TABLE DIR` attacks their releases, DIR/K.csv, and prints one JSON object.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import cohortsynth as cs
from cohortsynth.evaluate.membership import CALIBRATED

_HALVES_RUN = 4


def ours(half, roles, out):
    """What `run` reports for this half, which it has to tell from rehearsals on quarters."""
    findings = cs.run(half, out, seed=1, **roles).assessment.to_dict()["findings"]
    return next(f["value"] for f in findings if (f["measure"], f["subject"]) == ("membership", CALIBRATED))


def attacked(arguments, name, roles, folder):
    parts = [pl.read_csv(arguments.cohorts / f"{name}.{part}.csv", infer_schema=False) for part in ("train", "holdout")]
    pl.concat(parts).write_csv(table := folder / "table.csv")
    subprocess.run([sys.executable, arguments.attack, "split", table, folder], check=True)
    halves = sorted(folder.glob("*.train.csv"))
    for seed, half in enumerate(halves):
        cs.sample(cs.fit(cs.read(half, **roles)), folder / half.name.replace(".train", ""), seed=seed, unchecked=True)
    scored = subprocess.run([sys.executable, arguments.attack, "score", table, folder], check=True, capture_output=True)
    reported = [ours(half, roles, folder / f"run-{half.name}") for half in halves[:_HALVES_RUN]]
    return json.loads(scored.stdout) | {"ours": np.mean(reported)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("attack", type=Path)
    parser.add_argument("cohorts", type=Path)
    parser.add_argument("--only", nargs="+", default=["pbc", "gbsg"])
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    roles = json.loads((arguments.cohorts / "cohorts.json").read_text())
    for at, name in enumerate(arguments.only):
        with tempfile.TemporaryDirectory() as folder:
            figures = attacked(arguments, name, roles[name], Path(folder))
        if not at:
            print(f"| cohort | {' | '.join(figures)} |\n{'|---' * (len(figures) + 1)}|")
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in figures.values())} |", flush=True)


if __name__ == "__main__":
    main()
