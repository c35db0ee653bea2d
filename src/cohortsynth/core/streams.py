"""Random streams, keyed by the work they serve and never by the worker that does it."""

import secrets
from collections.abc import Callable
from numbers import Integral

import numpy as np

from cohortsynth.core.errors import InputError

SEED_BITS = 63  # the largest integer that TOML holds

Streams = Callable[[int], np.random.Generator]
"""The random streams of one block of rows, by number."""


def resolve_seed(seed: int | None) -> int:
    """The given seed, checked, or fresh entropy."""
    if seed is None:
        return secrets.randbits(SEED_BITS)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**SEED_BITS:
        raise InputError(f"The seed must be a whole number from 0 to 2^{SEED_BITS} - 1.")
    return int(seed)


def stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
