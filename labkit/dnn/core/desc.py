"""Memory descriptors: the shape, number type and layout of a tensor, without its data."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from labkit.dnn.core import formats
from labkit.dnn.core.checks import whole_numbers
from labkit.runtime.jit import Array
from labkit.runtime.memory import LINE
from labkit.runtime.team import Team

DTYPES: dict[str, Any] = {
    "f32": np.dtype("f4"),
    "s32": np.dtype("i4"),
    "s8": np.dtype("i1"),
    "u8": np.dtype("u1"),
}
LARGEST = 1 << 40  # elements


class Part(NamedTuple):
    """One physical axis: a digit of the index along the logical `axis`, each step of which is `stride` long."""

    axis: int
    size: int
    stride: int


class Derived(ABC):
    """Numbers worked out from a tensor, such as Winograd's transformed weights, and stored after it.

    Whatever writes the tensor brings them up to date. A subclass is a frozen dataclass.
    """

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def nbytes(self, desc: "MemoryDesc") -> int: ...

    @abstractmethod
    def derive(self, team: Team, desc: "MemoryDesc", buffer: Array) -> None:
        """Fill `buffer[desc.derived_at :]` from the tensor that lies before it."""


@dataclass(frozen=True, eq=False, repr=False)
class MemoryDesc:
    """A tensor's logical `shape`, its `dtype` (f32, s32, s8 or u8), and its `format`, which may be "any".

    `strides` are in elements, for each logical axis or its blocks; by default the tensor is dense. Two
    descriptors are equal if they put the same numbers in the same places, whatever their formats are called.
    """

    shape: tuple[int, ...]
    dtype: str = "f32"
    format: str = "any"
    strides: tuple[int, ...] | None = field(default=None, kw_only=True)
    derived: Derived | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", whole_numbers(self.shape, "shape"))
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        if not 1 <= self.ndim <= len(formats.FAMILIES[-1]) or min(self.shape) < 0:
            raise ValueError(f"shape must have 1 to 8 sizes, none negative, not {self.shape}")
        if math.prod(filter(None, self.shape)) > LARGEST:
            raise ValueError(f"shape {self.shape} is too large: a tensor has at most 2⁴⁰ elements")
        if not isinstance(self.format, str):
            raise TypeError(f"format must be a name such as 'nchw' or 'any', not {self.format!r}")
        if not self.is_any and len(formats.parse(self.format).order) != self.ndim:
            raise ValueError(
                f"format {self.format!r} does not have the {self.ndim} axes of shape {self.shape}"
            )
        if self.strides is not None:
            object.__setattr__(self, "strides", whole_numbers(self.strides, "strides"))
            if self.is_any or len(self.strides) != self.ndim or min(self.strides) < 0:
                raise ValueError(
                    f"strides {self.strides} need a format, and a step of 0 or more for each axis"
                )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """How many elements the tensor has, without padding."""
        return math.prod(self.shape)

    @property
    def numpy_dtype(self) -> Any:
        return DTYPES[self.dtype]

    @property
    def is_any(self) -> bool:
        return self.format == "any"

    @property
    def is_dense(self) -> bool:
        """Whether it has no gaps, as a view may."""
        return self.strides is None or self == self.as_(self.format)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The physical axes, outermost first."""
        if self.is_any:
            raise ValueError("format 'any' has no layout: use the descriptor that a PrimitiveDesc chose")
        form = formats.parse(self.format)
        sizes = [*((axis, -(-self.shape[axis] // form.block(axis))) for axis in form.order), *form.blocks]
        steps = [math.prod(size for _, size in sizes[i + 1 :]) for i in range(len(sizes))]
        if self.strides is not None:
            steps[: self.ndim] = (self.strides[axis] for axis in form.order)
        return tuple(Part(axis, size, step) for (axis, size), step in zip(sizes, steps, strict=True))

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """The stride of each logical axis, or of its blocks."""
        return tuple(part.stride for part in sorted(self.parts[: self.ndim]))

    @cached_property
    def span(self) -> int:
        """The elements from the tensor's first to its last, with padding and gaps."""
        return 1 + sum((part.size - 1) * part.stride for part in self.parts) if self.size else 0

    @cached_property
    def overlaps_itself(self) -> bool:
        """Whether two elements may share a place, as in a broadcast array."""
        reach = 0
        for stride, size in sorted((part.stride, part.size) for part in self.parts if part.size > 1):
            if self.size and stride <= reach:
                return True
            reach += (size - 1) * stride
        return False

    @property
    def derived_at(self) -> int:
        """The element at which the derived numbers start."""
        return self.span + -self.span % (LINE // self.numpy_dtype.itemsize)

    @cached_property
    def nbytes(self) -> int:
        """The size of the buffer that it needs."""
        if self.derived is None:
            return self.span * self.numpy_dtype.itemsize
        return self.derived_at * self.numpy_dtype.itemsize + self.derived.nbytes(self)

    @property
    def label(self) -> str:
        """The format, as verbose mode shows it."""
        suffix = f"+{self.derived.name}" if self.derived else "" if self.is_dense else "(view)"
        return self.format + suffix

    def array(self, buffer: Array) -> Array:
        """A flat buffer, seen as an array of the physical axes."""
        _, sizes, strides = zip(*self.parts, strict=True)
        return as_strided(buffer, sizes, [stride * buffer.itemsize for stride in strides])

    def as_(self, form: str, dtype: str | None = None, derived: Derived | None = None) -> "MemoryDesc":
        """A dense tensor of the same shape, in another format and perhaps of another type."""
        return MemoryDesc(self.shape, dtype or self.dtype, form, derived=derived)

    def or_(self, form: str) -> "MemoryDesc":
        """This descriptor, with `form` in place of "any"."""
        return self.as_(form) if self.is_any else self

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        if self.is_any or not self.size:
            return self.shape, self.dtype, self.is_any, self.derived
        digits: list[Part] = []
        for part in sorted((part for part in self.parts if part.size > 1), key=lambda part: part.axis):
            if digits and (digits[-1].axis, digits[-1].stride) == (part.axis, part.size * part.stride):
                part = part._replace(size=part.size * digits.pop().size)
            digits.append(part)
        return self.shape, self.dtype, tuple(digits), self.derived

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"MemoryDesc({self.shape}, {self.dtype!r}, {self.label!r})"


def dtype_name(dtype: Any) -> str:
    """The name of a number type, given that name or NumPy's type."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return dtype
    for name, known in DTYPES.items():
        if dtype in (known.name, known.type):
            return name
    raise TypeError(f"dtype must be f32, s32, s8 or u8 (float32, int32, int8 or uint8), not {dtype}")
