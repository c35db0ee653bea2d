"""One rule, checked against a table: something that is forbidden, or a column that follows from others."""

from cohortsynth.core.record import Record
from cohortsynth.core.wording import only_if
from cohortsynth.data.rules.expression import Expr, call, clauses, column, levels, spelled_name
from cohortsynth.stats.lattice import Lattice


class Rule(Record):
    """With a `target`, `expr` is its formula. That gives levels or, where there is a `lattice`, numbers, which a
    value may miss by its rounding and by `within`."""

    expr: Expr
    target: str | None = None
    lattice: Lattice | None = None
    within: float = 0.0

    @property
    def breach(self) -> Expr:
        """True of a patient who breaks the rule."""
        if self.target is None:
            return self.expr
        if self.lattice is None:
            return call("<>", levels(self.target), self.expr)
        target = column(self.target)
        leeway = call("+", max(self.within, 0.5001 * self.lattice.spacing), call("*", 1e-6, call("abs", target)))
        return call(">", call("abs", call("-", target, self.expr)), leeway)

    def split(self) -> list["Rule"]:
        """Into rules that each forbid one thing."""
        return [self] if self.target else [Rule(expr=clause) for clause in clauses(self.expr)]

    def columns(self) -> list[str]:
        return self.breach.columns()

    def __str__(self) -> str:
        if self.target is None:
            return f"never {self.expr}"
        return f"{spelled_name(self.target)} = {self.expr}" + only_if(self.within, f", within {self.within:g}")


def orderings(rule: Rule) -> list[tuple[Expr, Expr, bool]]:
    """What a rule says about order: a lower and a higher value, and whether they must differ."""
    found = []
    for part in () if rule.target else clauses(rule.expr):
        tests = (part.args[0].args if part.args[0].op == "and" else part.args) if part.op == "not" else (part,)
        for test in tests:
            if test.op in ("<", "<=", ">", ">=") and all(side.columns() for side in test.args):
                low, high = test.args if (test.op[0] == ">") != (part.op == "not") else reversed(test.args)
                found.append((low, high, (len(test.op) == 2) != (part.op == "not")))
    return found


def in_order(rules: list[Rule]) -> list[Rule] | None:
    """The formulas, each after those of the columns that it uses. None if they go round in a circle."""
    waiting = {rule.target: rule for rule in rules if rule.target}
    done = []
    while waiting:
        ready = [name for name, rule in waiting.items() if not waiting.keys() & rule.expr.columns()]
        if not ready:
            return None
        done += [waiting.pop(name) for name in ready]
    return done
