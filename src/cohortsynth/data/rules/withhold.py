"""Taking out of a rule the levels that too few patients have, or none: the two may not be told apart.

Such levels are never generated, so the rule still says the same of every synthetic patient.
"""

from collections.abc import Callable, Collection, Iterator

import polars as pl

from cohortsynth.data.column import Column
from cohortsynth.data.rules.bind import level_of
from cohortsynth.data.rules.expression import COMPARISONS, NULL, Expr, call, column, levels
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells, numbers_of
from cohortsynth.data.table import Table

WITHHELD = "(withheld)"
_TESTS = (*COMPARISONS, "in", "like", "missing")
_CHOICES = ("case", "coalesce", "least", "greatest")
_CONSTANTS = ("text", "number", "date")
_PROBE = "probe"


def _text(text: str) -> Expr:
    return Expr(op="text", text=text)


def _is_result(choice: Expr, index: int) -> bool:
    return choice.op != "case" or index % 2 == 1 or index == len(choice.args) - 1


def _results(expr: Expr) -> Iterator[Expr]:
    """The parts whose value an expression can take."""
    if expr.op not in _CHOICES:
        yield expr
        return
    for index, arg in enumerate(expr.args):
        if _is_result(expr, index):
            yield from _results(arg)


def _with_results(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if expr.op not in _CHOICES:
        return change(expr)
    args = (_with_results(arg, change) if _is_result(expr, index) else arg for index, arg in enumerate(expr.args))
    return expr._replace(args=tuple(args))


def _variables(expr: Expr) -> Iterator[Expr]:
    """The outermost parts that are neither constants nor arithmetic."""
    for arg in expr.args:
        if arg.op in ("column", "levels", *_CHOICES, *_TESTS):
            yield arg
        else:
            yield from _variables(arg)


def _passing(test: Expr, subject: Expr, values: Collection[Expr]) -> list[Expr]:
    """Those of the constants that pass the test in the subject's place."""
    if not values:
        return []
    if test.op == "like":
        probe = levels(_PROBE)
        cells = pl.Series([value.text for value in values])
    else:
        probe = column(_PROBE)
        cells = pl.Series([value.number for value in values])
    passed = Cells({_PROBE: Column(cells)}).truth(test.rewritten(lambda part: probe if part == subject else None))
    return [value for value, passes in zip(values, passed, strict=True) if passes]


class Withholder:
    """`computed` are the columns that a formula gives as numbers, which can take any value."""

    def __init__(self, table: Table, least: int, computed: Collection[str]) -> None:
        self._table = table
        self._least = least
        self._computed = computed
        self._counts: dict[Expr, dict[Expr, int]] = {}

    def __call__(self, rule: Rule) -> Rule:
        expr = rule.expr.rewritten(self._test)
        if rule.target and self._table.type_of(rule.target) == "category":
            common = self._common(column(rule.target) if rule.lattice else levels(rule.target))
            expr = _with_results(expr, lambda result: NULL if self._is_outside(result, common) else result)
        return rule._replace(expr=expr)

    def _patients(self, source: Expr) -> dict[Expr, int]:
        """For each level of a column, as the kind of constant that the rule compares it with."""
        if source not in self._counts:
            counts = self._table.control.count_levels(self._table.columns[source.text].levels())
            if source.op == "levels":
                self._counts[source] = {_text(level): count for level, count in counts.items()}
            else:
                kind = self._table.format_of(source.text).holds
                numbers = numbers_of(Column(pl.Series(list(counts), dtype=pl.String)))
                pairs = zip(pl.Series(numbers, nan_to_null=True), counts.values(), strict=True)
                self._counts[source] = {Expr(op=kind, number=x): count for x, count in pairs if x is not None}
        return self._counts[source]

    def _common(self, source: Expr) -> set[Expr]:
        return {level for level, count in self._patients(source).items() if count >= self._least}

    @staticmethod
    def _is_outside(part: Expr, common: Collection[Expr]) -> bool:
        return part.op in _CONSTANTS and part._replace(shown="") not in common

    def _has_levels(self, part: Expr) -> bool:
        if part.op not in ("column", "levels"):
            return False
        return self._table.type_of(part.text) == "category" and part.text not in self._computed

    def _test(self, test: Expr) -> Expr | None:
        if test.op not in _TESTS:
            return None
        test = test._replace(args=tuple(arg.rewritten(self._test) for arg in test.args))
        if test.op == "like":
            return self._renamed(self._listed(test, test.args[0]))
        variables = list(dict.fromkeys(_variables(test)))
        of_text = any(result.op in ("levels", "text") for arg in test.args for result in _results(arg))
        if len(variables) == 1 and test.op != "missing" and not of_text:
            return self._listed(test, variables[0])
        return self._renamed(test)

    def _listed(self, test: Expr, subject: Expr) -> Expr:
        """A pattern or a range that could point to a rare level, as the list of the common levels that pass it."""
        results = [result for result in _results(subject) if result != NULL]
        sources = [result for result in results if result.op not in _CONSTANTS]
        if not all(map(self._has_levels, sources)):
            return test
        common = {level for source in sources for level in self._common(source)}
        common |= {result for result in results if result.op in _CONSTANTS}
        rare = {level for source in sources for level in self._patients(source)} - common
        passing = _passing(test, subject, sorted(common, key=lambda level: (level.number, level.text)))
        if test.op != "like":
            # Two bounds can close in on a level that passes neither, so any rare level counts.
            if not rare:
                return test
            if passing:
                return call("in", subject, *passing)
            nothing = call("=", levels(subject.text), _text(WITHHELD))
            return nothing if subject.op == "column" else call("<>", subject, subject)
        hidden = not passing or bool(_passing(test, subject, rare))
        if subject.op == "levels":
            if not hidden:
                return test
            passing = [level_of(self._table, subject.text, level.text) for level in passing]
        if hidden:
            passing.append(_text(WITHHELD))
        return call("in" if len(passing) > 1 else "=", subject, *passing)

    def _renamed(self, test: Expr) -> Expr:
        """With other names for the texts that are no common level of the columns tested."""
        if test.op == "like":
            return test
        results = [result for arg in test.args for result in _results(arg)]
        common = {level for result in results if result.op == "levels" for level in self._common(result)}
        hidden = [result for result in dict.fromkeys(results) if result.op == "text"]
        hidden = [text for text in hidden if self._is_outside(text, common)]
        if test.args[0].op == "levels" and all(arg.op == "text" for arg in test.args[1:]):
            kept = (_text(WITHHELD) if arg in hidden else arg for arg in test.args)
            return test._replace(args=tuple(dict.fromkeys(kept)))
        # Texts that a choice gives may meet each other, so each keeps a name of its own.
        names = {text: _text(f"(withheld {index})" if index > 1 else WITHHELD) for index, text in enumerate(hidden, 1)}
        return test._replace(args=tuple(_with_results(arg, lambda part: names.get(part, part)) for arg in test.args))
