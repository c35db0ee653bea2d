"""A Riemannian metric on a latent space, large where patients are and vanishing away from them.

    G(z) = sum over clusters of w inv(S) exp(-(z - m)' inv(S) (z - m) / 2)  +  0.01 exp(-|z|² / 2) I

Each S is diagonal, so G is. After Chadebec and Allassonnière (NeurIPS 2022), with clusters in place of patients.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Ints, IntVector, Matrix
from cohortsynth.core.record import Record, expect

FEWEST_PATIENTS = 5
_WANTED_PATIENTS = 10  # smaller clusters gave away more, and fitted new patients no better
_MOST_CLUSTERS = 64
_FLOOR = 0.01
_TOTAL_WEIGHT = 50.0  # makes G about I among the patients, however many they are


class Local(NamedTuple):
    """A diagonal metric at some points: its logarithm, points x dimensions, and its derivative.

    `pull(u)` is the gradient in z of sum(u * log), for each point.
    """

    log: Floats
    pull: Callable[[Floats], Floats]

    def inverse(self) -> "Local":
        return Local(-self.log, lambda u: -self.pull(u))

    def plus_identity(self) -> "Local":
        log = np.maximum(self.log, 0) + np.log1p(np.exp(-np.abs(self.log)))
        share = np.exp(self.log - log)
        return Local(log, lambda u: self.pull(u * share))


Field = Callable[[Floats], Local]


def _exponents(log_weights: Floats, means: Floats, precisions: Floats) -> Floats:
    """Each cluster's log kernel, as coefficients of z² / 2, z and 1."""
    return np.column_stack([-precisions, precisions * means, log_weights - (precisions * means**2).sum(axis=1) / 2])


def _kernels(exponents: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Clusters x points, over the largest at each point; and the log of that largest."""
    kernels = exponents @ np.vstack([z.T**2 / 2, z.T, np.ones(len(z))])
    largest = kernels.max(axis=0)
    kernels -= largest
    return np.exp(kernels.clip(-300, out=kernels), out=kernels), largest


class Metric(Record):
    """For each cluster: its patients, and the mean and variance of their encodings taken together."""

    patients: IntVector
    means: Matrix
    variances: Matrix

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        expect(self.means.shape == self.variances.shape and 0 < len(self.means) == len(self.patients), "the clusters")
        expect((self.variances > 0).all() and (self.patients >= FEWEST_PATIENTS).all(), "the clusters' sizes")
        return self

    @property
    def dimensions(self) -> int:
        return int(self.means.shape[1])

    @property
    def shares(self) -> Floats:
        return np.asarray(self.patients / self.patients.sum())

    @property
    def centre(self) -> Floats:
        return self.shares @ self.means

    @property
    def spread(self) -> Floats:
        """The variance of all patients' encodings, in each dimension."""
        return np.asarray(self.shares @ (self.variances + (self.means - self.centre) ** 2))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """From the mixture of the clusters' normal distributions."""
        picked = rng.choice(len(self.means), size, p=self.shares)
        return self.means[picked] + np.sqrt(self.variances[picked]) * rng.standard_normal((size, self.dimensions))

    def log_density(self, z: Floats) -> Floats:
        """Of that mixture, up to a constant."""
        weights = np.log(self.shares) - np.log(self.variances).sum(axis=1) / 2
        kernels, largest = _kernels(_exponents(weights, self.means, 1 / self.variances), z)
        return np.asarray(np.log(kernels.sum(axis=0)) + largest)

    def field(self) -> Field:
        """G. The weights w give each cluster its share of the patients under the density det(G)^(1/d)."""
        size = self.dimensions
        weights = np.log(_TOTAL_WEIGHT * self.shares) + (1 / size - 1 / 2) * np.log(self.variances).sum(axis=1)
        weights = np.append(weights, np.log(_FLOOR))  # the floor is one more cluster, a standard normal
        means = np.vstack([self.means, np.zeros(size)])
        precisions = np.vstack([1 / self.variances, np.ones(size)])
        exponents = _exponents(weights, means, precisions)

        def at(z: Floats) -> Local:
            kernels, largest = _kernels(exponents, z)
            diagonal = kernels.T @ precisions

            def pull(u: Floats) -> Floats:
                parts = precisions @ (u / diagonal).T
                parts *= kernels
                sums = parts.T @ exponents[:, :-1]
                return np.asarray(z * sums[:, :size] + sums[:, size:])

            return Local(np.log(diagonal) + largest[:, None], pull)

        return at

    def for_lengths(self) -> Field:
        """inv(G), under which empty space is dear. Under G it would be free, and paths would leave the patients."""
        field = self.field()
        return lambda z: field(z).inverse()


def clusters(points: Floats, count: int) -> list[Ints]:
    """Groups of rows whose sizes differ by at most one, by splitting the widest coordinate again and again."""

    def split(rows: Ints, parts: int) -> list[Ints]:
        if parts == 1:
            return [rows]
        rows = rows[np.argsort(points[rows, points[rows].var(axis=0).argmax()], kind="stable")]
        cut = len(rows) * (parts // 2) // parts
        return split(rows[:cut], parts // 2) + split(rows[cut:], parts - parts // 2)

    return split(np.arange(len(points)), count)


def fit_metric(means: Floats, variances: Floats, min_count: int) -> Metric:
    """From each patient's encoding, a normal distribution. A cluster matches the moments of its patients' mixture."""
    groups = clusters(means, int(np.clip(len(means) // max(min_count, _WANTED_PATIENTS), 1, _MOST_CLUSTERS)))
    return Metric(
        patients=np.array([len(rows) for rows in groups]),
        means=np.array([means[rows].mean(axis=0) for rows in groups]),
        variances=np.array([variances[rows].mean(axis=0) + means[rows].var(axis=0) for rows in groups]),
    )
