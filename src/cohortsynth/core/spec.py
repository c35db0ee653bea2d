"""The spec: columns, roles and settings. It mirrors the TOML file key for key."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cohortsynth.core.record import Record
from cohortsynth.core.rule_spec import RulesSpec
from cohortsynth.core.settings import parse_settings
from cohortsynth.core.vae_spec import VaeSpec

ColumnType = Literal["category", "number", "date", "id", "omit"]
TimeUnit = Literal["days", "months", "years"]
ModelName = Literal["auto", "marginals", "1", "2", "3", "4", "5"]


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("a column is named twice")
    return names


def _iso_only(value: Any) -> Any:
    if isinstance(value, date) or value is None:
        return value
    try:
        return date.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError("write the date as YYYY-MM-DD") from None


Texts = Annotated[tuple[Annotated[str, BeforeValidator(_as_text)], ...], BeforeValidator(_as_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), AfterValidator(_distinct)]
Term = Annotated[Names, Field(min_length=1, max_length=3)]
Degrees = Annotated[int, Field(ge=1, le=12)]


class FollowUpSpec(Record):
    time: str | None = None
    event: str | None = None
    event_values: Texts = ()
    entry: str | None = None
    exit: str | None = None
    time_unit: TimeUnit | None = None
    end_of_study: Annotated[date | None, BeforeValidator(_iso_only)] = None
    infer: bool = True


class FileSpec(Record):
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    sheet: str | Annotated[int, Field(ge=1)] | None = None  # its name, or its position
    hidden: Literal["read", "skip"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None


class ColumnSpec(Record):
    type: ColumnType | None = None
    date_format: str | None = None
    missing: Texts | None = None
    keep_case: bool = False


class Terms(Record):
    """Settings that can be given for the whole model, and again for one step."""

    interactions: tuple[Term, ...] | None = None
    time_varying: tuple[Term, ...] | None = None
    df: dict[str, Degrees] = Field(default_factory=dict)
    df_baseline: Degrees | None = None
    df_time_varying: Degrees | None = None


class StepSpec(Terms):
    terms: tuple[Term, ...] | None = None


class ModelSpec(Terms):
    method: str = "sequential"
    name: Annotated[ModelName, BeforeValidator(_as_text)] = "auto"
    min_count: Annotated[int, Field(ge=1, le=1_000_000)] = 5
    penalty: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    shrink: bool = False
    draw_parameters: bool | None = None
    order: Names = ()
    age: str | None = None
    sex: str | None = None
    stage: str | None = None
    period: str | None = None
    steps: dict[str, StepSpec] = Field(default_factory=dict)


class AuditSpec(Record):
    secrets: Names = ()
    max_loss: Annotated[float, Field(gt=0)] | None = None


class Range(Record):
    min: float | date | None = None
    max: float | date | None = None


class AssessSpec(Record):
    """Each subset names levels of categories and ranges of numbers; a patient must meet all of them."""

    subsets: dict[str, dict[str, Range | Texts]] = Field(default_factory=dict)


class Spec(Record):
    format: Literal[2] = 2
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = Field(default=None, repr=False)
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = Field(default=None, repr=False)
    follow_up: FollowUpSpec = Field(default_factory=FollowUpSpec)
    file: FileSpec = Field(default_factory=FileSpec)
    model: ModelSpec = Field(default_factory=ModelSpec)
    vae: VaeSpec = Field(default_factory=VaeSpec)
    rules: RulesSpec = Field(default_factory=RulesSpec)
    audit: AuditSpec = Field(default_factory=AuditSpec)
    assess: AssessSpec = Field(default_factory=AssessSpec)
    columns: dict[str, ColumnSpec] = Field(default_factory=dict)


def parse_spec(content: Mapping[str, Any]) -> Spec:
    return parse_settings(Spec, content, "the settings")


def apply_overrides(spec: Spec, **sections: Mapping[str, Any]) -> Spec:
    """The spec with flags laid over it. A flag that is None was not given."""
    content = spec.model_dump()
    for section, flags in sections.items():
        content[section].update({key: value for key, value in flags.items() if value is not None})
    return parse_spec(content)
