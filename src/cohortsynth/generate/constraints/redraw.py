"""Drawing again until enough patients break no rule and meet the condition, with a bound on the effort."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Bools
from cohortsynth.core.errors import InputError
from cohortsynth.core.notes import Note
from cohortsynth.core.wording import format_count, only_if, option
from cohortsynth.data.column import Column
from cohortsynth.data.rules.expression import Expr
from cohortsynth.data.rules.resolve import shortened
from cohortsynth.data.rules.rule import Rule
from cohortsynth.data.rules.values import Cells
from cohortsynth.generate.constraints.balance import Balance

_SMALLEST_BATCH = 512
_LARGEST_BATCH = 16_384
_PATIENCE = 200_000  # draws, before the rate so far is believed
_MOST_DRAWS = 10_000_000  # for one block

Batch = Callable[[int, int], tuple[dict[str, Column], np.random.Generator]]
"""From the number of an attempt and a size: patients, and a stream for choosing among them."""


class Drawn(NamedTuple):
    columns: dict[str, Column]  # all but the identifiers
    counts: Counter[str]  # of what the notes report; they add up over blocks


def find_breaches(rules: Sequence[Rule], columns: Mapping[str, Column]) -> Bools:
    """Rules x patients."""
    cells = Cells(columns)
    rows = len(next(iter(columns.values())).values)
    return np.array([cells.truth(rule.breach) for rule in rules], dtype=bool).reshape(len(rules), rows)


def obeys_all(broken: Bools) -> Bools:
    return np.asarray(~broken.any(axis=0))


def unmeetable_rule_error(rule: Rule) -> InputError:
    return InputError(
        "unmeetable",
        f'The rule "{shortened(str(rule))}" cannot be met: with it, hardly any patient that the model draws breaks '
        "no rule. Correct it, or take it out of the spec.",
    )


def _too_rare(counts: Counter[str], rules: Sequence[Rule]) -> InputError:
    if counts["broke"] > 0.99 * counts["drawn"]:
        return unmeetable_rule_error(rules[max(range(len(rules)), key=lambda index: counts[f"rule {index}"])])
    if not counts["kept"]:
        return InputError(
            "unmeetable",
            f"None of {counts['drawn']:,} synthetic patients met the condition, so it is impossible or too rare. "
            f"Check {option('given')} against the rules and the range of the data, or widen it.",
        )
    most = float(f"{0.5 * _MOST_DRAWS * counts['kept'] / counts['drawn']:.1g}")
    return InputError(
        "unmeetable",
        f"The condition is too rare: {counts['kept']:,} of {counts['drawn']:,} synthetic patients met it. Widen "
        f"{option('given')}, or ask for at most {most:,.0f} {option('rows')}.",
    )


def draw_obeying(batch: Batch, size: int, rules: Sequence[Rule], balance: Balance | None, given: Expr | None) -> Drawn:
    """Patients are taken in the order drawn, so those kept have the model's distribution given all that is asked."""
    counts = Counter[str]()
    parts: list[dict[str, Column]] = []
    while (wanted := size - counts["kept"]) > 0:
        needed = wanted * (counts["drawn"] + 1) / (counts["kept"] + 1)
        if counts["drawn"] >= _PATIENCE and (not counts["kept"] or counts["drawn"] + needed > _MOST_DRAWS):
            raise _too_rare(counts, rules)
        rows = int(np.clip(1.2 * needed, _SMALLEST_BATCH, _LARGEST_BATCH)) if parts else size
        columns, rng = batch(len(parts), rows)
        broken = find_breaches(rules, columns)
        obeys = obeys_all(broken)
        evened = obeys & (rng.random(rows) < balance.chances(columns)) if balance else obeys
        keep = evened & Cells(columns).truth(given) if given else evened
        used = min(int(np.searchsorted(np.cumsum(keep), wanted)) + 1, rows)
        tallies = {"drawn": keep | ~keep, "kept": keep, "broke": ~obeys, "evened": obeys & ~evened}
        tallies |= {f"rule {index}": breaches for index, breaches in enumerate(broken)}
        counts.update({key: int(tally[:used].sum()) for key, tally in tallies.items()})
        keep = keep & (np.arange(rows) < used)
        parts.append(columns if keep.all() else {name: column.filter(keep) for name, column in columns.items()})
    return Drawn({name: Column.joined([part[name] for part in parts]) for name in parts[0]}, +counts)


def redraw_notes(counts: Counter[str], rules: Sequence[Rule], given: bool) -> list[Note]:
    notes = []
    if counts["broke"] or counts["evened"]:
        message = f"Of {format_count(counts['drawn'], 'patient')} drawn, {counts['broke']:,} broke a rule and were "
        message += "drawn again"
        message += f", as were {counts['evened']:,} more to keep the margins." if counts["evened"] else "."
        worst = rules[max(range(len(rules)), key=lambda index: counts[f"rule {index}"])]
        message += only_if(counts["broke"], f' Broken most: "{shortened(str(worst))}".')
        notes.append(Note("redrawn", message, count=counts["broke"]))
    if given:
        share = counts["kept"] / (counts["drawn"] - counts["broke"] - counts["evened"])
        notes.append(
            Note(
                "condition", f"The condition holds for {100 * share:.3g}% of the model's patients. Only such were kept."
            )
        )
    return notes
