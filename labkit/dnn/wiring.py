"""From a plan to a submitted primitive in one call: the memories and reorders that every network needs."""

from typing import Any

import numpy as np

from labkit.dnn.core.checks import checked
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.formats import row_major
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.dnn.core.primitive import Primitive, numbered, source
from labkit.dnn.core.stream import Stream
from labkit.dnn.data.reorder import Reorder
from labkit.runtime.jit import Array


def connect(stream: Stream, plan: PrimitiveDesc, **arguments: Any) -> Primitive:
    """Submit the plan's primitive, and return it. Arguments are as for `Primitive`, with three liberties.

    An output that is left out gets new memory. An input in another format gets a reorder, which joins the
    stream and so runs every time. A NumPy array, in logical order, is a constant: it is copied now, once.
    """
    checked(stream, Stream, "stream")
    engine, reorders = checked(plan, PrimitiveDesc, "plan").engine, []
    arguments = numbered(arguments)
    for name, desc in plan.arguments.items():
        given = arguments.get(name)
        if given is None:
            if name in plan.outputs:
                arguments[name] = Memory(desc, engine)
        elif isinstance(given, np.ndarray):
            if name in plan.outputs and name not in plan.chosen.updates:
                raise TypeError(
                    f"{name} is an output, so it must be a Memory, or left out: an array is only read"
                )
            _check(name, given.shape, given.dtype, desc)
            arguments[name] = packed(given, desc, engine)
        elif name in plan.inputs and (found := source(given, name).memory.desc) != desc:
            _check(name, found.shape, found.numpy_dtype, desc)
            arguments[name] = Reorder(given, Memory(desc, engine))
            reorders.append(arguments[name])
    primitive = Primitive(plan, **arguments)
    stream.submit([*reorders, primitive])
    return primitive


def packed(source: Array | Memory, desc: MemoryDesc, engine: Engine) -> Memory:
    """New memory of this descriptor, filled now from other memory, or from an array in logical order."""
    if not isinstance(source, Memory):
        source = Memory.from_numpy(
            np.require(source, desc.numpy_dtype, ["C", "A"]), row_major(desc.ndim), engine
        )
    Reorder(source, memory := Memory(desc, engine)).execute()
    return memory


def _check(name: str, shape: tuple[int, ...], dtype: Any, desc: MemoryDesc) -> None:
    """Only the format may differ: a change of type needs scales, which are the caller's to choose."""
    if shape != desc.shape:
        raise ValueError(f"{name} has shape {shape}, but the plan takes {desc.shape}")
    if dtype != desc.numpy_dtype:
        raise TypeError(f"{name} is {dtype}, but the plan takes {desc.numpy_dtype}")
