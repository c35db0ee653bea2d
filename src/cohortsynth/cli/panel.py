"""The commands for a panel."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from cohortsynth.cli import options as o
from cohortsynth.cli import terminal
from cohortsynth.cli.command import with_shared_flags

commands = Typer(help="Have medical experts judge synthetic patients.", no_args_is_help=True)


@commands.command()
@with_shared_flags
def make(
    real: o.Data,
    synthetic: Annotated[Path, Argument(help="The synthetic patients, from any tool.")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets the pages and the key, in restricted/.")],
    reviewers: Annotated[int, Option(metavar="N", help="Each gets a page with all of the cards.")] = 3,
    cards: Annotated[int | None, Option(metavar="N", help="Synthetic patients. Default: as --precision needs.")] = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Half the width of the interval to aim for. Default: 0.05.")
    ] = None,
    real_cards: Annotated[int, Option(metavar="N", help="Real patients to mix in blind.")] = 0,
    treatment: Annotated[
        list[str] | None, Option(metavar="COL", help="Records a treatment. Repeat for each. Default: by their names.")
    ] = None,
    seed: o.Seed = None,
    **reading: Any,
) -> None:
    """Write an offline page for each reviewer, with clinical trends and a sample of patients to judge."""
    from cohortsynth.api.cohort import read
    from cohortsynth.api.panel import KEY, make_panel

    with terminal.progress():
        cohort = read(real, **reading)
        pages = make_panel(
            cohort,
            synthetic,
            out,
            reviewers=reviewers,
            cards=cards,
            precision=precision,
            real_cards=real_cards,
            treatment=treatment,
            seed=seed,
        )
    terminal.section("Read", cohort.summary().split("\n"))
    terminal.section(
        "Wrote",
        [f"one for each reviewer: {terminal.paths(pages)}", f"never for a reviewer: {out / 'restricted' / KEY}"],
    )
    terminal.section("Next", [f"When the answer files are back: cohortsynth panel score {out} FILES"])


@commands.command()
@with_shared_flags
def score(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of 'panel make'.")],
    answers: Annotated[list[Path], Argument(help="The files that the reviewers saved, or a folder of them.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For the score. Default: the panel's folder.")] = None,
) -> None:
    """Score the reviewers' answers: the reliability grade, their agreement, and what they rejected."""
    from cohortsynth.api.panel import COMMENTS, SCORE, score_panel

    terminal.section("Panel", score_panel(folder, answers, out).summary().split("\n"))
    restricted = (out or folder) / "restricted"
    terminal.section("Wrote", [f"for assess --panel: {restricted / SCORE}", f"confidential: {restricted / COMMENTS}"])
