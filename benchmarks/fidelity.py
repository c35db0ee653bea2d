"""Score a model on public cohorts, and print the table of fidelity in docs/benchmarks.md.

    python benchmarks/fidelity.py [--seeds 10] [--model auto] [--only NAME ...] [--cohorts DIR] [--judge FILE]

It needs the extra [test]. By default the cohorts are those of cohorts.py, and the judge is judge.py. Others must be
laid out and called alike.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cohorts import write_cohorts

import cohortsynth as cs


def score(arguments, name, roles):
    start = time.perf_counter()
    model = cs.fit(cs.read(arguments.cohorts / f"{name}.train.csv", **roles), model=arguments.model)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        files = [cs.sample(model, Path(folder) / f"{seed}.csv", seed=seed, unchecked=True)[0] for seed in seeds]
        command = [sys.executable, arguments.judge, arguments.cohorts, name, *files]
        figures = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    return figures | {"fit, s": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--judge", type=Path, default=Path(__file__).with_name("judge.py"))
    parser.add_argument("--cohorts", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.cohorts:
            arguments.cohorts = Path(scratch)
            write_cohorts(arguments.cohorts)
        roles = json.loads((arguments.cohorts / "cohorts.json").read_text())
        table = {name: score(arguments, name, roles[name]) for name in arguments.only or roles}
    columns = list(next(iter(table.values())))
    table["mean"] = {column: sum(row[column] for row in table.values()) / len(table) for column in columns}
    print(f"| cohort | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in table.items():
        print(f"| {name} | {' | '.join(f'{row[c]:.1f}' if c == 'fit, s' else f'{row[c]:.4f}' for c in columns)} |")


if __name__ == "__main__":
    main()
