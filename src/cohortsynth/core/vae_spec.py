"""The spec's [vae] section."""

from cohortsynth.core.record import Record


class VaeSpec(Record):
    def lines(self) -> list[str]:
        """As commented TOML."""
        return []
