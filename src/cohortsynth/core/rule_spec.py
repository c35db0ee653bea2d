"""The spec's [rules] section."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from cohortsynth.core.record import Record
from cohortsynth.core.toml_text import toml_key, toml_value


class Formula(Record):
    """`within` is how far a recorded value may lie from the formula's."""

    formula: str
    within: Annotated[float, Field(ge=0)] = 0.0


class RulesSpec(Record):
    find: bool = True
    forbid: Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = ()
    derive: dict[str, str | Formula] = Field(default_factory=dict)

    def lines(self, support: Mapping[str, str] | None = None) -> list[str]:
        """As commented TOML. `support` has a remark for each text under forbid, and each column under derive."""

        def remark(key: str, indent: str = "") -> list[str]:
            return [f"{indent}# {support[key]}"] if support and key in support else []

        lines = ["", "[rules]", f"{f'find = {toml_value(self.find)}':<38} # add the rules that the data show to these"]
        lines.append("# What no synthetic patient may have. Delete a rule that holds only by accident.")
        if self.forbid:
            entries = (line for text in self.forbid for line in (*remark(text, "  "), f"  {toml_value(text)},"))
            lines += ["forbid = [", *entries, "]"]
        else:
            lines.append("""# forbid = ["sex = 'F' AND site = 'Prostate'", "treated < diagnosed"]""")
        lines += ["", "[rules.derive]", "# Columns that follow from others."]
        for name, stated in self.derive.items():
            value = stated if isinstance(stated, str) else stated.model_dump()
            lines += [*remark(name), f"{toml_key(name)} = {toml_value(value)}"]
        return lines + ['# bmi = "weight / POWER(height / 100, 2)"'] * (not self.derive)
