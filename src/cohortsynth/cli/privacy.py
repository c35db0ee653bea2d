"""The commands for the privacy loss."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., bool | None], ...] = ()
