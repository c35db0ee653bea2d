"""The spec as commented TOML."""

from collections.abc import Mapping

from cohortsynth.core.spec import Spec
from cohortsynth.core.toml_text import escaped, explained, stated, toml_key, toml_value

# For each key: what it does, and an example to show while it is not set.
_FOLLOW_UP = {
    "time": ("length of follow-up", '"days"'),
    "event": ("status at the end of follow-up", '"status"'),
    "event_values": ("the statuses that are events; the others are censoring", '["1"]'),
    "entry": ("date or age at which follow-up starts", '"diagnosed"'),
    "exit": ("date or age at which it ends", '"last_seen"'),
    "time_unit": ("unit of the time column: days, months or years", '"days"'),
    "end_of_study": ("date on which all follow-up stopped", "2021-12-31"),
    "infer": ("look in the data for the roles and the end of study that are not set here", "true"),
}
_FILE = {
    "separator": ("between the fields of a text file", '";"'),
    "decimal": ("decimal mark", '","'),
    "encoding": ("of a text, Stata, SPSS or SAS file", '"cp1252"'),
    "header_row": ("line or row that holds the column names", "1"),
    "sheet": ("of a workbook, by its name or its position", '"Sheet1"'),
    "hidden": ("read or skip a workbook's hidden rows and columns", '"skip"'),
    "date_order": ("dmy, mdy or ymd, for dates that can be read more than one way", '"dmy"'),
}
_AUDIT = {
    "secrets": ("columns whose privacy loss is audited; by default every category", '["stage"]'),
    "max_loss": ("a budget for that loss, which the model is shrunk to meet", "1.0"),
}
_MODEL = {
    "method": ("sequential, or vae", '"sequential"'),
    "name": ("auto, marginals, or 1 to 5", '"auto"'),
    "min_count": ("levels and extremes of fewer patients never reach the model", "5"),
    "penalty": ("multiplies the ridge penalty; 0 is maximum likelihood", "1.0"),
    "shrink": ("set each term's penalty by the evidence for it", "true"),
    "draw_parameters": ("sample each copy at its own draw of the parameters", "true"),
    "order": ("columns to draw first", '["age", "sex", "stage"]'),
    "age": ("the column that plays age, if it has another name", '"age"'),
    "sex": ("likewise sex", '"sex"'),
    "stage": ("likewise stage", '"stage"'),
    "period": ("date or year that gives the two-year period", '"year"'),
    "interactions": ("of two or three columns, in every step that has them", '[["age", "stage"]]'),
    "time_varying": ("effects on the hazard that change with time", '["stage"]'),
    "df": ("degrees of freedom of a number's spline; 1 is a straight line", "{ age = 4 }"),
    "df_baseline": ("of the baseline hazard", "5"),
    "df_time_varying": ("of each time-varying effect", "3"),
}


def spec_text(spec: Spec, remarks: Mapping[str, str], support: Mapping[str, str] | None = None) -> str:
    """TOML that loads as this spec, with a remark on each column and the support of each rule."""
    lines = [
        "# A cohortsynth spec. Correct it, then pass it with --spec. Lines that start with # are ignored.",
        f"format = {spec.format}",
    ]
    if spec.key is not None:
        lines.append(f'key = "{spec.key}"  # secret: with the seed, it repeats the rows')
    if spec.seed is not None:
        lines.append(f"seed = {spec.seed}")
    lines += explained("follow_up", spec.follow_up, _FOLLOW_UP)
    lines += explained("file", spec.file, _FILE)
    lines += explained("model", spec.model, _MODEL)
    if not spec.model.steps:
        lines += [
            "",
            "# To fix the terms of one step (the hazards go by the name of the status column):",
            "# [model.steps.stage]",
            '# terms = ["age", "sex", ["age", "sex"]]',
        ]
    for name, step in spec.model.steps.items():
        lines += ["", f"[model.steps.{toml_key(name)}]", *stated(step)]
    lines += [*spec.vae.lines(), *spec.rules.lines(support), *explained("audit", spec.audit, _AUDIT)]
    if spec.assess.subsets:
        subsets = spec.assess.model_dump()["subsets"]
        lines += ["", "[assess.subsets]", *(f"{toml_key(name)} = {toml_value(rule)}" for name, rule in subsets.items())]
    lines += [
        "",
        "# A column's type is category, number, date, id (comes back with fresh values) or omit (comes back",
        '# empty). It may also set date_format = "%d/%m/%Y", missing = ["999"] and keep_case = true.',
    ]
    for name, column in spec.columns.items():
        lines += ["", f"[columns.{toml_key(name)}]"]
        if remarks.get(name):
            lines.append(f"# {escaped(remarks[name])}")
        lines += stated(column)
    return "\n".join(lines) + "\n"
