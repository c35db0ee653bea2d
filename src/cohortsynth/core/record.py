"""Frozen, validated records: the base of everything that is stored."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        protected_namespaces=(),
        defer_build=True,
    )

    def _replace(self, **changes: Any) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.model_copy(update=changes)


def expect(condition: object, what: str) -> None:
    """Fail a record's validation unless its parts fit together."""
    if not condition:
        raise ValueError(f"{what} do not fit together")
