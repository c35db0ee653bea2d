"""Notes that count rows or cells, and so can be added up over the blocks of a file."""

from collections.abc import Iterable

from cohortsynth.core.errors import format_count


class Counted(str):
    """'<before><number> <noun>s<place><after>'. The place says where the first of them is."""

    parts: tuple[str, int, str, str, str]

    def __new__(cls, before: str, number: int, noun: str, after: str, place: str = "") -> "Counted":
        note = super().__new__(cls, f"{before}{format_count(number, noun)}{place}{after}")
        note.parts = before, number, noun, after, place
        return note

    def __getnewargs__(self) -> tuple[str, int, str, str, str]:  # type: ignore[override]
        return self.parts


def merge_notes(notes: Iterable[str]) -> list[str]:
    """Each note once, in order, with the counts of its repeats added."""
    merged: dict[object, str] = {}
    for note in notes:
        if isinstance(note, Counted):
            before, number, noun, after, place = note.parts
            if isinstance(earlier := merged.get(key := (before, noun, after)), Counted):
                number, place = number + earlier.parts[1], earlier.parts[4]
            merged[key] = Counted(before, number, noun, after, place)
        else:
            merged[note] = note
    return list(merged.values())
