"""The commands for a panel."""

import typer

commands = typer.Typer(help="Have medical experts judge synthetic patients.", no_args_is_help=True)
