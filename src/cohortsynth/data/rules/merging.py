"""Found rules that say one thing, as one rule. `clauses` takes them apart again."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import log

import numpy as np

from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, entropy
from cohortsynth.data.rules.expression import Expr, call, joined, levels
from cohortsynth.data.rules.rule import Rule

_FEWEST_PARTNERS = 3  # of one column, for its rules to be shown as one


def find_missing_together(evidence: RuleEvidence, facets: Sequence[Facet]) -> tuple[list[Rule], list[Facet]]:
    """Columns that are there or missing together, as those of one form are. Also the facets that are left, in which the
    first column of each such group stands for the others."""
    needed = bar(sum(facet.of_presence for facet in facets) ** 2)
    groups: list[list[Facet]] = []
    left = []

    def belongs(facet: Facet, first: Facet) -> bool:
        slips = int(np.count_nonzero(facet.codes != first.codes))
        is_evident = entropy(first.counts) - slips * log(len(first.codes)) >= needed
        return is_evident and slips <= evidence.tolerated(first.counts[:2].min())

    for facet in facets:
        if facet.of_presence and facet.size == 2 and not facet.of_marks:
            if group := next((group for group in groups if belongs(facet, group[0])), None):
                group.append(facet)
                continue
            groups.append([facet])
        left.append(facet)
    together = [[levels(facet.columns[0]) for facet in group] for group in groups if len(group) > 1]
    return [Rule(expr=call("partly_missing", *columns)) for columns in together], left


def _without_visit(rule: Rule) -> tuple[str, ...]:
    """Its columns' names, less a first or last word that they share, as 'v3_low' and 'v3_high' do."""
    words = [re.findall(r"[^\W_]+", name) for name in rule.columns()]
    for end in (0, -1):
        if all(len(name) > 1 and name[end] == words[0][end] for name in words):
            return tuple(" ".join(name[:-1] if end else name[1:]) for name in words)
    return tuple(rule.columns())


def _are_linked(rule: Rule, other: Rule) -> bool:
    return bool({*rule.columns()} & {*other.columns()}) or _without_visit(rule) == _without_visit(other)


def merge_orders(rules: Sequence[Rule]) -> list[Rule]:
    """Orders that share a column are one, and so is the same order at several visits."""
    groups: list[list[Rule]] = []
    for rule in rules:
        linked = [group for group in groups if any(_are_linked(rule, other) for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), rule])
    return [Rule(expr=joined("or", [rule.expr for rule in group])) for group in groups]


def _factor_out(name: str, combinations: Sequence[Expr]) -> Expr:
    """With each condition on this column said once."""
    excluded: dict[Expr, list[Expr]] = defaultdict(list)
    for combination in combinations:
        own = next(test for test in combination.args if name in test.columns())
        excluded[own].append(joined("and", [test for test in combination.args if test != own]))
    return joined("or", [joined("and", [own, joined("or", others)]) for own, others in excluded.items()])


def merge_combinations(rules: Sequence[Rule], together: Sequence[Rule]) -> list[Rule]:
    """One rule for columns that are missing `together` and for when they are, one for all that a column decides about
    several others, and one for all that two columns exclude."""
    by_columns: dict[frozenset[str], list[Expr]] = defaultdict(list)
    for rule in rules:
        by_columns[frozenset(rule.columns())].append(rule.expr)
    merged = []
    for rule in together:
        name = rule.columns()[0]
        presence = (absent := call("missing", levels(name)), call("not", absent))
        about = [names for names, group in by_columns.items() if all({*presence} & {*c.args} for c in group)]
        when = [combination for names in about for combination in by_columns.pop(names)]
        merged.append(joined("or", [rule.expr, *([_factor_out(name, when)] if when else [])]))
    while shared := Counter(name for names in by_columns for name in sorted(names)).most_common(1):
        name, partners = shared[0]
        if partners < _FEWEST_PARTNERS:
            break
        groups = [by_columns.pop(names) for names in list(by_columns) if name in names]
        merged.append(_factor_out(name, [combination for group in groups for combination in group]))
    return [Rule(expr=expr) for expr in (*merged, *(joined("or", group) for group in by_columns.values()))]
