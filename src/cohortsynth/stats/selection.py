"""Forward selection of terms by score test: a cheap screen of all candidates, then exact tests of the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from cohortsynth.core.arrays import Floats, Ints
from cohortsynth.stats.design import (
    Basis,
    Derivatives,
    Design,
    Likelihood,
    Predictor,
    Product,
    Term,
    block_features,
    product_key,
    product_width,
)
from cohortsynth.stats.families import Family, PatternBlock
from cohortsynth.stats.newton import add_penalty

_SHORTLIST_PARAMETERS = 300
_SCREEN_SHARE = 0.4  # of its charge: the screen ignores collinearity, and so understates most tests
# Tests are made under a unit prior. Without it, one patient in an unlikely cell would buy a term.
_TEST_PRECISION = 1.0


@dataclass(frozen=True)
class Candidates:
    """Every product times every basis, with what each must gain in deviance. Infinity rules one out."""

    products: Sequence[Product]
    bases: Sequence[Basis]
    charges: Floats

    @cached_property
    def keys(self) -> list[object]:
        return [product_key(product) for product in self.products]


def _screen_block(
    family: Family, design: Design, coefficients: Floats, candidates: Candidates, rough: bool, block: PatternBlock
) -> Floats:
    rows = family.evaluate(design.eta(coefficients, block_features(design.products, design.keys, block, rough)), block)
    x = block_features(candidates.products, candidates.keys, block, rough)
    basis = np.hstack([encoding.table for encoding in candidates.bases], dtype=x.dtype).T
    variance = basis**2 @ rows.mean
    if rows.shared is not None:
        variance -= (basis @ rows.shared) ** 2
    return np.stack([x @ (basis @ rows.residual).T, x**2 @ variance.T], dtype=float)


def _shortlist(
    likelihood: Likelihood, predictor: Predictor, coefficients: Floats, candidates: Candidates
) -> list[tuple[Term, float]]:
    screen = partial(_screen_block, likelihood.family, Design(predictor), coefficients, candidates, likelihood.rough)
    score, variance = reduce(np.add, likelihood.executor.map(screen, likelihood.blocks))
    tests = score**2 / (variance + _TEST_PRECISION)
    widths = [product_width(product) for product in candidates.products], [b.width for b in candidates.bases]
    for axis, along in enumerate(widths):
        tests = np.add.reduceat(tests, np.cumsum([0, *along[:-1]]), axis=axis)
    merit = tests / candidates.charges
    present = {term.key for term in predictor.terms}
    shortlist = []
    size = 0
    for flat in np.argsort(-merit, axis=None, kind="stable"):
        row, column = divmod(int(flat), merit.shape[1])
        if merit[row, column] < _SCREEN_SHARE or size >= _SHORTLIST_PARAMETERS:
            break
        if (candidates.keys[row], candidates.bases[column].name) not in present:
            term = Term(factors=candidates.products[row], basis=candidates.bases[column])
            shortlist.append((term, float(candidates.charges[row, column])))
            size += term.size
    return shortlist


class Selection(NamedTuple):
    terms: list[Term]
    gain: float  # in deviance, beyond their charges
    derivatives: Derivatives | None  # of the predictor with these terms, at 0 for them; if the tests needed them


def _gains(score: Floats, variance: Floats, by_size: list[tuple[Ints, Ints]], count: int) -> Floats:
    """The score statistic of each term. Those of one size come together, as their numbers and their coefficients."""
    gains = np.zeros(count)
    for which, index in by_size:
        term_score = score[index]
        among = variance[index[:, :, None], index[:, None, :]]
        solved = (
            term_score / among[:, 0] if index.shape[1] == 1 else np.linalg.solve(among, term_score[..., None])[..., 0]
        )
        gains[which] = (term_score * solved).sum(axis=1)
    return gains


def select_terms(
    likelihood: Likelihood,
    predictor: Predictor,
    coefficients: Floats,
    prior: Floats,
    candidates: Candidates,
    room: int,
) -> Selection:
    """The terms worth their charge, best first, each tested given the model and those chosen before it."""
    shortlist = _shortlist(likelihood, predictor, coefficients, candidates) if room > 0 else []
    if not shortlist:
        return Selection([], 0, None)
    wider = predictor.with_terms([term for term, _ in shortlist])
    old = predictor.size
    loglik, gradient, joint = likelihood.derivatives(Design(wider), np.pad(coefficients, (0, wider.size - old)))
    adjust = np.linalg.solve(add_penalty(joint[:old, :old], prior), joint[:old, old:])
    score = gradient[old:] - adjust.T @ (gradient[:old] - prior * coefficients)
    variance = joint[old:, old:] - joint[old:, :old] @ adjust + _TEST_PRECISION * np.eye(len(score))

    sizes = np.array([term.size for term, _ in shortlist])
    charges = np.array([charge for _, charge in shortlist])
    starts = np.cumsum(sizes) - sizes
    waiting = np.ones(len(sizes), dtype=bool)
    chosen = []
    kept = [np.arange(old)]
    gained = 0.0
    while (waiting := waiting & (sizes <= room)).any():
        alike = {size: np.flatnonzero(waiting & (sizes == size)) for size in set(sizes[waiting].tolist())}
        by_size = [(which, starts[which, None] + np.arange(size)) for size, which in alike.items()]
        gains = np.where(waiting, _gains(score, variance, by_size, len(sizes)) - charges, -np.inf)
        if gains[best := int(gains.argmax())] <= 0:
            break
        span = slice(starts[best], starts[best] + sizes[best])
        waiting[best] = False
        chosen.append(shortlist[best][0])
        kept.append(old + np.arange(span.start, span.stop))
        room = room - sizes[best]
        gained = gained + gains[best]
        sweep = variance[span].T @ np.linalg.inv(variance[span, span])
        score = score - sweep @ score[span]
        variance -= np.dot(sweep, variance[span])
    rows = np.concatenate(kept)
    return Selection(chosen, gained, Derivatives(loglik, gradient[rows], joint[np.ix_(rows, rows)]))
