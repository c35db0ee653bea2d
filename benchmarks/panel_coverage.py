"""How often the panel's 95% interval holds the true share, with simulated cards and reviewers.

python benchmarks/panel_coverage.py [PANELS]
"""

import sys
from itertools import product

import numpy as np
from scipy.special import ndtri

from cohortsynth.panel.crossed import crossed_share
from cohortsynth.stats.intervals import wilson

# SDs of a card's and of a reviewer's effect on the probit scale, beside a judgement's own noise of 1.
KINDS = {"noise alone": (0, 0), "cards differ": (3, 0), "both differ": (1.5, 0.3), "reviewers differ much": (1, 0.7)}


def simulate(share, spreads, cards, reviewers, rng):
    """Unequal weights, and a tenth of the judgements missing."""
    latent = rng.normal(size=(cards, reviewers)) + spreads[0] * rng.normal(size=(cards, 1))
    latent += spreads[1] * rng.normal(size=reviewers)
    passed = latent < ndtri(share) * np.hypot(1, np.hypot(*spreads))
    return np.where(rng.random(passed.shape) < 0.1, np.nan, passed), rng.choice([0.3, 1, 1, 1.2], cards)


def main(panels):
    rng = np.random.default_rng(0)
    print("kind, reviewers: lowest and mean coverage; lowest at 99% and up; median width at 90%; lowest if naive")
    for (kind, spreads), reviewers in product(KINDS.items(), (2, 3, 5)):
        ours, naive, widths = {}, [], []
        for share, cards in product((0.75, 0.9, 0.95, 0.99, 0.998), (40, 140)):
            drawn = [simulate(share, spreads, cards, reviewers, rng) for _ in range(panels)]
            crossed = [crossed_share(*panel, 0.95) for panel in drawn]
            pooled = [wilson(np.nansum(y), np.isfinite(y).sum(), 0.95) for y, _ in drawn]
            ours[share, cards] = np.mean([i.low <= share <= i.high for i in crossed])
            naive.append(np.mean([i.low <= share <= i.high for i in pooled]))
            widths += [i.high - i.low for i in crossed] * ((share, cards) == (0.9, 140))
        top = min(covered for (share, _), covered in ours.items() if share >= 0.99)
        figures = min(ours.values()), np.mean(list(ours.values())), top, np.median(widths), min(naive)
        print(f"{kind}, {reviewers}:", *(f"{figure:.3f}" for figure in figures))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
