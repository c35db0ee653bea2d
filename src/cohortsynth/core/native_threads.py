"""The threads of numerical libraries, whose number changes the rounding."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, Literal


@lru_cache(maxsize=1)
def _find_libraries(_modules_loaded: int) -> Any:
    """The search is slow, and finds nothing new until another module is imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def hold_to_one_thread(library: Literal["blas", "openmp"] = "blas") -> AbstractContextManager[object]:
    """From now, and until the context is left. Only a library that is loaded can be held."""
    limit: AbstractContextManager[object] = _find_libraries(len(sys.modules)).limit(limits=1, user_api=library)
    return limit
