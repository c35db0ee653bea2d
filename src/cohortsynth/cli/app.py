"""The commands. Each passes its flags to the function of the same name."""

import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cohortsynth as cs
from cohortsynth.cli import options as o
from cohortsynth.cli import privacy, terminal
from cohortsynth.cli.command import NOT_PASSED, app, with_shared_flags
from cohortsynth.cli.panel import commands as panel_commands
from cohortsynth.cli.process import interrupted_when_terminated, prepare
from cohortsynth.core.files import check_target
from cohortsynth.core.folder import Folder
from cohortsynth.core.wording import with_flags
from cohortsynth.core.workers import workers

if TYPE_CHECKING:
    from cohortsynth.api.release import Release

BAD_INPUT, FAULT = 2, 3


def _version(asked: bool) -> None:
    if asked:
        terminal.say(f"cohortsynth {cs.__version__}")
        raise typer.Exit


@app.callback()
def _before(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


def _show(release: "Release") -> bool:
    terminal.section("Read", release.real.summary().split("\n"))
    terminal.section("Fitted", release.model.summary().split("\n"))
    terminal.section("Verdict", release.assessment.summary().split("\n"))
    synthetic = f"{'' if release.assessment.passed else 'held back: '}{terminal.paths(release.synthetic)}"
    confidential = f"confidential, in {release.restricted[0].parent}: {', '.join(p.name for p in release.restricted)}"
    terminal.section("Wrote", [synthetic, str(release.report), confidential])
    return release.assessment.passed


@app.command()
@with_shared_flags
def demo(
    out: o.Folder,
    method: o.Method = None,
    model: o.ModelName = None,
    shrink: o.Shrink = None,
    secret: o.Secrets = None,
    max_loss: o.MaxLoss = None,
    rows: o.Rows = None,
    copies: o.Copies = 1,
    seed: o.Seed = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    policy: o.Policy = None,
) -> bool:
    """Do the whole job on a simulated colon cancer registry."""
    with terminal.progress() as bar:
        done = cs.demo(
            out,
            method=method,
            model=model,
            shrink=shrink,
            secret=secret,
            max_loss=max_loss,
            rows=rows,
            copies=copies,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            progress=bar,
            policy=policy,
        )
    return _show(done)


@app.command()
@with_shared_flags
def run(
    data: o.Data,
    out: o.Folder,
    method: o.Method = None,
    model: o.ModelName = None,
    shrink: o.Shrink = None,
    secret: o.Secrets = None,
    max_loss: o.MaxLoss = None,
    rows: o.Rows = None,
    copies: o.Copies = 1,
    seed: o.Seed = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    holdout: o.Holdout = None,
    policy: o.Policy = None,
    **reading: Any,
) -> bool:
    """Fit a model to a table, write a synthetic one in the same form, and assess it."""
    with terminal.progress() as bar:
        done = cs.run(
            data,
            out,
            method=method,
            model=model,
            shrink=shrink,
            secret=secret,
            max_loss=max_loss,
            rows=rows,
            copies=copies,
            seed=seed,
            jobs=jobs,
            cluster=cluster,
            progress=bar,
            holdout=holdout,
            policy=policy,
            **reading,
        )
    return _show(done)


@app.command()
@with_shared_flags
def init(
    data: o.Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The spec to write.")] = Path("spec.toml"),
    **reading: Any,
) -> None:
    """Write what was detected as a spec that you can correct."""
    with terminal.progress():
        cohort = cs.init(data, out, **reading)
    terminal.section("Read", cohort.summary().split("\n"))
    terminal.section("Wrote", [f"{out}: correct it, then pass it with --spec"])


@app.command()
@with_shared_flags
def fit(
    data: o.Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write, such as model.zip.")],
    method: o.Method = None,
    model: o.ModelName = None,
    shrink: o.Shrink = None,
    secret: o.Secrets = None,
    max_loss: o.MaxLoss = None,
    rows: Annotated[int | None, typer.Option(metavar="N", help="Rows a data set that the limits cover.")] = None,
    copies: Annotated[int, typer.Option(metavar="M", help="Data sets that the limits cover.")] = 1,
    policy: o.Policy = None,
    overwrite: o.Overwrite = False,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    **reading: Any,
) -> None:
    """Fit a model and save it."""
    with terminal.progress() as bar, workers(jobs, cluster):
        check_target(out, [data], overwrite)
        cohort = cs.read(data, progress=bar, **reading)
        fitted = cs.fit(
            cohort,
            method=method,
            model=model,
            shrink=shrink,
            secret=secret,
            max_loss=max_loss,
            rows=rows,
            copies=copies,
            policy=policy,
            progress=bar,
        )
        fitted.save(out, overwrite=overwrite)
    terminal.section("Read", cohort.summary().split("\n"))
    terminal.section("Fitted", fitted.summary().split("\n"))
    terminal.section("Wrote", [f"confidential: {out}"])


@app.command()
@with_shared_flags
def sample(
    model: Annotated[Path, typer.Argument(help="A model file from fit or run.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Its extension names the format.")],
    rows: o.Rows = None,
    copies: o.Copies = 1,
    seed: o.Seed = None,
    given: Annotated[str | None, typer.Option(metavar="RULE", help='Only patients who meet it: "age > 70".')] = None,
    policy: o.Policy = None,
    unchecked: Annotated[
        bool, typer.Option("--unchecked/--no-unchecked", help="Rows that the checks do not cover, for use in-house.")
    ] = False,
    overwrite: o.Overwrite = False,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
) -> None:
    """Draw synthetic patients from a saved model, without the real data."""
    with terminal.progress() as bar:
        written = cs.sample(
            model,
            out,
            rows=rows,
            copies=copies,
            seed=seed,
            given=given,
            policy=policy,
            unchecked=unchecked,
            overwrite=overwrite,
            jobs=jobs,
            cluster=cluster,
            progress=bar,
        )
    terminal.section("Wrote", [terminal.paths(written)])


@app.command()
@with_shared_flags
def assess(
    real: o.Data,
    synthetic: Annotated[Path, typer.Argument(help="The synthetic patients, from any tool.")],
    out: o.Folder,
    holdout: o.Holdout = None,
    policy: o.Policy = None,
    panel: Annotated[Path | None, typer.Option(metavar="FILE", help="From 'panel score'.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="For the splits and subsamples.")] = 0,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    **reading: Any,
) -> bool:
    """Judge a synthetic table: how faithful it is, and whether it gives real patients away."""
    with terminal.progress() as bar, workers(jobs, cluster):
        cohort = cs.read(real, progress=bar, **reading)
        result = cs.assess(cohort, synthetic, out, holdout=holdout, policy=policy, panel=panel, seed=seed, progress=bar)
    terminal.section("Read", cohort.summary().split("\n"))
    terminal.section("Verdict", result.summary().split("\n"))
    folder = Folder(out)
    terminal.section("Wrote", [str(folder.report), f"confidential: {folder.assessment}"])
    return result.passed


for _function in privacy.COMMANDS:
    app.command()(with_shared_flags(_function))
app.add_typer(panel_commands, name="panel")


def main() -> None:
    prepare(sys.argv[1:])
    try:
        with interrupted_when_terminated():
            app(prog_name="cohortsynth")
    except cs.HeldBack as refusal:
        terminal.say(with_flags(refusal.template), sys.stderr)
        sys.exit(NOT_PASSED)
    except cs.InputError as error:
        terminal.say(f"Error: {with_flags(error.template)}", sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError:
        terminal.say("Error: out of memory. Use fewer rows or columns, or a larger machine.", sys.stderr)
        sys.exit(BAD_INPUT)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a library's message may quote a cell, so only the place is shown
        frames = traceback.extract_tb(error.__traceback__)
        place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-9:-1])
        terminal.say(f"Fault in cohortsynth: {type(error).__name__} at {place}. Please report this line.", sys.stderr)
        sys.exit(FAULT)
