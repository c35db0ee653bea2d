"""The spec's [rules] section."""

from cohortsynth.core.record import Record


class RulesSpec(Record):
    def lines(self) -> list[str]:
        """As commented TOML."""
        return []
