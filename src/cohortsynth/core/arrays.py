"""Array types. In a record, an array is written as a key into a dictionary that the caller passes as the context."""

import hashlib
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def _stash(array: NDArray[Any], info: SerializationInfo) -> str:
    key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:16]
    assert info.context is not None
    info.context[key] = array
    return key


def _checked(dtype: type, dimensions: int) -> PlainValidator:
    def check(value: Any, info: ValidationInfo) -> NDArray[Any]:
        array = (info.context or {}).get(value) if isinstance(value, str) else value
        if not isinstance(array, np.ndarray) or array.ndim != dimensions or not np.isfinite(array).all():
            raise ValueError(f"expected a finite array in {dimensions} dimensions")
        # One memory layout, so that a loaded model rounds exactly as the fitted one does.
        return np.array(array, dtype=dtype, order="C")

    return PlainValidator(check)


Vector = Annotated[Floats, _checked(np.float64, 1), PlainSerializer(_stash)]
Matrix = Annotated[Floats, _checked(np.float64, 2), PlainSerializer(_stash)]
IntVector = Annotated[Ints, _checked(np.int64, 1), PlainSerializer(_stash)]
