"""How often the assessment names a broken relation, and how often it raises a false alarm.

    python benchmarks/regions.py broken
    python benchmarks/regions.py halves COHORT_DIR... [--splits 20]

`broken` fits invented tables with rule finding off. Where at least 3% of the synthetic patients then break the table's
relation, a region about its columns must be named. `halves` holds one random half of a cohort against the other.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

import cohortsynth as cs
from cohortsynth.data.rules.regions import find_regions

ROWS = 3000
BROKEN_FROM = 0.03
NO_LIMITS = {"limits": {"gain": 1, "membership": 1, "members_found": 1}}
# What no real patient has.
RELATIONS = {
    "three high numbers": (col("a") > 40) & (col("b") > 40) & (col("c") > 40),
    "two high and one low": (col("a") > 50) & (col("b") > 50) & (col("c") < 60),
    "a corner": (col("a") > 60) & (col("b") < 40),
    "a level and a range": (col("sex") == "F") & (col("a") < 50),
    "two levels and a range": (col("sex") == "F") & (col("drug") == "B") & (col("a") < 50),
    "a level and two ranges": (col("drug") == "A") & (col("a") > 40) & (col("b") > 40),
    "a level and a band": (col("sex") == "M") & col("a").is_between(35, 65),
    "three levels": (col("sex") == "F") & (col("drug") == "A") & (col("site") == "North"),
    "two levels": (col("drug") == "B") & (col("site") == "South"),
    "an order": col("a") > col("b"),
    "an order with a gap": col("a") + 20 > col("b"),
    "a bounded difference": (col("a") - col("b")).abs() > 25,
    "a bounded sum": col("a") + col("b") > 100,
    "a ratio": col("a") > 0.6 * col("b"),
    "a bounded ratio": ~(col("a") / col("b")).is_between(0.6, 1.5),
    "parts within a total": col("a") + col("b") > col("c"),
    "a change from a start": col("a") + col("change") < 0,
    "ordered dates": col("treated") < col("seen"),
    "dates within a year": (col("treated") - col("seen")).dt.total_days().abs() > 365,
}


def invent(relation, seed):
    rng = np.random.default_rng(seed)
    many = 10 * ROWS
    numbers = {name: rng.uniform(1, 100, many).round() for name in "abc"} | {
        "change": rng.normal(-20, 40, many).round()
    }
    levels = {"sex": ["F", "M"], "drug": ["A", "B"], "site": ["North", "South"]}
    dates = {name: np.datetime64("2015-01-01") + rng.integers(1500, size=many) for name in ("seen", "treated")}
    table = pl.DataFrame(numbers | {name: rng.choice(choices, many) for name, choices in levels.items()} | dates)
    return table.filter(~relation).head(ROWS)


def count_named():
    print("| relation | model | breaking | named |\n|---|---|---|---|")
    broken = named = 0
    for seed, (title, relation) in enumerate(RELATIONS.items()):
        real = cs.read(invent(relation, seed), spec={"rules": {"find": False}})
        for model in ("auto", "1"):
            synthetic = cs.fit(real, model=model, policy=NO_LIMITS).sample(seed=1, unchecked=True)
            share = synthetic.to_polars().select(relation.mean()).item()
            if share < BROKEN_FROM:
                continue
            subjects = cs.assess(real, synthetic).findings().filter(measure="empty_region")["subject"]
            found = [
                text for text in subjects if set(relation.meta.root_names()) <= set(text.replace("-", " ").split())
            ]
            broken += 1
            named += bool(found)
            print(f"| {title} | {model} | {share:.1%} | {found[0] if found else 'no'} |")
    print(f"\nNamed in {named} of the {broken} tables where it is broken.")


def count_alarms(folders, splits):
    print("| cohort | false alarms |\n|---|---|")
    for folder in folders:
        for name, roles in json.loads((folder / "cohorts.json").read_text()).items():
            table = cs.read(folder / f"{name}.train.csv", **roles)._table
            halves = (np.random.default_rng(seed).permutation(len(table)) % 2 == 0 for seed in range(splits))
            alarms = sum(
                bool(find_regions(table.filter(half), table.filter(~half), table.modelled())) for half in halves
            )
            print(f"| {name} | {alarms}/{splits} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["broken", "halves"])
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    if arguments.what == "broken":
        count_named()
    else:
        count_alarms(arguments.folders, arguments.splits)


if __name__ == "__main__":
    main()
