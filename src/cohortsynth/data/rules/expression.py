"""The rule language as a tree, and its spelling. The operators listed here are all that a rule can do."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from pydantic import model_validator

from cohortsynth.core.record import Record, expect
from cohortsynth.data.column import day_of

MANY = 100_000
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
# The fewest and the most arguments.
FUNCTIONS = {
    **dict.fromkeys(("abs", "ceil", "exp", "floor", "ln", "sqrt", "year", "month", "weekday"), (1, 1)),
    **dict.fromkeys(("power", "years_between"), (2, 2)),
    **dict.fromkeys(("coalesce", "greatest", "least"), (1, MANY)),
    "round": (1, 2),
    "partly_missing": (2, MANY),
}
_ARGUMENTS = {
    **dict.fromkeys(("column", "levels", "text", "number", "date", "null"), (0, 0)),
    **dict.fromkeys(("not", "missing", "negative"), (1, 1)),
    **dict.fromkeys((*COMPARISONS, "+", "-", "*", "/", "like"), (2, 2)),
    **dict.fromkeys(("and", "or", "in", "case"), (2, MANY)),
    **FUNCTIONS,
}
KEYWORDS = frozenset(
    ("and", "between", "case", "else", "end", "false", "in", "is", "like", "not", "null", "or", "then", "true", "when")
)
_BINDING = {"or": 1, "and": 2, "not": 3, **dict.fromkeys((*COMPARISONS, "in", "like", "missing"), 4)}
_BINDING |= {"+": 5, "-": 5, "*": 6, "/": 6, "negative": 7}


class Expr(Record):
    """`column` is a column's numbers, dates being days from 1970, and `levels` is its cells as text.

    The arguments of `case` are conditions and results in turn, and then perhaps the default. `shown` spells a
    level that has a label or is a number.
    """

    op: str
    args: tuple["Expr", ...] = ()
    text: str = ""
    number: float = 0.0
    shown: str = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        fewest, most = _ARGUMENTS.get(self.op, (1, 0))
        expect(fewest <= len(self.args) <= most, "an operator and its arguments")
        return self

    def nodes(self) -> Iterator["Expr"]:
        yield self
        for arg in self.args:
            yield from arg.nodes()

    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.text for node in self.nodes() if node.op in ("column", "levels")))

    def rewritten(self, change: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """With each outermost part replaced for which `change` returns something."""
        changed = change(self)
        return changed or self._replace(args=tuple(arg.rewritten(change) for arg in self.args))

    def __str__(self) -> str:
        return _spelled(self)


NULL = Expr.model_construct(op="null")


def call(op: str, *args: Expr | float) -> Expr:
    return Expr(op=op, args=tuple(arg if isinstance(arg, Expr) else number(arg) for arg in args))


def number(value: float) -> Expr:
    return Expr(op="number", number=value)


def column(name: str) -> Expr:
    return Expr(op="column", text=name)


def levels(name: str) -> Expr:
    return Expr(op="levels", text=name)


def joined(op: str, parts: Sequence[Expr]) -> Expr:
    """The parts under one AND or one OR."""
    flat = [arg for part in parts for arg in (part.args if part.op == op else (part,))]
    return call(op, *flat) if len(flat) > 1 else flat[0]


def clauses(condition: Expr) -> list[Expr]:
    """The separate things that a rule forbids, each about as few columns as it can be."""
    if condition.op == "partly_missing":
        first, *others = (call("missing", arg) for arg in condition.args)
        return [call("and", a, call("not", b)) for other in others for a, b in ((first, other), (other, first))]
    if condition.op == "or":
        return [clause for part in condition.args for clause in clauses(part)]
    choices = [part for part in condition.args if part.op == "or" and len(part.columns()) > 1]
    if condition.op != "and" or len(choices) != 1:
        return [condition]
    return [joined("and", [choice if p == choices[0] else p for p in condition.args]) for choice in choices[0].args]


def spelled_name(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in KEYWORDS
    return name if plain else '"' + name.replace('"', '""') + '"'


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _inside(expr: Expr, binding: int) -> str:
    precedence = 7 if expr.op == "number" and expr.number < 0 else _BINDING.get(expr.op, 9)
    return f"({expr})" if precedence < binding else str(expr)


def _test(expr: Expr, negation: str) -> str:
    subject = _inside(expr.args[0], 5)
    rest = ", ".join(map(str, expr.args[1:]))
    if expr.op == "missing":
        return f"{subject} IS {negation}NULL"
    return f"{subject} {negation}IN ({rest})" if expr.op == "in" else f"{subject} {negation}LIKE {rest}"


def _spelled(expr: Expr) -> str:
    op = expr.op
    args = expr.args
    match op:
        case "column" | "levels":
            return spelled_name(expr.text)
        case "text":
            return expr.shown or quoted(expr.text)
        case "number":
            return repr(expr.number + 0.0).removesuffix(".0")
        case "date":
            return quoted(day_of(expr.number).isoformat())
        case "null":
            return "NULL"
        case "missing" | "in" | "like":
            return _test(expr, "")
        case "not":
            return _test(args[0], "NOT ") if args[0].op in ("missing", "in", "like") else f"NOT {_inside(args[0], 5)}"
        case "negative":
            return f"-{_inside(args[0], 8)}"
        case "case":
            branches = [f"WHEN {when} THEN {then}" for when, then in zip(args[::2], args[1::2], strict=False)]
            return " ".join(["CASE", *branches, *[f"ELSE {args[-1]}"] * (len(args) % 2), "END"])
    if op in FUNCTIONS:
        return f"{op.upper()}({', '.join(map(str, args))})"
    binding = _BINDING[op]
    parts = [_inside(args[0], binding + (op in COMPARISONS)), *(_inside(arg, binding + 1) for arg in args[1:])]
    return f" {op.upper()} ".join(parts)
