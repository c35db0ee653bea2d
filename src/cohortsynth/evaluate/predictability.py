"""Whether what predicts a column among real patients still does among synthetic ones, thresholds and all."""

from collections.abc import Iterator

import numpy as np

from cohortsynth.core.arrays import Bools, Floats
from cohortsynth.core.finding import Estimate, Finding
from cohortsynth.core.streams import stream
from cohortsynth.evaluate.inputs import AssessmentInputs
from cohortsynth.evaluate.metric import DAMAGE_LIST, Metric
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.stats.intervals import auc, difference

METRICS = (Metric("lost_prediction", "AUC lost in predicting a column", (DAMAGE_LIST,)),)
_MOST_ROWS = 3000  # to learn on, and of each table to test on
_MOST_COLUMNS = 30
_FEWEST_OF_A_CLASS = 20
_MOST_LEAVES = 24
_FALSE_ALARMS = 0.001


def _features(schema: Schema, patients: Patients, without: list[int]) -> Floats:
    rows = np.vstack([np.nan_to_num(schema.standardised(patients), nan=-1e7), patients.codes])
    return np.asarray(np.delete(rows, without, axis=0).T)


def _classes(index: int, schema: Schema, learnt: Patients, patients: Patients) -> Bools:
    """Not the commonest level, or above the median."""
    known = learnt.column(index)[~np.isnan(learnt.column(index))]
    return np.asarray(patients.column(index) > (np.median(known) if index < len(schema.numbers) and len(known) else 0))


def measure(inputs: AssessmentInputs) -> Iterator[Finding]:
    """A tree is grown on half of the real patients, and tried on the other half and on the synthetic ones. The finding
    is of the column that loses most, beyond chance if any does."""
    from sklearn.tree import DecisionTreeClassifier

    schema, tables = inputs.compared
    rng = stream(inputs.seed)
    learnt, *tested = (patients.some(_MOST_ROWS, rng) for patients in (*tables.splits[0], tables.synthetic))
    outcome = [schema.names.index(name) for name in schema.roles.outcome]
    # Outcomes tend to be categories, and to come last.
    columns = sorted(range(len(schema.names)), key=lambda index: (index not in outcome, -index))[:_MOST_COLUMNS]
    confidence = 1 - _FALSE_ALARMS / len(columns)
    found = []
    for index in columns:
        without = outcome if index in outcome else [index]
        classes = [_classes(index, schema, learnt, patients) for patients in (learnt, *tested)]
        if len(without) == len(schema.names) or min(min(c.sum(), (~c).sum()) for c in classes) < _FEWEST_OF_A_CLASS:
            continue
        tree = DecisionTreeClassifier(
            max_leaf_nodes=_MOST_LEAVES, min_samples_leaf=_FEWEST_OF_A_CLASS // 2, random_state=0
        )
        tree.fit(_features(schema, learnt, without), classes[0])
        scores = (tree.predict_proba(_features(schema, patients, without))[:, 1] for patients in tested)
        real, synthetic = (auc(s[c], s[~c], confidence) for s, c in zip(scores, classes[1:], strict=True))
        lost = difference(real, synthetic)
        found.append(
            Finding(
                measure="lost_prediction",
                subject=schema.names[index],
                value=lost.value,
                interval=lost[1:],
                reference=0,
                real=Estimate(value=real.value),
                synthetic=Estimate(value=synthetic.value),
            )
        )
    lacking = Finding(measure="lost_prediction", note="too few patients to learn on and to test on")
    yield max(found, key=lambda finding: finding.interval or (0, 0), default=lacking)
