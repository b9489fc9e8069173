"""Runs one operation on NumPy arrays in logical order, with each buffer ending at a page that would crash."""

import numpy as np

from labkit import dnn
from labkit.dnn.core.formats import row_major
from tests.tuned.arrays import fenced


def desc(*shape, dtype="f32", form="any"):
    return dnn.MemoryDesc(shape, dtype, form)


def like(array, form="any"):
    return dnn.MemoryDesc(array.shape, array.dtype, form)


def memory_of(desc, engine, values=None):
    """Memory that holds `values`, or else rubbish that no kernel should keep."""
    dtype = desc.numpy_dtype
    rubbish = np.full(-(-desc.nbytes // dtype.itemsize), np.nan if dtype.kind == "f" else 77, dtype)
    memory = dnn.Memory(desc, engine, fenced(rubbish))
    if values is not None:
        plain = dnn.Memory.from_numpy(np.array(values, dtype), row_major(desc.ndim), engine)
        dnn.Reorder(plain, memory).execute()
    return memory


def run(op, *, attr=None, threads=None, **arrays):
    """Every output of `op`, by name. An array named after an output is what that holds beforehand."""
    engine = dnn.Engine("cpu", threads)
    hint = None if op.is_forward else dnn.PrimitiveDesc(op.replace(prop="training"), engine)
    plan = dnn.PrimitiveDesc(op, engine, attr, hint)
    assert arrays.keys() <= plan.arguments.keys()
    names = [name for name in plan.arguments if name in arrays or name in plan.outputs]
    memories = {name: memory_of(plan.arguments[name], engine, arrays.get(name)) for name in names}
    dnn.Stream(engine).submit(dnn.Primitive(plan, **memories)).wait()
    return {name: memories[name].to_numpy() for name in plan.outputs}


def finite_difference(function, x, direction, step=1e-6):
    """The derivative of a float64 scalar `function` at `x`, along `direction`."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)
