"""The commands for the privacy loss."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cohortsynth as cs
from cohortsynth.cli import options as o
from cohortsynth.cli import terminal


def audit(
    model: Annotated[Path, Argument(help="The model file that the release was drawn from.")],
    real: Annotated[Path, Argument(help="The patients that it was fitted to.")],
    synthetic: Annotated[list[Path], Argument(help="Every copy that is released.")],
    out: o.Folder,
    secret: o.Secrets = None,
    estimator: Annotated[
        str, Option(metavar="NAME", help="refit, or the published importance sampler: importance.")
    ] = "refit",
    refits: Annotated[
        int | None,
        Option(metavar="N", help="Alternatives to refit. Default: until the ten worst patients are settled."),
    ] = None,
    policy: o.Policy = None,
    seed: Annotated[int, Option(metavar="S", help="For the importance sampler.")] = 0,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
) -> bool:
    """Measure how much a release gives away about each real patient."""
    with terminal.progress() as bar:
        result = cs.audit(
            model,
            real,
            synthetic,
            out,
            secret=secret,
            estimator=estimator,
            refits=refits,
            policy=policy,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            progress=bar,
        )
    terminal.section("Loss", result.summary().split("\n"))
    terminal.section(
        "Wrote", [str(result._report), *[f"confidential: {result._patients}"] * bool(result._patients is not None)]
    )
    return result.passed


def compare(
    data: o.Data,
    out: o.Folder,
    secret: o.Secrets = None,
    copies: Annotated[int, Option(metavar="M", help="Data sets of each model.")] = 50,
    method: Annotated[str | None, Option(metavar="NAME", help="vae adds the VAE to the models.")] = None,
    shrink: o.Shrink = None,
    seed: o.Seed = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    **reading: Any,
) -> None:
    """Weigh every model's utility against its privacy loss, and recommend one."""
    with terminal.progress() as bar:
        result = cs.compare(
            data,
            out,
            secret=secret,
            copies=copies,
            method=method,
            shrink=shrink,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            progress=bar,
            **reading,
        )
    terminal.section("Medians", result.summary().split("\n")[:-1])
    terminal.section("Advice", result.summary().split("\n")[-1:])
    terminal.section("Wrote", [f"{result._report}, and beside it the figures as CSV, SVG and PDF"])


COMMANDS: tuple[Callable[..., bool | None], ...] = (audit, compare)
