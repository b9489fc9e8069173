"""Running one operation on NumPy arrays, with a plan that is kept for the next call like it."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from labkit.dnn.core import verbose
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.formats import row_major
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.operation import Operation
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.runtime.jit import Array
from labkit.runtime.memory import scratch
from labkit.tuned.arguments import WORTH_ALIGNING, empty, numbers

FLOAT = np.dtype(np.float32)
MOST_PLANS = 256

_engine = Engine()


def set_num_threads(threads: int | None) -> None:
    """Run every function on so many threads. None, as at first, is as many cores as each call pays for."""
    global _engine
    _engine = Engine("cpu", threads)


def engine() -> Engine:
    return _engine


def floats(value: Any, name: str) -> Array:
    """`value` as a C-contiguous float32 array; a copy only if needed."""
    return contiguous(numbers(value, name).astype(FLOAT, copy=False))


def contiguous(array: Array) -> Array:
    """An array of a type that memory can hold, in C order; a copy only if needed."""
    if array.flags.c_contiguous:
        return array
    if array.size < WORTH_ALIGNING or array.ndim > 8 or min(array.strides) < 0:
        return array.copy()
    return Memory.from_numpy(array, row_major(array.ndim), _engine).to_numpy()


def batched(array: Array, dimensions: int, name: str) -> Array:
    """Images of so many dimensions, as a batch: a lone one gains an axis."""
    if array.ndim not in (dimensions + 1, dimensions + 2):
        axes = ", ".join("DHW"[3 - dimensions :])
        raise ValueError(f"{name} must have shape (N, C, {axes}) or (C, {axes}), not {array.shape}")
    return array if array.ndim == dimensions + 2 else array[None]


def call(
    build: Callable[..., Operation], settings: tuple[Any, ...], **arrays: Array | None
) -> dict[str, Array]:
    """The outputs of the operation `build(*settings, **descs)`, by name, as new C-contiguous arrays.

    `arrays` are its C-contiguous inputs, or None, and `descs` describe them. It is built only once for these.
    """
    buffers = {name: array.ravel() for name, array in arrays.items() if array is not None}
    kinds = tuple([(name, x.shape, x.dtype) for name, x in arrays.items() if x is not None])
    try:
        hash(settings)
    except TypeError:
        settings = _frozen(settings)
    plan, outputs = _planned(build, _engine.threads, kinds, *settings)
    results = {}
    for name, shape, dtype in outputs:
        results[name] = result = empty(shape, dtype)
        buffers[name] = result.ravel()
    run, began = plan.run, time.perf_counter()
    run(plan.engine.team(plan.flops, plan.traffic), scratch(plan.scratch_bytes), **buffers)
    verbose.note("exec", plan, time.perf_counter() - began)
    return results


def reworded(error: Exception, **names: str) -> Exception:
    """A primitive's refusal, with its arguments called as the function calls them."""
    return type(error)(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error)))


@lru_cache(MOST_PLANS, typed=True)
def _planned(build: Any, threads: int | None, kinds: Any, *settings: Any) -> tuple[PrimitiveDesc, list[Any]]:
    descs = {name: MemoryDesc(shape, dtype, row_major(len(shape))) for name, shape, dtype in kinds}
    op, engine = build(*settings, **descs), Engine("cpu", threads)
    hint = None if op.is_forward else PrimitiveDesc(op.replace(prop="training"), engine)
    plan = PrimitiveDesc(op, engine, hint=hint)
    return plan, [(name, desc.shape, desc.numpy_dtype) for name, desc in plan.outputs.items()]


def _frozen(value: Any) -> Any:
    """A setting that may hold lists or arrays, with tuples instead."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
