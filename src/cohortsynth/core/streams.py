"""Random streams, keyed by the work they serve and never by the worker that does it."""

import secrets
from collections.abc import Callable
from enum import IntEnum
from numbers import Integral

import numpy as np

from cohortsynth.core.errors import InputError

SEED_BITS = 63  # the largest integer that TOML holds

Streams = Callable[[int], np.random.Generator]
"""The random streams of one block of rows, by number."""


class Purpose(IntEnum):
    """The first key of a seed's streams. Changing one changes what a seed gives.

    Two may share a number where they differ in their further keys, or never serve the same call.
    """

    PARAMETERS = 0
    ROWS = 1
    ATTACK_TARGETS = 1
    CLOSENESS = 2
    REFERENCE_SPLITS = 3
    SEARCH_RANKS = 4
    CALIBRATION_TARGETS = 5
    SPLIT_HALVES = 9
    IMPORTANCE = 11
    BUDGET_COST = 12
    LATENT_MAP = 12
    LATENT_POINTS = 13
    COMPARISON = 13


def resolve_seed(seed: int | None) -> int:
    """The given seed, checked, or fresh entropy."""
    if seed is None:
        return secrets.randbits(SEED_BITS)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**SEED_BITS:
        raise InputError("bad_option", f"The seed must be a whole number from 0 to 2^{SEED_BITS} - 1.")
    return int(seed)


def stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
