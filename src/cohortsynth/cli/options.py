"""The arguments and flags that the commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _role(*names: str, metavar: str = "COL", help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel="Follow-up", show_default=False)


def _file(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel="Reading (detected by default)", show_default=False)


Data = Annotated[Path, Argument(help="The patients: CSV, TSV, Excel, Parquet, Stata, SPSS or SAS.")]
Folder = Annotated[Path, Option(metavar="DIR", help="Gets release/ and restricted/.")]
SpecFile = Annotated[Path | None, Option(metavar="FILE", help="A spec from init. Flags override it.")]

Time = Annotated[str | None, _role(help="Length of follow-up.")]
Event = Annotated[str | None, _role(help="Status at the end of follow-up.")]
EventValues = Annotated[
    list[str] | None,
    _role("--event-value", metavar="V", help="A status that is an event. Repeat for each cause."),
]
Entry = Annotated[str | None, _role(help="Date or age at which follow-up starts.")]
Exit = Annotated[str | None, _role(help="Date or age at which it ends.")]
TimeUnit = Annotated[str | None, _role(metavar="UNIT", help="Of --time: days, months or years.")]
EndOfStudy = Annotated[str | None, _role(metavar="YYYY-MM-DD", help="Date on which all follow-up stopped.")]

Separator = Annotated[str | None, _file("CHAR", "Between the fields of a text file, or 'tab'.")]
Decimal = Annotated[str | None, _file("MARK", "The decimal mark: '.' or ','.")]
Encoding = Annotated[str | None, _file("NAME", "Such as utf-8 or cp1250.")]
HeaderRow = Annotated[int | None, _file("N", "Line or row of the column names.")]
Sheet = Annotated[str | None, _file("NAME", "Of a workbook.")]
DateOrder = Annotated[str | None, _file("ORDER", "For ambiguous dates: dmy, mdy or ymd.")]

Holdout = Annotated[
    Path | None, Option(metavar="FILE", help="Real patients whom the generator never saw: the controls.")
]
Policy = Annotated[Path | None, Option(metavar="FILE", help="The custodian's limits, in place of the default ones.")]

Shrink = Annotated[
    bool | None,
    Option("--shrink/--no-shrink", help="Shrink stated terms and main effects by evidence too.", show_default=False),
]
Overwrite = Annotated[bool, Option("--overwrite/--no-overwrite", help="Replace an existing file.")]
Secrets = Annotated[
    list[str] | None, Option("--secret", metavar="COL", help="A column whose privacy loss is audited. Repeat for more.")
]
MaxLoss = Annotated[float | None, Option(metavar="C", help="A budget for the privacy loss of any one patient.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to join, or 'local' to start one.")]

Method = Annotated[str | None, Option(metavar="NAME", help="sequential (the default), or vae.")]
ModelName = Annotated[str | None, Option(metavar="NAME", help="auto (the default), marginals, or 1 to 5.")]
MinCount = Annotated[
    int | None, Option(metavar="N", help="Levels and extremes of fewer patients are withheld. Default: 5.")
]
Rows = Annotated[int | None, Option(metavar="N", help="Rows a data set. Default: as many as were fitted.")]
Copies = Annotated[int, Option(metavar="M", help="Data sets to write.")]
Seed = Annotated[int | None, Option(metavar="S", help="Repeats a sample, with your private key. Default: fresh.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Threads. Default: every core.")]
