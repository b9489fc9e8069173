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
from labkit.dnn.core.operation import Operation
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.runtime.jit import Array
from labkit.runtime.memory import scratch
from labkit.tuned.arguments import empty

MOST_PLANS = 256
PART = 8 << 20  # the bytes of src and dst that each thread should have at a time

_engine = Engine()


def set_num_threads(threads: int | None) -> None:
    """Run every function on so many threads. None, as at first, is as many cores as each call pays for."""
    global _engine
    _engine = Engine("cpu", threads)


def engine() -> Engine:
    return _engine


def call(
    build: Callable[..., Operation], settings: tuple[Any, ...], out: Array | None = None, **arrays: Any
) -> dict[str, Array]:
    """The outputs of the operation `build(*settings, **descs)`, by name, as new C-contiguous arrays.

    `arrays` are its C-contiguous inputs, or None, and `descs` describe them. It is built only once for these:
    a plan holds no data, so callers may share it. An operation that has one output may write it to `out`.
    """
    plan, outputs, buffers = _prepared(build, settings, arrays)
    results = {}
    for name, shape, dtype in outputs:
        results[name] = result = empty(shape, dtype) if out is None else out
        buffers[name] = result.ravel()
    _run(plan, buffers)
    return results


def call_in_parts(build: Callable[..., Operation], settings: Any, src: Array, **others: Any) -> Array:
    """The dst of `call`, for an operation that treats each image of `src` alone.

    A large batch goes a few images at a time, so that their staged copies stay small, and in cache. But
    the others are staged anew each time, so a part is never small beside them.
    """
    plan, ((_, shape, dtype),), buffers = _prepared(build, settings, {"src": src, **others})
    dst = empty(shape, dtype)
    data = src.nbytes + dst.nbytes
    parts = (
        min(len(src), data // max(PART * plan.engine.seats, 16 * (plan.traffic - data))) if data > PART else 1
    )
    if parts < 2:
        _run(plan, buffers | {"dst": dst.ravel()})
        return dst
    for some, out in zip(np.array_split(src, parts), np.array_split(dst, parts), strict=True):
        call(build, settings, out, src=some, **others)
    return dst


def _prepared(
    build: Any, settings: Any, arrays: dict[str, Any]
) -> tuple[PrimitiveDesc, Any, dict[str, Array]]:
    """The plan; the name, shape and type of each output; and the inputs' buffers."""
    buffers, kinds = {}, []
    for name, array in arrays.items():
        if array is not None:
            buffers[name] = array.ravel()
            kinds.append((name, array.shape, array.dtype))
    try:
        hash(settings)
    except TypeError:
        settings = frozen(settings)
    plan, outputs = _planned(build, _engine.threads, tuple(kinds), *settings)
    return plan, outputs, buffers


def _run(plan: PrimitiveDesc, buffers: dict[str, Array]) -> None:
    run, began = plan.run, time.perf_counter()
    run(plan.engine.team(plan.flops, plan.traffic), scratch(plan.scratch_bytes), **buffers)
    verbose.note("exec", plan, time.perf_counter() - began)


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


def frozen(value: Any) -> Any:
    """A setting that may hold lists or arrays, with tuples instead."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
