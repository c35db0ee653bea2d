"""Relations that the synthetic table breaks: regions that hold many of its patients, and no real one."""

from cohortsynth.core.finding import Finding
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.regions import find_regions
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import DAMAGE_LIST, Metric

METRICS = (
    Metric("in_empty_regions", "Share in regions without real patients", (DAMAGE_LIST,)),
    Metric("empty_region", "A region without real patients", (DAMAGE_LIST,)),
)
_VERBS = {"=": "is", "<>": "is not", "<": "is under", ">": "is above", ">=": "is at least"}


def _in_words(expr: Expr) -> str:
    if expr.op == "and":
        return " and ".join(map(_in_words, expr.args))
    if expr.op in _VERBS:
        return f"{expr.args[0]} {_VERBS[expr.op]} {expr.args[1]}"
    return f"{expr.args[0]} is missing" if expr.op == "missing" else f"{expr.args[0].args[0]} is recorded"


def measure(inputs: AssessmentInputs) -> list[Finding]:
    real = inputs.real.table
    regions = find_regions(real, inputs.synthetic.table, real.modelled())
    total = sum(region.share for region in regions)
    return [
        Finding(measure="in_empty_regions", value=total, reference=0),
        *(Finding(measure="empty_region", subject=_in_words(r.expr), value=r.share, reference=0) for r in regions),
    ]
