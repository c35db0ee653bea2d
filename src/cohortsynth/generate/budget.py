"""The budget for the privacy loss that a model was shrunk to meet."""

from typing import Annotated

from pydantic import Field

from cohortsynth.core.errors import InputError
from cohortsynth.core.record import Record
from cohortsynth.core.wording import format_count, option


class Budget(Record):
    """What a model was shrunk to meet. `tightening` multiplied the penalties on the secret's terms, and is None
    if the model met the budget as it was. `predicted` is the loss that 99% of releases stay under."""

    secrets: tuple[str, ...]
    max_loss: Annotated[float, Field(gt=0)]
    rows: Annotated[int, Field(ge=1)]
    copies: Annotated[int, Field(ge=1)]
    tightening: float | None
    predicted: float

    @property
    def covers(self) -> str:
        return f"{format_count(self.copies, 'data set')} of {format_count(self.rows, 'row')}"

    def check(self, rows: int, copy: int) -> None:
        if rows > self.rows or copy > self.copies:
            raise InputError(
                "bad_option",
                f"This model's budget of {self.max_loss:g} covers {self.covers}, and the loss grows with what is "
                f"released. Ask for no more than that, or fit again with larger {option('rows')} and "
                f"{option('copies')}.",
            )
