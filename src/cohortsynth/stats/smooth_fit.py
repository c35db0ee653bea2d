"""A number as a smooth function of a few others: a cubic in each, on their own scales or on their logs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from cohortsynth.core.arrays import Floats, Vector
from cohortsynth.core.record import Record, expect

_POWERS = np.arange(1, 4)
_BENT_WITHIN = 2.5  # standard deviations. Further out the fit goes on as a straight line.
_FEWEST_ROWS_A_SOURCE = 15
_WORTH_A_SOURCE = 0.7  # of the variance that was left, at most this share may be left after it
_FIRST_EXPLAINS = 0.25
_TRIMMED = 0.02  # of the rows: those that fit worst


def _transform(values: Floats, logs: bool) -> Floats:
    return np.log(np.where(values > 0, values, np.nan)) if logs else values


def _powers(z: Floats) -> Floats:
    """Sources x powers x rows."""
    inner = z.clip(-_BENT_WITHIN, _BENT_WITHIN)[:, None]
    return np.asarray(
        inner ** _POWERS[:, None] + _POWERS[:, None] * inner ** (_POWERS[:, None] - 1) * (z[:, None] - inner)
    )


def _trimmed_sd(values: Floats) -> float:
    distances = np.sort(np.abs(values - np.median(values)))
    return float(np.sqrt(np.mean(distances[: len(values) - int(_TRIMMED * len(values))] ** 2)))


class SmoothFit(Record):
    """`centres` and `spreads` standardise the sources, and lastly the number itself. `error` is the SD of the
    residuals, in SDs of the number."""

    logs: tuple[bool, ...]
    centres: Vector
    spreads: Vector
    coefficients: Vector
    error: float

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = len(self.logs) - 1
        expect(len(self.centres) == len(self.spreads) == sources + 1, "a fit and its scales")
        expect(len(self.coefficients) == 1 + len(_POWERS) * sources and self.error > 0, "a fit and its sources")
        return self

    def _standardise(self, values: Floats, index: int) -> Floats:
        return np.asarray((_transform(values, self.logs[index]) - self.centres[index]) / self.spreads[index])

    def _expect(self, sources: Floats) -> tuple[Floats, Floats]:
        """The mean and the SD, which are those of the number itself where a source is missing."""
        z = np.array([self._standardise(values, index) for index, values in enumerate(sources)])
        mean = self.coefficients[0] + self.coefficients[1:] @ _powers(z).reshape(-1, z.shape[1])
        return np.nan_to_num(mean), np.where(np.isnan(mean), 1, self.error)

    def residuals(self, sources: Floats, values: Floats) -> Floats:
        """Standardised."""
        mean, sd = self._expect(sources)
        return np.asarray((self._standardise(values, -1) - mean) / sd)

    def values(self, sources: Floats, residuals: Floats) -> Floats:
        mean, sd = self._expect(sources)
        transformed = (mean + sd * residuals) * self.spreads[-1] + self.centres[-1]
        return np.asarray(np.exp(transformed.clip(max=700)) if self.logs[-1] else transformed)


class _Scaled(NamedTuple):
    """Columns x rows, standardised, and NaN where missing."""

    z: Floats
    logs: list[bool]
    centres: Floats
    spreads: Floats

    @classmethod
    def of(cls, columns: Floats, on_logs: bool) -> "_Scaled":
        logs = [on_logs and not (values <= 0).any() for values in columns]
        transformed = np.array([_transform(values, log) for values, log in zip(columns, logs, strict=True)])
        known = [values[~np.isnan(values)] for values in transformed]
        centres = np.array([values.mean() for values in known])
        spreads = np.array([_trimmed_sd(values) or 1 for values in known])
        return cls((transformed - centres[:, None]) / spreads[:, None], logs, centres, spreads)

    def fit(self, target: int, sources: Sequence[int]) -> SmoothFit | None:
        """By least squares without the rows that fit worst, so that no outlier shapes it."""
        used = [*sources, target]
        z = self.z[used][:, ~np.isnan(self.z[used]).any(axis=0)]
        if z.shape[1] < _FEWEST_ROWS_A_SOURCE * len(used):
            return None
        design = np.vstack([np.ones(z.shape[1]), *_powers(z[:-1])]).T
        keep = np.ones(len(design), dtype=bool)
        for _ in range(2):
            coefficients = np.linalg.lstsq(design[keep], z[-1, keep], rcond=None)[0]
            misses = z[-1] - design @ coefficients
            keep = np.abs(misses) <= np.quantile(np.abs(misses), 1 - _TRIMMED)
        logs = tuple(self.logs[index] for index in used)
        error = max(_trimmed_sd(misses), 1e-9)
        return SmoothFit(
            logs=logs, centres=self.centres[used], spreads=self.spreads[used], coefficients=coefficients, error=error
        )


class SmoothSearch:
    """Among these columns x rows, each of which has values."""

    def __init__(self, columns: Floats) -> None:
        self._scales = [_Scaled.of(columns, on_logs) for on_logs in (False, True)]
        self._features = [_powers(np.nan_to_num(scaled.z).clip(-10, 10)) for scaled in self._scales]

    @staticmethod
    def _select(y: Floats, features: Floats, most: int) -> list[int]:
        """Forward, while a source takes away much of what is left."""
        y = y - y.mean()
        features = features - features.mean(axis=2, keepdims=True)
        chosen: list[int] = []
        while len(chosen) < most:
            scores = features @ y
            gram = features @ features.transpose(0, 2, 1) + 1e-6 * len(y) * np.eye(len(_POWERS))
            gains = (scores * np.linalg.solve(gram, scores[..., None])[..., 0]).sum(axis=1)
            best = int(gains.argmax())
            if gains[best] <= (1 - _WORTH_A_SOURCE if chosen else _FIRST_EXPLAINS) * (y @ y):
                break
            chosen.append(best)
            basis = np.linalg.qr(features[best].T)[0]
            y = y - basis @ (basis.T @ y)
            features = features - features @ basis @ basis.T
        return chosen

    def best_fit(self, target: int, candidates: Sequence[int], most: int) -> tuple[list[int], SmoothFit] | None:
        """Of the target on at most so many of the candidates."""
        found = []
        for scaled, features in zip(self._scales, self._features, strict=True):
            known = ~np.isnan(scaled.z[target])
            chosen = self._select(scaled.z[target, known].clip(-10, 10), features[candidates][:, :, known], most)
            sources = [candidates[index] for index in chosen]
            if sources and (fit := scaled.fit(target, sources)):
                found.append((sources, fit))
        return min(found, key=lambda pair: pair[1].error, default=None)
