"""What `run` decides on public cohorts with no options but the roles: the table of decisions in docs/benchmarks.md.

    python benchmarks/decisions.py COHORT_DIR... [--seeds 5] [--only NAME ...]

Each COHORT_DIR is laid out as cohorts.py writes it. The last column is whether `fit` and then `sample` work unaided.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import cohortsynth as cs


def highest(assessments, measure):
    findings = (finding for assessment in assessments for finding in assessment.to_dict()["findings"])
    return max(finding["value"] or 0 for finding in findings if finding["measure"] == measure)


def samples_unaided(real):
    try:
        cs.fit(real).sample()
    except cs.HeldBack:
        return "no"
    return "yes"


def decisions(real, seeds):
    with tempfile.TemporaryDirectory() as folder:
        assessments = [cs.run(real, Path(folder) / str(seed), seed=seed).assessment for seed in range(1, seeds + 1)]
    released = sum(assessment.passed for assessment in assessments)
    exposure = [f"{highest(assessments, measure):.2f}" for measure in ("gain", "membership")]
    return [f"{len(real):,}", f"{released}/{seeds}", *exposure, samples_unaided(real)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    logging.getLogger("cohortsynth").setLevel(logging.ERROR)
    print(f"| cohort | patients | released | highest gain | highest membership | fit and sample |\n{'|---' * 6}|")
    for folder in arguments.cohorts:
        for name, roles in json.loads((folder / "cohorts.json").read_text()).items():
            if name in (arguments.only or [name]):
                real = cs.read(folder / f"{name}.train.csv", **roles)
                print(f"| {name} | {' | '.join(decisions(real, arguments.seeds))} |", flush=True)


if __name__ == "__main__":
    main()
