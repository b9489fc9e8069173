"""Memory: a descriptor, and a buffer that can be replaced."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from labkit.dnn.core import formats
from labkit.dnn.core.checks import checked, whole_numbers
from labkit.dnn.core.desc import MemoryDesc, dtype_name
from labkit.dnn.core.engine import Engine
from labkit.dnn.data.copying import copier
from labkit.runtime.jit import Array
from labkit.runtime.memory import LINE
from labkit.tuned.arguments import empty


class Memory:
    """A tensor on an engine: in a new buffer of zeros, or in `buffer`, as for `attach`."""

    def __init__(self, desc: MemoryDesc, engine: Engine, buffer: Array | None = None) -> None:
        self.desc: MemoryDesc = checked(desc, MemoryDesc, "desc")
        self.engine: Engine = checked(engine, Engine, "engine")
        self._parent: Memory | None = None
        self._offset = 0
        if buffer is None:
            self._flat = _zeros(desc)
        else:
            self.attach(buffer)

    @classmethod
    def from_numpy(cls, array: Array, format: str, engine: Engine) -> "Memory":  # noqa: A002
        """Wrap an array, whose axes are those that a plain `format` lists, without copying it."""
        return cls(_described(array, format), engine, array)

    def attach(self, buffer: Array) -> None:
        """Use another buffer from now on, as do this memory's views and primitives. Its padding is zeroed.

        It has the shape and strides of `array`, or else it is flat and at least `desc.nbytes` long.
        """
        desc, length = self.desc, -(-self.desc.nbytes // self.desc.numpy_dtype.itemsize)
        if self._parent is not None:
            raise ValueError("a view has no buffer of its own: attach one to the memory that it is part of")
        if _wrappable(buffer).dtype != desc.numpy_dtype:
            raise TypeError(f"the buffer is {buffer.dtype}, but the memory is {desc.numpy_dtype}")
        is_flat = buffer.ndim == 1 and buffer.flags.c_contiguous and buffer.size >= length
        if not is_flat and (desc.derived or not _lies_as(buffer, desc)):
            raise ValueError(
                f"a buffer of shape {buffer.shape} and strides {buffer.strides} is not laid out as {desc}"
            )
        if buffer.flags.c_contiguous:
            flat = np.asarray(buffer).reshape(-1)[:length]
        else:
            flat = as_strided(buffer, (length,), (buffer.itemsize,))
        _zero_padding(desc, flat)
        self._flat = flat

    def view(self, shape: Sequence[int], offsets: Sequence[int] | None = None) -> "Memory":
        """The box of this logical `shape` that starts at `offsets`, sharing this memory's buffer."""
        whole, sizes = self.desc, whole_numbers(shape, "shape")
        starts = (0,) * whole.ndim if offsets is None else whole_numbers(offsets, "offsets")
        if whole.derived:
            raise ValueError(f"format {whole.label} has no views")
        if not len(sizes) == len(starts) == whole.ndim:
            raise ValueError(f"a view of shape {whole.shape} needs {whole.ndim} sizes and offsets")
        offset = self._offset
        for axis, (start, size, end) in enumerate(zip(starts, sizes, whole.shape, strict=True)):
            block = formats.parse(whole.format).block(axis)
            if not 0 <= start <= start + size <= end:
                raise ValueError(f"a view of shape {sizes} at {starts} is not inside shape {whole.shape}")
            if start % block or (size % block and start + size < end):
                raise ValueError(f"a view of {whole.format} cannot cut the blocks of {block} on axis {axis}")
            offset += start // block * whole.steps[axis]
        view = object.__new__(Memory)
        view.desc, view.engine = replace(whole, shape=sizes, strides=whole.steps), self.engine
        view._parent, view._offset = self.owner, offset
        return view

    @property
    def owner(self) -> "Memory":
        """The memory whose buffer this one uses."""
        return self._parent or self

    @property
    def buffer(self) -> Array:
        """The flat buffer, from the tensor's first element."""
        return self._parent._flat[self._offset :][: self.desc.span] if self._parent else self._flat

    @property
    def array(self) -> Array:
        """The buffer as an array of the format's physical axes, without a copy.

        It is read-only if numbers derived from it follow, since a write would leave those stale.
        """
        array = self.desc.array(self.buffer)
        if self.desc.derived:
            array.flags.writeable = False
        return array

    def to_numpy(self, format: str | None = None) -> Array:  # noqa: A002
        """A new array of the physical axes of `format`. By default they are the logical ones."""
        target = self.desc.as_(formats.row_major(self.desc.ndim) if format is None else format)
        result = empty(tuple(part.size for part in target.parts), target.numpy_dtype)
        copier(self.desc, target)(self.engine.team(0, 2 * target.nbytes), self.buffer, result.reshape(-1))
        return result

    def __repr__(self) -> str:
        return f"Memory({self.desc})"


def _zeros(desc: MemoryDesc) -> Array:
    dtype, nbytes = desc.numpy_dtype, desc.nbytes
    try:
        memory = np.zeros(nbytes + 2 * LINE, np.uint8)
    except (MemoryError, ValueError):
        raise ValueError(f"{desc} does not fit in memory: it needs {nbytes / 1e9:,.1f} GB") from None
    return np.ndarray(-(-nbytes // dtype.itemsize), dtype, memory, -memory.ctypes.data % LINE)


def _wrappable(array: Any) -> Array:
    if np.ma.is_masked(checked(array, np.ndarray, "the array")):
        raise TypeError("the array has masked elements; choose their values with .filled()")
    backwards = any(stride < 0 and size > 1 for size, stride in zip(array.shape, array.strides, strict=True))
    if backwards or not array.flags.aligned:
        raise ValueError("a reversed or misaligned array cannot be wrapped; pass its .copy()")
    return array


def _described(array: Array, name: str) -> MemoryDesc:
    order, blocks = formats.parse(checked(name, str, "format"))
    if blocks:
        raise ValueError(f"an array's shape does not tell that of {name}: use Memory(desc, engine, array)")
    if len(order) != _wrappable(array).ndim:
        raise ValueError(f"format {name!r} does not have the {array.ndim} axes of shape {array.shape}")
    places = [order.index(axis) for axis in range(array.ndim)]
    strides = (
        None if array.flags.c_contiguous else tuple(abs(array.strides[i]) // array.itemsize for i in places)
    )
    return MemoryDesc(tuple(array.shape[i] for i in places), dtype_name(array.dtype), name, strides=strides)


def _lies_as(array: Array, desc: MemoryDesc) -> bool:
    return array.shape == tuple(part.size for part in desc.parts) and all(
        part.size == 1 or not desc.size or stride == part.stride * array.itemsize
        for part, stride in zip(desc.parts, array.strides, strict=True)
    )


def _zero_padding(desc: MemoryDesc, flat: Array) -> None:
    """Zero what the last block along each axis holds beyond the tensor's end."""
    form = formats.parse(desc.format)
    for axis in {axis for axis, _ in form.blocks if desc.size and desc.shape[axis] % form.block(axis)}:
        digits = [i for i, part in enumerate(desc.parts) if part.axis == axis]
        last = np.moveaxis(desc.array(flat), digits, range(len(digits)))[-1]
        within = last.shape[: len(digits) - 1]
        padding = np.arange(form.block(axis)).reshape(within) >= desc.shape[axis] % form.block(axis)
        if last[padding].any():
            if not flat.flags.writeable:
                raise ValueError(f"the buffer is read-only, and the padding of {desc} in it is not zero")
            last[padding] = 0
