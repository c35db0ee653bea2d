"""All the patients of one table, to be searched. A search that missed rows would miss copies, so it sees every one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.core.executor import Executor, Progress, local_executor, no_progress
from cohortsynth.data.dataset import Dataset, RowBlocks
from cohortsynth.data.table import Table
from cohortsynth.evaluate.patients import Patients, Schema
from cohortsynth.stats.hashing import mix_hashes
from cohortsynth.stats.neighbours import Index

Distance = Literal["euclidean", "manhattan", "cosine"]
_Key = TypeVar("_Key")
_Result = TypeVar("_Result")


class Group(NamedTuple):
    """Some of the patients. Each patient has a random rank from 0 to 1, and so a range of ranks is a random share."""

    patients: Patients
    rows: Ints
    ranks: Floats

    def ranked(self, low: float, high: float) -> "Group":
        keep = (self.ranks >= low) & (self.ranks < high)
        return self if keep.all() else Group(self.patients.take(keep), self.rows[keep], self.ranks[keep])


@dataclass(frozen=True)
class Question:
    """Who are the k nearest to each target, among this range of ranks, by these columns (or all)?"""

    targets: Patients = field(repr=False)
    k: int = 1
    ranks: tuple[float, float] = (0, 1)
    columns: tuple[int, ...] | None = None
    metric: Distance = "euclidean"
    reveals: int | None = None  # the column whose values are wanted

    @property
    def identity(self) -> object:
        return id(self.targets), self.k, self.ranks, self.columns, self.metric, self.reveals


class Answer(NamedTuple):
    """Targets x neighbours, nearest first."""

    distances: Floats
    rows: Ints
    values: Floats

    def merged(self, other: "Answer", k: int) -> "Answer":
        distances, rows, values = (np.hstack(pair) for pair in zip(self, other, strict=True))
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return Answer(*(np.take_along_axis(part, order, 1) for part in (distances, rows, values)))


def _points(schema: Schema, patients: Patients, question: Question, centre: Floats | None) -> Floats:
    points = schema.points(patients, question.columns)
    if question.metric == "cosine" and centre is not None:
        points -= centre
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        points /= np.where(lengths > 0, lengths, 1)
    return points


def _answers(
    schema: Schema, questions: list[Question], centre: Floats | None, executor: Executor, group: Group
) -> list[Answer]:
    """Questions about the same points share an index."""
    alike: dict[object, list[int]] = {}
    for position, question in enumerate(questions):
        alike.setdefault((question.ranks, question.columns, question.metric == "cosine"), []).append(position)
    answers = {}
    for some in alike.values():
        first = questions[some[0]]
        among = group.ranked(*first.ranks)
        columns = len(first.columns or schema.names)
        index = Index(_points(schema, among.patients, first, centre), columns) if len(among.rows) else None
        for position in some:
            question = questions[position]
            distances = np.zeros((len(question.targets), 0))
            found = np.zeros((len(question.targets), 0), np.int64)
            if index:
                queries = _points(schema, question.targets, question, centre)
                distances, found = index.nearest(queries, question.k, question.metric == "manhattan", executor)
            values = (
                np.zeros(found.shape) if question.reveals is None else among.patients.column(question.reveals)[found]
            )
            answers[position] = Answer(distances, among.rows[found], values)
    return [answers[index] for index in range(len(questions))]


def _hashed_ranks(rows: Ints, salt: int) -> Floats:
    return np.asarray(mix_hashes(np.full(len(rows), salt, dtype=np.uint64), rows) >> np.uint64(11)) / 2.0**53


def _on_block(function: Callable[[Group], _Result], schema: Schema, salt: int, table: Table) -> _Result:
    return function(Group(schema.code(table), table.rows, _hashed_ranks(table.rows, salt)))


@dataclass(frozen=True)
class NeighbourSearch:
    """`sample` is everyone, unless there are `parts`."""

    schema: Schema
    sample: Group
    blocks: RowBlocks | None
    salt: int
    executor: Executor
    progress: Progress = no_progress

    @classmethod
    def of(
        cls,
        schema: Schema,
        patients: Patients,
        whole: Dataset,
        rng: np.random.Generator,
        executor: Executor,
        progress: Progress = no_progress,
    ) -> "NeighbourSearch":
        """`patients` are the sampled table, coded."""
        salt = int(rng.integers(2**63))
        rows = whole.table.rows
        ranks = _hashed_ranks(rows, salt) if whole.is_sample else (rng.permutation(len(rows)) + 0.5) / len(rows)
        return cls(
            schema, Group(patients, rows, ranks), whole.blocks if whole.is_sample else None, salt, executor, progress
        )

    def __len__(self) -> int:
        return self.blocks.rows if self.blocks else len(self.sample.rows)

    def map(self, function: Callable[[Group], _Result]) -> Iterable[_Result]:
        if self.blocks is None:
            return [function(self.sample)]
        on_block = partial(_on_block, function, self.schema, self.salt)
        return self.blocks.map(on_block, self.executor, self.progress, "Searching every row")

    def answer(self, questions: Mapping[_Key, Question], centre: Floats | None = None) -> dict[_Key, Answer]:
        """All in one pass. Cosine distances are between directions from `centre`."""
        distinct = {question.identity: question for question in questions.values()}
        asked = list(distinct.values())

        def merged(ours: list[Answer], theirs: list[Answer]) -> list[Answer]:
            return [a.merged(b, question.k) for a, b, question in zip(ours, theirs, asked, strict=True)]

        blocks = self.map(partial(_answers, self.schema, asked, centre, local_executor(self.executor)))
        answers = dict(zip(distinct, reduce(merged, blocks), strict=True))
        return {key: answers[question.identity] for key, question in questions.items()}
