"""Found rules that say one thing, as one rule. `clauses` takes them apart again."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import log

import numpy as np

from cohortsynth.data.rules.evidence import Facet, RuleEvidence, bar, entropy
from cohortsynth.data.rules.expression import Expr, call, joined, levels
from cohortsynth.data.rules.rule import Rule

_FEWEST_ORDERS = 3  # to be shown as one
_FEWEST_PARTNERS = 3  # of one column, likewise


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
        if facet.of_presence and facet.size == 2:
            if group := next((group for group in groups if belongs(facet, group[0])), None):
                group.append(facet)
                continue
            groups.append([facet])
        left.append(facet)
    together = [[levels(facet.columns[0]) for facet in group] for group in groups if len(group) > 1]
    return [Rule(expr=call("partly_missing", *columns)) for columns in together], left


def merge_orders(rules: Sequence[Rule]) -> list[Rule]:
    """Orders that share columns are one."""
    groups: list[list[Rule]] = []
    for rule in rules:
        linked = [group for group in groups if any({*rule.columns()} & {*other.columns()} for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), rule])
    merged = ([Rule(expr=joined("or", [r.expr for r in g]))] if len(g) >= _FEWEST_ORDERS else g for g in groups)
    return [rule for group in merged for rule in group]


def _factor_out(name: str, combinations: Sequence[Expr]) -> Expr:
    """With each condition on this column said once."""
    excluded: dict[Expr, list[Expr]] = defaultdict(list)
    for combination in combinations:
        own = next(test for test in combination.args if name in test.columns())
        excluded[own].append(joined("and", [test for test in combination.args if test != own]))
    return joined("or", [joined("and", [own, joined("or", others)]) for own, others in excluded.items()])


def merge_combinations(rules: Sequence[Rule]) -> list[Rule]:
    """All that two columns exclude is one rule, and so is all that one column decides about several others."""
    by_columns: dict[frozenset[str], list[Expr]] = defaultdict(list)
    for rule in rules:
        by_columns[frozenset(rule.columns())].append(rule.expr)
    merged = []
    while shared := Counter(name for names in by_columns for name in sorted(names)).most_common(1):
        name, partners = shared[0]
        if partners < _FEWEST_PARTNERS:
            break
        groups = [by_columns.pop(names) for names in list(by_columns) if name in names]
        merged.append(_factor_out(name, [combination for group in groups for combination in group]))
    return [Rule(expr=expr) for expr in (*merged, *(joined("or", group) for group in by_columns.values()))]
