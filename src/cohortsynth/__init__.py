"""Synthetic patient cohorts with follow-up, from a model that reuses no patient.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cohortsynth.core.errors import HeldBack, InputError

if TYPE_CHECKING:
    from cohortsynth.api.assessment import Assessment, assess, load_assessment
    from cohortsynth.api.auditing import Audit, audit, load_audit
    from cohortsynth.api.cohort import Cohort, init, read
    from cohortsynth.api.compare import Comparison, compare
    from cohortsynth.api.geometry import Geometry, geometry
    from cohortsynth.api.model import Model, fit, load, sample
    from cohortsynth.api.panel import PanelScore, make_panel, score_panel
    from cohortsynth.api.pooling import Pooled, pool
    from cohortsynth.api.release import Release, demo, run

__version__ = "0.1.0"
__all__ = [
    "Assessment",
    "Audit",
    "Cohort",
    "Comparison",
    "Geometry",
    "HeldBack",
    "InputError",
    "Model",
    "PanelScore",
    "Pooled",
    "Release",
    "assess",
    "audit",
    "compare",
    "demo",
    "fit",
    "geometry",
    "init",
    "load",
    "load_assessment",
    "load_audit",
    "make_panel",
    "pool",
    "read",
    "run",
    "sample",
    "score_panel",
]
_HOMES = ("cohort", "model", "assessment", "auditing", "release", "pooling", "compare", "panel", "geometry")


def __getattr__(name: str) -> object:
    """Import the numerical libraries on first use, so that --help answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'cohortsynth' has no attribute {name!r}")
    modules = (import_module(f"cohortsynth.api.{part}") for part in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
