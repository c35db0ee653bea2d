"""Four measures of utility on their own, for comparing many data sets. Lower is better."""

from dataclasses import replace

from cohortsynth.core.streams import stream
from cohortsynth.data.table import Table
from cohortsynth.evaluate.associations import compare_associations
from cohortsynth.evaluate.hazard_ratios import CoxModel
from cohortsynth.evaluate.margins import compare_margins
from cohortsynth.evaluate.measures import METRICS
from cohortsynth.evaluate.patients import code_tables
from cohortsynth.evaluate.propensity import measure_propensity
from cohortsynth.evaluate.survival import compare_survival, plan_survival

_MOST_CLASSIFIED = 4000  # rows of each table
UTILITY = {name: METRICS[name].title for name in ("univariate", "bivariate", "multivariate", "survival_mean")}


def measure_utility(real: Table, synthetic: Table, seed: int) -> dict[str, float]:
    """Those that can be measured. The synthetic table has been aligned with the real one."""
    schema, (ours, theirs) = code_tables([real, synthetic])
    found = [*compare_margins(schema, ours, theirs), *compare_associations(schema, {}, ours, theirs)]
    found += measure_propensity(schema, seed, *(side.some(_MOST_CLASSIFIED, stream(seed)) for side in (ours, theirs)))
    if schema.roles.event:
        plan = plan_survival(schema, ours, CoxModel.choose(schema, ours))
        found += compare_survival(replace(plan, groups={}, causes={}), ours, theirs)
    return {f.measure: f.value for f in found if f.measure in UTILITY and f.value is not None}
