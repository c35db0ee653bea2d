"""The covariance that parameters are drawn with."""

from collections.abc import Callable

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.core.streams import stream
from cohortsynth.stats.design import Derivatives
from cohortsynth.stats.newton import Search, Solution, add_penalty, run_search

_PROBES = 4
_REACH = 2.5  # standard deviations
_STEEP = 3.0


def covariance_root(derivatives: Callable[[Floats], Derivatives], solution: Solution, prior: Floats) -> Floats:
    return run_search(covariance_search(solution, prior), derivatives)


def covariance_search(solution: Solution, prior: Floats) -> Search[Floats]:
    """R such that estimate + R z is a draw. R R' is the inverse curvature, except towards empty cells.

    At an empty cell the likelihood is flat on one side of the estimate and a wall on the other, and a normal
    draw would often land beyond the wall and fill the cell. So the curvature is probed some way out, and
    where it is several times steeper there than elsewhere, the draw is narrowed to match.
    """
    eigenvalues, directions = np.linalg.eigh(solution.precision)
    root: Floats = directions / np.sqrt(np.maximum(eigenvalues, 1e-8))
    rng = stream(0)
    for _ in range(2):
        steps = _REACH * rng.standard_normal((_PROBES, len(root))) @ root.T
        far = yield [solution.coefficients + step for step in (*steps, *-steps)]
        steepness, axes = np.linalg.eigh(root.T @ add_penalty(far.information / (2 * _PROBES), prior) @ root)
        steep = steepness > _STEEP
        if not steep.any():
            break
        root = root @ axes / np.sqrt(np.where(steep, steepness, 1))
    return root
