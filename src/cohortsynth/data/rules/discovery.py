"""Finding the rules of a table, and choosing among those that say the same."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from cohortsynth.data.rules.absence import find_absence
from cohortsynth.data.rules.branching import find_branching
from cohortsynth.data.rules.combinations import find_combinations
from cohortsynth.data.rules.evidence import RuleEvidence, bar, entropy
from cohortsynth.data.rules.expression import Expr, call, joined
from cohortsynth.data.rules.fixed_numbers import find_fixed_numbers
from cohortsynth.data.rules.flags import find_any_of_flags, find_point_scores
from cohortsynth.data.rules.formulas import FoundFormula, find_formulas
from cohortsynth.data.rules.lookups import find_lookups
from cohortsynth.data.rules.merging import find_missing_together, merge_combinations, merge_orders
from cohortsynth.data.rules.of_follow_up import find_cut_follow_up, find_landmarks
from cohortsynth.data.rules.orders import find_orders
from cohortsynth.data.rules.rule import Rule, in_order
from cohortsynth.data.rules.timestamps import find_elapsed_times, find_orders_within_days
from cohortsynth.data.shapes.pattern import Pattern
from cohortsynth.data.shapes.sets import Slots
from cohortsynth.data.table import Table

_SHORT_LIST = 12  # rules, which are easiest to check and to delete one by one


def _is_remainder(expr: Expr) -> bool:
    """A constant less several columns."""
    if expr.op != "+" or expr.args[1].op != "number":
        return False
    return len(expr.columns()) > 1 and {node.op for node in expr.args[0].nodes()} == {"-", "negative", "column"}


def _ranked(evidence: RuleEvidence) -> list[Rule]:
    """The column that follows from the others is the one that a study is least likely to start from."""
    places = {name: index for index, name in enumerate(evidence.table.columns)}
    found = find_formulas(evidence)

    def of_formula(formula: FoundFormula) -> tuple[object, ...]:
        rule = formula.rule
        assert rule.target
        dated = any(map(evidence.is_date, rule.expr.columns()))
        plays_age = rule.target == evidence.table.roles.age
        beaten = any(f.rule.target == rule.target and f.patients > formula.patients for f in found if not f.rule.within)
        last = (bool(rule.within), beaten, evidence.is_date(rule.target), plays_age and not dated)
        # Of shares that make a whole, the one that varies most is least often taken below zero by the others.
        room = float(np.nanstd(evidence.numbers[rule.target])) if _is_remainder(rule.expr) else 0.0
        return *last, len(rule.expr.columns()), -formula.fineness, formula.awkward, -room, -places[rule.target]

    def of_lookup(rule: Rule) -> tuple[float, ...]:
        assert rule.target
        return -len(rule.expr.columns()), -round(entropy(evidence.categories[rule.target].counts)), -places[rule.target]

    formulas = [formula.rule for formula in sorted(found, key=of_formula)]
    return [
        *find_elapsed_times(evidence),
        *formulas,
        *find_cut_follow_up(evidence),
        *find_point_scores(evidence),
        *find_landmarks(evidence),
        *sorted(find_lookups(evidence), key=of_lookup),
        *find_any_of_flags(evidence),
        *find_fixed_numbers(evidence),
    ]


def _only_for_some(evidence: RuleEvidence, rule: Rule) -> Rule:
    """A date of death is the exit, but only of the dead."""
    assert rule.target
    absent = evidence.cells.truth(evidence.lacks_value(rule.target))
    known = ~evidence.cells.truth(call("missing", rule.expr))
    if rule.lattice and (absent & known).sum() >= evidence.least:
        for name, facet in evidence.categories.items():
            without, having = (np.bincount(facet.codes[known & a], None, facet.size + 1) for a in (absent, ~absent))
            slips = np.minimum(without, having)[:-1].sum() + having[-1]
            if name != rule.target and slips <= evidence.tolerated(min(without.sum(), having.sum())):
                condition = facet.among(np.flatnonzero((having > without)[:-1]).tolist())
                return rule._replace(expr=call("case", condition, rule.expr))
    return rule


def _completeness(evidence: RuleEvidence, rule: Rule) -> list[Rule]:
    """That a column is there just when the columns are that it follows from."""
    assert rule.target
    target_missing = evidence.lacks_value(rule.target)
    sources = rule.expr.columns()
    sources = [name for name in sources if evidence.cells.truth(evidence.lacks_value(name)).sum() >= evidence.least]
    absent = evidence.cells.truth(target_missing)
    if len(sources) < 2 or absent.sum() < evidence.least:
        return []
    complete: Expr = joined("and", [evidence.has_value(name) for name in sources])
    expected = absent.sum() * evidence.cells.truth(complete).mean()
    holds = expected > bar(1) and (absent & evidence.cells.truth(complete)).sum() <= evidence.tolerated(expected)
    return [Rule(expr=joined("and", [target_missing, complete]))] if holds else []


def find_rules(table: Table, stated: Sequence[Rule] = ()) -> list[Rule]:
    """Those that the data show, beyond the stated ones."""
    evidence = RuleEvidence(table)
    formulas = [rule for rule in stated if rule.target]
    for rule in _ranked(evidence):
        if all(rule.target != other.target for other in formulas) and in_order([*formulas, rule]) is not None:
            narrower = _only_for_some(evidence, rule)
            formulas.append(rule if in_order([*formulas, narrower]) is None else narrower)
    whole = [rule for rule in formulas if find_absence(table, rule).exceptions < evidence.least]
    tied = {frozenset((r.target or "", name)): r in whole for r in formulas for name in r.expr.columns()}
    # What holds of a copy of one column, in whatever form, holds through that column.
    for rule in whole:
        if rule.lattice and rule.target and sum(name in evidence.numbers for name in rule.expr.columns()) == 1:
            tied |= {frozenset((rule.target, name)): True for name in table.columns}
    orders, ties = find_orders(evidence, tied)
    orders += find_orders_within_days(evidence, {rule.target for rule in formulas})
    facets = [facet for name in table.modelled() for facet in evidence.facets(name)]
    told = {rule.target for rule in whole if rule.lattice}  # missing just where a source is
    together, facets = find_missing_together(
        evidence, [f for f in facets if not (f.of_presence and f.columns[0] in told)]
    )
    tied = {
        frozenset(rule.columns()): False for rule in orders if not evidence.categories.keys() & rule.columns()
    } | tied
    for shape in table.layout.shapes_of(Pattern):  # what ties their parts is implied
        tied |= {frozenset(pair): True for pair in permutations(shape.parts, 2)}
    for slots in table.layout.shapes_of(Slots):
        tied |= {frozenset((slots.name, flag)): True for flag in slots.flags}
    combinations = find_combinations(evidence, [*facets, *ties], tied)
    combinations += [extra for rule in formulas if rule not in whole for extra in _completeness(evidence, rule)]
    combinations += find_branching(evidence, {rule.target for rule in formulas}, [*stated, *orders, *together])
    known = {part for rule in stated for part in rule.split()}

    def new(rules: Sequence[Rule]) -> list[Rule]:
        return [rule for rule in rules if not known.issuperset(rule.split())]

    formulas, orders, together, combinations = map(new, (formulas, orders, together, combinations))
    if len(orders) + len(together) + len(combinations) <= _SHORT_LIST:
        return [*formulas, *orders, *together, *combinations]
    return [*formulas, *merge_orders(orders), *merge_combinations(combinations, together)]
