"""Relations that the synthetic table breaks: regions that hold many of its patients, and no real one."""

from cohortsynth.core.finding import Finding
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.regions import find_regions
from cohortsynth.data.table import Table
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import DAMAGE_LIST, Metric

METRICS = (
    Metric("in_empty_regions", "Share in regions without real patients", (DAMAGE_LIST,)),
    Metric("empty_region", "A region without real patients", (DAMAGE_LIST,)),
)
_VERBS = {"=": "is", "<>": "is not", "<": "is under", ">": "is above", ">=": "is at least"}
_OF_DATES = {"<": "is before", ">": "is after", ">=": "is on or after"}


def _in_words(expr: Expr, table: Table) -> str:
    if expr.op == "and":
        return " and ".join(_in_words(part, table) for part in expr.args)
    if expr.op in _VERBS:
        verbs = _VERBS | _OF_DATES if table.type_of(expr.args[0].text) == "date" else _VERBS
        return f"{expr.args[0]} {verbs[expr.op]} {expr.args[1]}"
    return f"{expr.args[0]} is missing" if expr.op == "missing" else f"{expr.args[0].args[0]} is recorded"


def measure(inputs: AssessmentInputs) -> list[Finding]:
    real = inputs.real.table
    regions = find_regions(real, inputs.synthetic.table, real.modelled())
    total = sum(region.share for region in regions)
    return [
        Finding(measure="in_empty_regions", value=total, reference=0),
        *(
            Finding(measure="empty_region", subject=_in_words(r.expr, real), value=r.share, reference=0)
            for r in regions
        ),
    ]
