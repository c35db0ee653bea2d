"""Which columns a clinician reads as age, stage, period, treatment and outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

from cohortsynth.core.errors import InputError, require_column
from cohortsynth.core.wording import format_names, option
from cohortsynth.data.cells.names import words
from cohortsynth.data.column_types import common_levels
from cohortsynth.data.table import Table

_AGE = {"age", "alder", "ålder", "alter", "leeftijd"}
_STAGE = {"stage", "stadium", "stg", "tnm", "figo", "dukes", "uicc"}
_GRADE = {"grade", "grad", "severity"}
_SEX = {"sex", "gender", "kjønn", "kjonn", "kön", "køn", "geschlecht"}
_YEAR = {"period", "year", "yr", "år", "aar", "jahr"}
_BIRTH = {"birth", "born", "dob", "birthdate", "fødselsdato", "geburtsdatum"}
_TREATMENT = {"trt", "rx", "arm", "rt", "radio", "hormon", "hormone", "hormonal", "endocrine", "drug", "regimen"}
_TREATMENT_STEMS = (
    *("treat", "therap", "terapi", "chemo", "kjemo", "surg", "kirurg", "radiat", "operat", "operas", "resect"),
    *("ectomy", "adjuvant", "medicat", "behandl", "stråle"),
)


@dataclass(frozen=True)
class CardColumns:
    age: str | None
    stage: str | None
    period: str | None
    treatment: tuple[str, ...]
    outcome: tuple[str, ...]
    births: tuple[str, ...]

    def notes(self) -> list[str]:
        played = {"age": self.age, "stage": self.stage, "period": self.period}
        found = [f"{name!r} as {part}" for part, name in played.items() if name]
        found += [f"{format_names(self.treatment)} as treatment"] * bool(self.treatment)
        notes = [f"The pages take {', '.join(found)}."] * bool(found)
        if not self.stage:
            notes.append("No column is taken as stage. To name one, set stage under [model] in the spec.")
        if not self.treatment:
            notes.append(f"No column is taken as treatment. To name one, give {option('treatment')}.")
        return notes


def find_card_columns(real: Table, treatment: Sequence[str]) -> CardColumns:
    """What the spec or the flag says; failing that, what the columns' names and labels suggest."""
    model, roles = real.spec.model, real.spec.follow_up
    outcome = tuple(name for name in (roles.event, roles.exit, roles.time) if name)
    named = {
        name: words(f"{name} {real.format_of(name).label or ''}") for name in real.modelled() if name not in outcome
    }
    stated = {f"model.{part} in the spec": [getattr(model, part)] for part in ("age", "stage", "period")}
    for source, names in (stated | {option("treatment"): list(treatment)}).items():
        for name in filter(None, names):
            require_column(name, real.columns, source)
            if name not in named:
                raise InputError(
                    "bad_option", f"{source} names {name!r}, which is follow-up or an identifier. Name another column."
                )
    treated = tuple(dict.fromkeys(treatment)) or tuple(
        name
        for name, own in named.items()
        if (own & _TREATMENT or any(stem in word for word in own for stem in _TREATMENT_STEMS))
        and name not in (roles.entry, model.age, model.stage)
        and not own & (_AGE | _STAGE)
    )
    free = {name: own for name, own in named.items() if name not in treated}

    def suggested(wanted: set[str], unless: set[str] | None = None) -> str | None:
        fitting = [name for name, own in free.items() if own & wanted and not own & (unless or set())]
        return min(fitting, key=lambda name: len(words(name) - wanted), default=None)

    few_levels = (
        name
        for name, own in free.items()
        if real.type_of(name) == "category" and 2 <= len(common_levels(real, name)) <= 8 and not own & (_SEX | _AGE)
    )
    dated_entry = roles.entry if roles.entry and real.type_of(roles.entry) == "date" else None
    return CardColumns(
        age=model.age or suggested(_AGE),
        stage=model.stage or suggested(_STAGE) or suggested(_GRADE) or next(few_levels, None),
        period=model.period or dated_entry or suggested(_YEAR, unless=_BIRTH | _AGE),
        treatment=treated,
        outcome=outcome,
        births=tuple(name for name, own in named.items() if own & _BIRTH),
    )
