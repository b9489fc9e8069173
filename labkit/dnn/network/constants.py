"""The operators that are worked out at load time, when all of their inputs are known.

Inputs are positional parameters and attributes are keywords, so that `axes`, which some opsets make the one
and some the other, is written once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from labkit.dnn.core.operation import Unsupported
from labkit.runtime.jit import Array

CASTS = {1: np.float32, 6: np.int32, 7: np.int64, 11: np.float64}  # by ONNX's numbers for them


@dataclass(frozen=True)
class Batch:
    """In a shape, this multiple of a free batch size. It can be moved about, but takes no arithmetic."""

    times: int


def constant(*, value: Any = None, **typed: Any) -> Array:
    for name, numbers in typed.items():
        if name.removesuffix("s") not in ("value_float", "value_int"):
            raise Unsupported(f"attribute {name} is not supported")
        value = np.array(numbers, np.float32 if "float" in name else np.int64)
    return value


def filled(shape: Array, *, value: Any = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), tuple(shape))


def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` bear only on 8-bit floats."""
    if to not in CASTS:
        raise Unsupported(f"to={to} is not supported: only FLOAT, DOUBLE, INT32 and INT64 are")
    return x.astype(CASTS[to])


def cast_like(x: Array, like: Any, **attributes: Any) -> Array:
    numbers = {np.dtype(dtype): to for to, dtype in CASTS.items()}
    return cast(x, to=numbers.get(like.dtype, like.dtype), **attributes)


def sliced(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        start = max(starts[i], -x.shape[axis])
        index[axis] = slice(start, ends[i], 1 if steps is None else steps[i])
    return x[tuple(index)]


def reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape)])


def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(np.prod(x.shape[:axis], dtype=int), -1)


def divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


# These only give the same numbers another shape, so they also tell what becomes of a tensor's.
RESHAPINGS: dict[str, Callable[..., Any]] = {
    "Flatten": flatten,
    "Reshape": reshape,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}
MOVES: dict[str, Callable[..., Any]] = RESHAPINGS | {
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Gather": lambda x, indices, *, axis=0: np.take(x, indices, axis),
    "Slice": sliced,
    "Transpose": lambda x, *, perm=None: np.transpose(x, perm),
}
FOLDS: dict[str, Callable[..., Any]] = MOVES | {
    "Add": lambda a, b: a + b,
    "Cast": cast,
    "CastLike": cast_like,
    "Constant": constant,
    "ConstantOfShape": filled,
    "Div": divide,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Mul": lambda a, b: a * b,
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: reduce(np.add, xs),
}
