"""Checking a rule against a table: its columns exist, its types agree, and its levels get the table's spelling."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Literal, NamedTuple

import polars as pl

from cohortsynth.core.errors import InputError, require_column
from cohortsynth.data.column import day_number, number_text
from cohortsynth.data.rules.expression import COMPARISONS, Expr, call, column, joined, levels, number, quoted
from cohortsynth.data.table import Table

Kind = Literal["number", "date", "text", "truth", "null"]
_WORDS = {"number": "a number", "date": "a date", "text": "text", "truth": "a condition", "null": "NULL"}
_CONSTANTS = ("text", "number", "null")


class Typed(NamedTuple):
    expr: Expr
    kind: Kind


def level_of(table: Table, name: str, level: str) -> Expr:
    """A level as a constant, spelled by its label where that cannot be mistaken."""
    column_format = table.format_of(name)
    labels = [label.casefold() for label in column_format.value_labels.values()]
    label = column_format.value_labels.get(level)
    if label and labels.count(label.casefold()) == 1 and any(map(str.isalpha, label)) and column_format.holds != "text":
        return Expr(op="text", text=level, shown=quoted(label))
    return Expr(
        op="text",
        text=level,
        shown=level if column_format.holds == "number" and level not in column_format.marks else "",
    )


class Binder:
    """`absent` collects the columns and levels that were named, but that the table does not have.
    `seen` gives the levels of a table that has no rows."""

    def __init__(self, table: Table, seen: Mapping[str, Collection[str]] | None = None) -> None:
        self._table = table
        self._seen = dict(seen or {})
        self.absent: list[tuple[str, str]] = []

    def condition(self, expr: Expr) -> Expr:
        return self._as("truth", expr)

    def formula(self, target: str, expr: Expr) -> Expr:
        """One that picks among levels gives text, and any other the kind of value that the column holds."""
        results = [*expr.args[1::2], *expr.args[len(expr.args) // 2 * 2 :]] if expr.op == "case" else [expr]
        if self._table.type_of(target) != "category" or any(result.op not in _CONSTANTS for result in results):
            return self._as(self._table.format_of(target).holds, expr)
        if expr.op != "case":
            return self._level(target, expr)
        last = len(expr.args) - 1
        args = (
            self._level(target, a) if index % 2 or index == last else self.condition(a)
            for index, a in enumerate(expr.args)
        )
        return call("case", *args)

    def name(self, written: str) -> str:
        alike = [name for name in self._table.columns if name.casefold() == written.casefold()]
        name = alike[0] if len(alike) == 1 else written
        try:
            require_column(name, self._table.columns, "it")
        except InputError as error:
            raise InputError("bad_rule", f"{error.template} Text goes in single quotes.") from None
        if name not in self._table.modelled():
            raise InputError(
                "bad_rule", f"{name!r} is kept out of the model. Take it out, or set its type in the spec."
            )
        return name

    def _level(self, name: str, constant: Expr) -> Expr:
        if constant.op == "null":
            return constant
        if name not in self._seen:
            self._seen[name] = self._table.control.count_levels(self._table.columns[name].levels())
        seen = self._seen[name]
        labels = self._table.format_of(name).value_labels
        text = constant.text if constant.op == "text" else number_text(pl.Series([constant.number]))[0]
        if text not in seen:
            truths = {"true": "1", "false": "0", "1": "true", "0": "false"}
            options = [code for code, label in labels.items() if label.casefold() == text.casefold()]
            options += [x for key in (text.casefold(), truths.get(text)) for x in seen if x.casefold() == key]
            if not options:
                self.absent.append((name, text))
                return Expr(op="text", text=text)
            text = options[0]
        return level_of(self._table, name, text)

    def _as(self, kind: Kind, expr: Expr) -> Expr:
        if kind == "date" and expr.op == "text":
            try:
                return Expr(op="date", number=day_number(date.fromisoformat(expr.text)))
            except ValueError:
                raise InputError("bad_rule", f"{expr} is not a date. Write it as '2015-12-31'.") from None
        typed = self._typed(expr)
        if typed.kind != kind and (typed.kind != "null" or kind == "truth"):
            remedy = "Correct it."
            if {kind, typed.kind} == {"date", "number"}:
                remedy = "Write a date as '2015-12-31', in quotes, or use YEAR()."
            raise InputError("bad_rule", f"{expr} is {_WORDS[typed.kind]}, where {_WORDS[kind]} is needed. {remedy}")
        return typed.expr

    def _alike(self, parts: Sequence[Expr]) -> tuple[list[Expr], Kind]:
        """Values of one kind, which constants take from the others."""
        kinds = [self._typed(part) for part in parts]
        order = sorted(kinds, key=lambda typed: (typed.kind == "null", typed.expr.op in _CONSTANTS))
        kind = order[0].kind
        return [t.expr if t.kind == kind else self._as(kind, p) for p, t in zip(parts, kinds, strict=True)], kind

    def _equality(self, op: str, subject: Expr, others: Sequence[Expr]) -> Expr | None:
        """A column against constants that are its levels, or marks such as '<0.5'."""
        if subject.op != "column" or any(other.op not in _CONSTANTS for other in others):
            return None
        name = self.name(subject.text)
        column_format = self._table.format_of(name)
        written = [str(other) if other.op == "number" else other.text for other in others]
        marks = {*written} <= {*column_format.marks, *column_format.value_labels.values()}
        if self._table.type_of(name) != "category" and not marks:
            return None
        return call(op, levels(name), *(self._level(name, other) for other in others))

    def _comparison(self, op: str, args: Sequence[Expr]) -> Expr:
        if any(arg.op == "null" for arg in args):
            raise InputError("bad_rule", "nothing can be compared with NULL. Write IS NULL or IS NOT NULL.")
        if op in ("=", "<>", "in"):
            found = self._equality(op, args[0], args[1:]) or (op != "in" and self._equality(op, args[1], args[:1]))
            if found:
                return found
        parts, kind = self._alike(args)
        if kind in ("text", "truth") and op not in ("=", "<>", "in"):
            raise InputError(
                "bad_rule", f"{args[0]} is {_WORDS[kind]}, which has no order. List the levels with IN (...)."
            )
        if op == "in" and any(part.op not in ("text", "number", "date") for part in parts[1:]):
            if len(list(parts[0].nodes())) * len(parts) > 10_000:
                raise InputError("bad_rule", "a list after IN is too long. Shorten it, or list only constants.")
            return joined("or", [call("=", parts[0], part) for part in parts[1:]])
        return call(op, *parts)

    def _sum(self, op: str, args: Sequence[Expr]) -> Typed:
        """A date and a number of days make a date, and two dates differ by a number of days."""
        left, right = (Typed(self._as("date", a), "date") if a.op == "text" else self._typed(a) for a in args)
        dates = (left.kind == "date") + (right.kind == "date") * (1 if op == "+" else -1)
        if dates not in (0, 1) or not {left.kind, right.kind} <= {"number", "date"}:
            raise InputError("bad_rule", f"{call(op, *args)} is neither a number nor a date. Correct it.")
        return Typed(call(op, left.expr, right.expr), "date" if dates else "number")

    def _typed(self, expr: Expr) -> Typed:
        op = expr.op
        args = expr.args
        match op:
            case "column":
                name = self.name(expr.text)
                holds = self._table.format_of(name).holds
                return Typed(levels(name) if holds == "text" else column(name), holds)
            case "text" | "null":
                return Typed(expr, "text" if op == "text" else "null")
            case "number":
                return Typed(number(expr.number), "number")
            case "and" | "or" | "not":
                return Typed(call(op, *map(self.condition, args)), "truth")
            case "missing" | "like":
                subject = levels(self.name(args[0].text)) if args[0].op == "column" else None
                if op == "missing":
                    return Typed(call(op, subject or self._typed(args[0]).expr), "truth")
                if args[1].op != "text" or len(args[1].text) > 200:
                    raise InputError("bad_rule", "LIKE takes a short pattern in quotes, such as 'C61%'. Correct it.")
                return Typed(call(op, subject or self._as("text", args[0]), args[1]), "truth")
            case "+" | "-":
                return self._sum(op, args)
            case "partly_missing":
                return Typed(call(op, *(self._typed(call("missing", arg)).expr.args[0] for arg in args)), "truth")
            case "year" | "month" | "weekday" | "years_between":
                return Typed(call(op, *(self._as("date", arg) for arg in args)), "number")
            case "case":
                places = [index for index in range(len(args)) if index % 2 or index == len(args) - 1]
                results, kind = self._alike([args[index] for index in places])
                known = dict(zip(places, results, strict=True))
                return Typed(call(op, *(known.get(index) or self.condition(a) for index, a in enumerate(args))), kind)
            case "coalesce" | "least" | "greatest":
                parts, kind = self._alike(args)
                if op == "coalesce" or kind in ("number", "date"):
                    return Typed(call(op, *parts), kind)
        if op in (*COMPARISONS, "in"):
            return Typed(self._comparison(op, args), "truth")
        return Typed(call(op, *(self._as("number", arg) for arg in args)), "number")
