"""The elementwise functions and softmax."""

from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.checks import real
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.data.axes import axis_of
from labkit.dnn.functional.arrays import around, floats, storable
from labkit.dnn.functional.calls import call
from labkit.runtime.jit import Array
from labkit.tuned.arguments import delivered

LINEAR_FROM = 17  # beyond this, log(1 + eˣ) rounds to x in float32


def relu(input: Any, inplace: bool = False) -> Array:
    """max(input, 0). uint8, int8 and int32 keep their types."""
    return _eltwise(input, storable(input, "input"), inplace, "relu", 0.0)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Array:
    """input where it is positive, and else alpha × (exp(input) - 1)."""
    return _eltwise(input, floats(input, "input"), inplace, "elu", alpha)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """log(1 + exp(beta × input)) / beta, or input itself where beta × input is above the threshold."""
    x = floats(input, "input")
    real(beta, "beta")
    if threshold not in (np.inf, -np.inf):
        real(threshold, "threshold")
    if beta == 1 and threshold >= LINEAR_FROM:
        return _eltwise(x, x, False, "soft_relu", 0.0)
    with np.errstate(all="ignore"):
        scaled = np.asarray(x * np.float32(beta))
        is_linear = scaled > threshold
        y = _eltwise(scaled, scaled, True, "soft_relu", 0.0)
        y /= np.float32(beta)
    np.copyto(y, x, where=is_linear)
    return y


def softmax(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Array:
    """exp(input) / Σ exp(input) along `dim`. None is axis 0 of 0, 1 or 3 axes, and else axis 1."""
    x = floats(input, "input")
    if dtype is not None and dtype not in (np.float32, "float32"):
        raise TypeError(f"dtype must be None or NumPy's float32, not {dtype!r}")
    axis = int(x.ndim not in (0, 1, 3)) if dim is None else axis_of(dim, x.ndim or 1, "dim")
    return call(dnn.Softmax, (), src=around(x, axis))["dst"].reshape(x.shape)


def _eltwise(given: Any, x: Array, inplace: bool, *settings: Any) -> Array:
    """A function of x, which holds the values that were `given`."""
    if not inplace:
        return call(_function, settings, src=x.ravel())["dst"].reshape(x.shape)
    if not isinstance(given, np.ndarray) or given.dtype != x.dtype:
        found = given.dtype if isinstance(given, np.ndarray) else type(given).__name__
        raise TypeError(f"inplace needs input to be an array of {x.dtype}, the result's type, not {found}")
    if not given.flags.writeable:
        raise ValueError("inplace needs to write to input, which is read-only")
    call(_function, settings, x.ravel(), src=x.ravel())
    return delivered(x, given)


def _function(algorithm: str, alpha: float, src: MemoryDesc) -> Any:
    return dnn.Eltwise(src, algorithm, alpha)
