"""The latent space on its two principal axes. It is made from the model alone, and so shows no patient."""

import numpy as np

from cohortsynth.core.arrays import Floats
from cohortsynth.vae.covariates import Covariates
from cohortsynth.vae.geodesics import measured
from cohortsynth.vae.metric import Metric
from cohortsynth.vae.network import Network
from cohortsynth.vae.result import Axis, LatentMap

_CELLS = 36
_ROUNDS = 40
_DRAWS = 4000
_NAMED = 3
_NOTABLE = 0.3  # how many columns name an axis, and how strongly they must correlate with it


def _principal_axes(metric: Metric) -> Floats:
    """Dimensions x 2: the directions in which the clusters differ most."""
    centred = metric.means - metric.centre
    return np.asarray(np.linalg.eigh(centred.T * metric.shares @ centred)[1][:, :-3:-1])


def _volume(metric: Metric, axes: Floats, bounds: Floats, rng: np.random.Generator) -> Floats:
    """det(G)^(1/d), summed over the other dimensions by importance sampling."""
    from scipy.ndimage import gaussian_filter

    field = metric.field()
    total = np.zeros((_CELLS, _CELLS))
    for _ in range(_ROUNDS):
        z = metric.draw(_DRAWS, rng)
        weights = np.exp(field(z).log.mean(axis=1) - metric.log_density(z))
        total += np.histogramdd(z @ axes, _CELLS, bounds.tolist(), weights=weights)[0]
    return np.asarray(gaussian_filter(total.T, 0.7))


def _columns_along(covariates: Covariates, points: Floats, along: Floats, rng: np.random.Generator) -> list[list[str]]:
    """For each axis, the columns of artificial patients that correlate most with it."""
    coding = covariates.coding
    names = list(covariates.discretisers)
    rows = coding.rows(covariates.decode(points, rng))
    values = np.hstack([Network({}, coding).indicators(rows.kinds), rows.scores])
    owners = [names[index] for index in (*(coding.kinded[owner] for owner in coding.owner), *coding.scored)]
    x, y = ((part - part.mean(axis=0)) / (part.std(axis=0) + 1e-9) for part in (along, values))
    found = [[owners[index] for index in np.argsort(-r) if r[index] > _NOTABLE] for r in np.abs(x.T @ y) / len(x)]
    return [list(dict.fromkeys(columns))[:_NAMED] for columns in found]


def latent_map(covariates: Covariates, rng: np.random.Generator) -> LatentMap:
    metric = covariates.metric
    axes = _principal_axes(covariates.metric)
    points = metric.draw(_DRAWS // 2, rng)
    along = points @ axes
    atlas = covariates.atlas()
    start, end = points[np.argsort(along[:, 0])[[len(points) // 20, -len(points) // 20]]]
    path = atlas.geodesic(start, end)
    straight = measured(atlas.metric, np.array([start, end]))
    drawn = path.knots[::8] @ axes
    reach = np.vstack([np.quantile(along, [0.002, 0.998], axis=0), drawn])
    bounds = np.column_stack([np.floor(2 * reach.min(axis=0) - 0.2), np.ceil(2 * reach.max(axis=0) + 0.2)]) / 2
    volume = _volume(metric, axes, bounds, rng)
    first, second = (
        Axis(low=low, high=high, columns=tuple(columns))
        for (low, high), columns in zip(bounds, _columns_along(covariates, points, along, rng), strict=True)
    )
    return LatentMap(
        axes=(first, second),
        volume=tuple("".join(map(str, row)) for row in np.rint(9 * volume / volume.max()).astype(int)),
        geodesic=tuple((x, y) for x, y in drawn.round(3).tolist()),
        length=path.length,
        straight=straight.length,
    )
