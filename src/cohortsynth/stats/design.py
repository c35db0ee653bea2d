"""The bilinear predictor of every step, and its likelihood as sums over blocks.

    eta[k, i] = offset[k] + baseline[k] . alpha + sum over terms of X[i] . Theta . B[k]

Columns are held as codes, so a column of X is a table looked up by code, or a product of such tables.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple, Self, TypeVar

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, Matrix, Vector
from cohortsynth.core.executor import Executor, slices
from cohortsynth.core.record import Record, expect
from cohortsynth.stats.families import Family, PatternBlock, RowWise

_Key = TypeVar("_Key")
_MOST_DENSE = 16
_MOST_REMEMBERED = 300  # columns
BARRED = -1e4  # added to eta, this makes a probability exactly 0


class Basis(Record):
    """A table with a row for each code. `scale` is its part in the prior SD of a coefficient."""

    name: str
    table: Matrix
    scale: float = 1.0

    @property
    def width(self) -> int:
        return int(self.table.shape[1])


class Factor(Basis):
    """An encoding of an earlier column."""

    column: int


Product = tuple[Factor, ...]


def product_key(factors: Product) -> tuple[tuple[int, str], ...]:
    return tuple([(factor.column, factor.name) for factor in factors])


def product_width(factors: Product) -> int:
    return prod([factor.table.shape[1] for factor in factors])


def _looked_up(factors: Product, codes: Ints) -> Floats:
    x: Floats = factors[0].table.T.take(codes[factors[0].column], axis=1)
    for factor in factors[1:]:
        x = (x[:, None] * factor.table.T.take(codes[factor.column], axis=1)).reshape(-1, codes.shape[1])
    return x


def features(products: Sequence[Product], codes: Ints) -> Floats:
    """X transposed: features x rows."""
    return np.concatenate([np.empty((0, codes.shape[1])), *(_looked_up(factors, codes) for factors in products)])


def block_features(products: Sequence[Product], keys: Sequence[object], block: PatternBlock, rough: bool) -> Floats:
    """Rough ones are in single precision, and so is all that is worked out from them. A search asks for the same
    ones again and again, so the block remembers them by their products' keys."""
    if not rough:
        return features(products, block.patterns)
    known = block.remembered if len(block.patterns) <= _MOST_REMEMBERED else {}
    for factors, key in zip(products, keys, strict=True):
        if key not in known:
            known[key] = _looked_up(factors, block.patterns).astype(np.float32)
    return np.concatenate([np.empty((0, block.patterns.shape[1]), np.float32), *(known[key] for key in keys)])


class Term(Record):
    """A product of factors times a basis over the outcomes. Its coefficients run basis-fastest."""

    factors: Product
    basis: Basis

    @property
    def size(self) -> int:
        return product_width(self.factors) * self.basis.width

    @property
    def key(self) -> tuple[object, ...]:
        return product_key(self.factors), self.basis.name

    @property
    def scale(self) -> float:
        return self.basis.scale * prod(factor.scale for factor in self.factors)


class Predictor(Record):
    """The shape of eta. Without a baseline, each outcome has an intercept of its own.

    `barriers` are terms of indicators that have no coefficients: where one is 1, the outcome is impossible.
    """

    offset: Vector
    baseline: Matrix | None = None
    terms: tuple[Term, ...] = ()
    barriers: tuple[Term, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        tables = [term.basis.table for term in self.terms + self.barriers] + [self.offset]
        expect(self.baseline is None or len(self.baseline) == len(self.offset), "baseline and outcomes")
        expect(len({len(table) for table in tables}) == 1 and len(self.offset), "bases and outcomes")
        expect(all(1 <= len(term.factors) <= 3 and term.size for term in self.terms), "the factors")
        return self

    @property
    def intercepts(self) -> int:
        return len(self.offset) if self.baseline is None else int(self.baseline.shape[1])

    @property
    def size(self) -> int:
        return self.intercepts + sum(term.size for term in self.terms)

    @property
    def columns(self) -> list[int]:
        """The earlier columns that eta depends on."""
        return sorted({factor.column for term in self.terms + self.barriers for factor in term.factors})

    def with_terms(self, terms: Sequence[Term]) -> "Predictor":
        return self._replace(terms=(*self.terms, *terms))


def _ranges(widths: dict[_Key, int]) -> dict[_Key, range]:
    return {
        key: range(end - width, end)
        for (key, width), end in zip(widths.items(), accumulate(widths.values()), strict=True)
    }


class Design:
    """A predictor laid out for arithmetic: each coefficient is one feature times one column of B."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        keys = [product_key(term.factors) for term in predictor.terms]
        products = {key: term.factors for key, term in zip(keys, predictor.terms, strict=True)}
        bases = {term.basis.name: term.basis for term in predictor.terms}
        rows = _ranges({key: product_width(factors) for key, factors in products.items()})
        columns = _ranges({name: basis.width for name, basis in bases.items()})
        pairs = [(rows[key], columns[term.basis.name]) for key, term in zip(keys, predictor.terms, strict=True)]
        self.products = [*products.values(), *(term.factors for term in predictor.barriers)]
        self.keys = [*products, *range(len(predictor.barriers))]
        # The barriers' features come last, and this table says which outcomes each of them rules out.
        barred = (np.tile(t.basis.table.sum(axis=1), (product_width(t.factors), 1)) for t in predictor.barriers)
        self.barred = np.vstack([np.empty((0, len(predictor.offset))), *barred]).T
        self.basis = np.hstack([np.empty((len(predictor.offset), 0)), *(b.table for b in bases.values())])
        self.feature = np.array([f for owned, shapes in pairs for f in owned for _ in shapes], dtype=np.int64)
        self.shape = np.array([b for owned, shapes in pairs for _ in owned for b in shapes], dtype=np.int64)

    def eta(self, coefficients: Floats, x: Floats) -> Floats:
        baseline = self.predictor.baseline
        split = self.predictor.intercepts
        alpha = coefficients[:split] if baseline is None else baseline @ coefficients[:split]
        theta = np.zeros((self.basis.shape[1], len(x)), x.dtype)
        theta[self.shape, self.feature] = coefficients[split:]
        # The intercepts go in as one more column of the basis, which saves a pass over eta.
        slopes = np.vstack([theta @ x, np.ones(x.shape[1], x.dtype)])
        eta = np.asarray(np.column_stack([self.basis, self.predictor.offset + alpha]).astype(x.dtype) @ slopes)
        return eta + BARRED * (self.barred.astype(x.dtype) @ x[-self.barred.shape[1] :]) if self.barred.size else eta

    def at(self, coefficients: Floats, codes: Ints) -> Floats:
        return self.eta(coefficients, features(self.products, codes))

    def score(self, x: Floats, rows: RowWise) -> Floats:
        """The gradient, as if every outcome had its own intercept."""
        slopes = (self.basis.T.astype(x.dtype) @ rows.residual) @ x.T
        return np.concatenate([rows.residual.sum(axis=1), slopes[self.shape, self.feature]], dtype=float)

    @cached_property
    def _owned(self) -> list[Ints]:
        """The coefficients of each column of B."""
        return [np.flatnonzero(self.shape == column) for column in range(self.basis.shape[1])]

    def _pairs(self, every: bool) -> Ints:
        """The pairs of columns of B, or those that meet in some outcome; the one with fewer coefficients first."""
        used = (self.basis != 0).astype(float)
        sizes = np.array([len(owned) for owned in self._owned])
        pairs = np.argwhere(np.triu(used.T @ used + every))
        return np.where((sizes[pairs[:, 0]] > sizes[pairs[:, 1]])[:, None], pairs[:, ::-1], pairs)

    def information(self, x: Floats, rows: RowWise) -> Floats:
        """Minus the Hessian, as if every outcome had its own intercept."""
        shared = rows.shared
        owned = self._owned
        split = len(self.basis)
        basis = self.basis.astype(x.dtype)
        # Coefficients are taken by column of B, so that each pair of columns fills one rectangle.
        order = np.concatenate([np.empty(0, dtype=np.int64), *owned])
        spans = [slice(start, stop) for start, stop in pairwise(accumulate(map(len, owned), initial=0))]
        each = x.take(self.feature[order], axis=0)
        total = np.zeros((split + len(order),) * 2, x.dtype)
        slopes = total[split:, split:]
        total[:split, :split] = np.diag(rows.mean.sum(axis=1))
        total[:split, split:] = (rows.mean @ x.T)[:, self.feature[order]] * basis[:, self.shape[order]]
        # A softmax subtracts a product of means. With few columns in B, that is done in each pair's weights.
        centres = None if shared is None else basis.T @ shared
        pairs = self._pairs(in_weights := centres is not None and len(owned) <= _MOST_DENSE)
        for some in slices(len(pairs), 64):
            weights = (basis[:, pairs[some, 0]] * basis[:, pairs[some, 1]]).T @ rows.mean
            if centres is not None and in_weights:
                weights -= centres[pairs[some, 0]] * centres[pairs[some, 1]]
            for (a, b), weight in zip(pairs[some], weights, strict=True):
                if a == b:  # a product with its own transpose takes half the time
                    weighted = each[spans[a]] * np.sqrt(np.maximum(weight, 0))
                    slopes[spans[a], spans[a]] = weighted @ weighted.T
                else:
                    part = (each[spans[a]] * weight) @ each[spans[b]].T
                    slopes[spans[a], spans[b]] = part
                    slopes[spans[b], spans[a]] = part.T
        if x.dtype != np.float64:  # enough that rounding cannot make the curvature of aliased terms negative
            total[np.diag_indices_from(total)] *= 1 + 3e-6
        if shared is not None and centres is not None:
            for span, centre in zip(spans, centres, strict=True):
                each[span] *= centre
            total[:split, :split] -= shared @ shared.T
            total[:split, split:] -= shared @ each.T
            if not in_weights:
                slopes -= each @ each.T
        total[split:, :split] = total[:split, split:].T
        back = np.concatenate([np.arange(split), split + np.argsort(order)])
        return total.take(back, axis=0).take(back, axis=1).astype(float, copy=False)


class Derivatives(NamedTuple):
    loglik: float
    gradient: Floats
    information: Floats

    def plus(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(self[0] + other[0], self[1] + other[1], self[2] + other[2])


def block_sums(
    family: Family, design: Design, coefficients: Floats, curved: bool, block: PatternBlock, x: Floats
) -> Derivatives:
    """As if every outcome had its own intercept. Unless `curved`, the information is left empty."""
    rows = family.evaluate(design.eta(coefficients, x), block)
    information = design.information(x, rows) if curved else np.zeros((0, 0))
    return Derivatives(rows.loglik, design.score(x, rows), information)


def _on_block(
    family: Family, design: Design, coefficients: Floats, curved: bool, rough: bool, block: PatternBlock
) -> Derivatives:
    x = block_features(design.products, design.keys, block, rough)
    return block_sums(family, design, coefficients, curved, block, x)


def sum_derivatives(design: Design, blocks: Iterable[Derivatives]) -> Derivatives:
    """The blocks' sums, in the predictor's own coefficients."""
    loglik, gradient, information = reduce(Derivatives.plus, blocks)
    reduced = partial(on_baseline, design.predictor.baseline)
    return Derivatives(loglik, reduced(gradient), reduced(reduced(information).T) if information.size else information)


def on_baseline(baseline: Floats | None, array: Floats) -> Floats:
    return array if baseline is None else np.concatenate([baseline.T @ array[: len(baseline)], array[len(baseline) :]])


@dataclass(frozen=True)
class Likelihood:
    """A family, its data, and who does the sums. Rough sums take half the time, and are good to six digits."""

    family: Family
    blocks: Sequence[PatternBlock]
    executor: Executor
    rough: bool = False

    def _sums(self, design: Design, coefficients: Floats, curved: bool) -> Derivatives:
        on_block = partial(_on_block, self.family, design, coefficients, curved, self.rough)
        return sum_derivatives(design, self.executor.map(on_block, self.blocks))

    def derivatives(self, design: Design, coefficients: Floats) -> Derivatives:
        return self._sums(design, coefficients, curved=True)

    def slope(self, design: Design, coefficients: Floats) -> tuple[float, Floats]:
        """The log likelihood and its gradient."""
        return self._sums(design, coefficients, curved=False)[:2]
