"""Forward selection of terms by score test: a cheap screen of all candidates, then exact tests of the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from cohortsynth.core.record import Floats, Ints
from cohortsynth.stats.design import (
    Derivatives,
    Design,
    Encoding,
    Likelihood,
    Predictor,
    Product,
    Term,
    features,
    product_key,
    product_width,
)
from cohortsynth.stats.families import Block, Family
from cohortsynth.stats.newton import penalised

_SHORTLIST_PARAMETERS = 300
_SCREEN_SHARE = 0.4  # of its charge: the screen ignores collinearity, and so understates most tests
# Tests are made under a unit prior. Without it, one patient in an unlikely cell would buy a term.
_TEST_PRECISION = 1.0


@dataclass(frozen=True)
class Candidates:
    """Every product times every basis, with what each must gain in deviance. Infinity rules one out."""

    products: Sequence[Product]
    bases: Sequence[Encoding]
    charges: Floats


def _screen_block(
    family: Family, design: Design, coefficients: Floats, candidates: Candidates, rough: bool, block: Block
) -> Floats:
    rows = family.evaluate(design.eta(coefficients, features(design.products, block.patterns, rough)), block)
    x = features(candidates.products, block.patterns, rough)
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
    shortlist, size = [], 0
    for flat in np.argsort(-merit, axis=None, kind="stable"):
        row, column = divmod(int(flat), merit.shape[1])
        if merit[row, column] < _SCREEN_SHARE or size >= _SHORTLIST_PARAMETERS:
            break
        if (product_key(candidates.products[row]), candidates.bases[column].name) not in present:
            term = Term(factors=candidates.products[row], basis=candidates.bases[column])
            shortlist.append((term, float(candidates.charges[row, column])))
            size += term.size
    return shortlist


class Selection(NamedTuple):
    terms: list[Term]
    derivatives: Derivatives | None  # of the predictor with these terms, at 0 for them; if the tests needed them


def _gains(score: Floats, variance: Floats, spans: list[Ints]) -> Floats:
    """The score statistic of each span of coefficients. Those of one size are solved together."""
    gains, sizes = np.zeros(len(spans)), np.array([len(span) for span in spans])
    for size in set(sizes.tolist()):
        which = np.flatnonzero(sizes == size)
        at = np.array([spans[index] for index in which])
        solved = np.linalg.solve(variance[at[:, :, None], at[:, None, :]], score[at][..., None])
        gains[which] = (score[at] * solved[..., 0]).sum(axis=1)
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
        return Selection([], None)
    wider, old = predictor.with_terms([term for term, _ in shortlist]), predictor.size
    loglik, gradient, joint = likelihood.derivatives(Design(wider), np.pad(coefficients, (0, wider.size - old)))
    adjust = np.linalg.solve(penalised(joint[:old, :old], prior), joint[:old, old:])
    score = gradient[old:] - adjust.T @ (gradient[:old] - prior * coefficients)
    variance = joint[old:, old:] - joint[old:, :old] @ adjust + _TEST_PRECISION * np.eye(len(score))

    spans = np.split(np.arange(len(score)), np.cumsum([term.size for term, _ in shortlist])[:-1])
    waiting = [(term, charge, span) for (term, charge), span in zip(shortlist, spans, strict=True)]
    chosen, kept = [], [np.arange(old)]
    while waiting := [entry for entry in waiting if len(entry[2]) <= room]:
        gains = _gains(score, variance, [span for _, _, span in waiting]) - [cost for _, cost, _ in waiting]
        if gains.max() <= 0:
            break
        term, _, at = waiting.pop(int(gains.argmax()))
        chosen.append(term)
        kept.append(old + at)
        room -= len(at)
        sweep = np.linalg.solve(variance[np.ix_(at, at)], variance[at]).T
        score = score - sweep @ score[at]
        variance -= np.dot(sweep, variance[at])
    at = np.concatenate(kept)
    return Selection(chosen, Derivatives(loglik, gradient[at], joint[np.ix_(at, at)]))
