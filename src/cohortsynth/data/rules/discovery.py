"""Finding the rules of a table, and choosing among those that say the same."""

from collections.abc import Sequence

import numpy as np

from cohortsynth.data.rules.combinations import find_combinations
from cohortsynth.data.rules.evidence import RuleEvidence, bar, entropy
from cohortsynth.data.rules.expression import Expr, call, joined, levels
from cohortsynth.data.rules.formulas import FoundFormula, find_formulas
from cohortsynth.data.rules.lookups import find_lookups
from cohortsynth.data.rules.merging import find_missing_together, merge_combinations, merge_orders
from cohortsynth.data.rules.orders import find_orders
from cohortsynth.data.rules.rule import Rule, in_order
from cohortsynth.data.table import Table

_SHORT_LIST = 12  # rules, which are easiest to check and to delete one by one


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
        return *last, len(rule.expr.columns()), -formula.fineness, formula.awkward, -places[rule.target]

    def of_lookup(rule: Rule) -> tuple[float, ...]:
        assert rule.target
        return -len(rule.expr.columns()), -round(entropy(evidence.categories[rule.target].counts)), -places[rule.target]

    formulas = [formula.rule for formula in sorted(found, key=of_formula)]
    return formulas + sorted(find_lookups(evidence), key=of_lookup)


def _only_for_some(evidence: RuleEvidence, rule: Rule) -> Rule:
    """A date of death is the exit, but only of the dead."""
    assert rule.target
    absent = evidence.cells.truth(call("missing", levels(rule.target)))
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
    target_missing = call("missing", levels(rule.target))
    sources = [call("missing", levels(name)) for name in rule.expr.columns()]
    sources = [source for source in sources if evidence.cells.truth(source).sum() >= evidence.least]
    absent = evidence.cells.truth(target_missing)
    if len(sources) < 2 or absent.sum() < evidence.least:
        return []
    complete: Expr = joined("and", [call("not", source) for source in sources])
    expected = absent.sum() * evidence.cells.truth(complete).mean()
    holds = expected > bar(1) and (absent & evidence.cells.truth(complete)).sum() <= evidence.tolerated(expected)
    return [Rule(expr=joined("and", [target_missing, complete]))] if holds else []


def _whole(evidence: RuleEvidence, rule: Rule) -> bool:
    """Whether a formula also tells when its column is missing."""
    assert rule.target
    absent, unknown = (evidence.cells.truth(call("missing", expr)) for expr in (levels(rule.target), rule.expr))
    return bool(np.count_nonzero(absent != unknown) < evidence.least)


def find_rules(table: Table, stated: Sequence[Rule] = ()) -> list[Rule]:
    """Those that the data show, beyond the stated ones."""
    evidence = RuleEvidence(table)
    formulas = [rule for rule in stated if rule.target]
    for rule in _ranked(evidence):
        if all(rule.target != other.target for other in formulas) and in_order([*formulas, rule]) is not None:
            narrower = _only_for_some(evidence, rule)
            formulas.append(rule if in_order([*formulas, narrower]) is None else narrower)
    whole = [rule for rule in formulas if _whole(evidence, rule)]
    tied = {frozenset((r.target or "", name)): r in whole for r in formulas for name in r.expr.columns()}
    # What holds of a copy of one column, in whatever form, holds through that column.
    for rule in whole:
        if rule.lattice and rule.target and sum(name in evidence.numbers for name in rule.expr.columns()) == 1:
            tied |= {frozenset((rule.target, name)): True for name in table.columns}
    orders, ties = find_orders(evidence, tied)
    facets = [facet for name in table.modelled() for facet in evidence.facets(name)]
    told = {rule.target for rule in whole if rule.lattice}  # missing just where a source is
    together, facets = find_missing_together(
        evidence, [f for f in facets if not (f.of_presence and f.columns[0] in told)]
    )
    tied = {
        frozenset(rule.columns()): False for rule in orders if not evidence.categories.keys() & rule.columns()
    } | tied
    combinations = find_combinations(evidence, [*facets, *ties], tied)
    combinations += [extra for rule in formulas if rule not in whole for extra in _completeness(evidence, rule)]
    known = {part for rule in stated for part in rule.split()}

    def new(rules: Sequence[Rule]) -> list[Rule]:
        return [rule for rule in rules if not known.issuperset(rule.split())]

    formulas, orders, together, combinations = map(new, (formulas, orders, together, combinations))
    if len(orders) + len(together) + len(combinations) <= _SHORT_LIST:
        return [*formulas, *orders, *together, *combinations]
    return [*formulas, *merge_orders(orders), *merge_combinations(combinations, together)]
