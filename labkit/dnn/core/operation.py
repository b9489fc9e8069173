"""What every operation descriptor is, and what it must work out for a primitive descriptor."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import checked, one_of
from labkit.dnn.core.desc import MemoryDesc
from labkit.runtime.jit import Array
from labkit.runtime.team import Team

# run(team, scratch, **buffers): `scratch` is int64, and each argument is a flat array of its own type.
Run: TypeAlias = Callable[..., None]


class Bindable(ABC):
    """A Run that cuts many views of its buffers, which a primitive need do only once."""

    @abstractmethod
    def bind(self, scratch: Array, **buffers: Array) -> Callable[[Team], None]:
        """The run on these buffers. Only that may read or write them."""

    def __call__(self, team: Team, scratch: Array, **buffers: Array) -> None:
        self.bind(scratch, **buffers)(team)


def bound(run: Run, scratch: Array, buffers: Mapping[str, Array]) -> Callable[[Team], None]:
    """A Run with all of its arguments but the team."""
    if isinstance(run, Bindable):
        return run.bind(scratch, **buffers)
    return lambda team: run(team, scratch, **buffers)


class Unsupported(ValueError):
    """A sound problem for which there is no implementation."""


@dataclass(frozen=True)
class Implementation:
    """One way to do an operation: the formats that its kernels take, and what they cost.

    `prepare` compiles, and returns the function to run. That must write all of each output, padding
    included, and may not count on what `scratch` holds.
    """

    name: str
    inputs: Mapping[str, MemoryDesc]
    outputs: Mapping[str, MemoryDesc]
    prepare: Callable[[], Run]
    flops: int = 0
    scratch_bytes: int = 0
    updates: Collection[str] = ()  # the outputs that it also reads
    in_place: Collection[tuple[str, str]] = ()  # (input, output) pairs that may be the same memory
    optional: Collection[str] = ()  # arguments that a primitive may leave out


@dataclass(frozen=True)
class Operation(ABC):
    """A problem, in logical terms. A subclass checks its fields in `__post_init__`, and allocates nothing.

    Descriptors are always named for the forward pass: in a backward one, `src` also describes `diff_src`.
    """

    kind: ClassVar[str]
    props: ClassVar[tuple[str, ...]] = ("inference", "training", "backward")
    attributes: ClassVar[frozenset[str]] = frozenset()  # the fields of an Attr that it heeds

    prop: str = field(default="inference", kw_only=True)
    _left_out: tuple[str, ...] = field(default=(), init=False, repr=False, compare=False)  # given as None

    def __post_init__(self) -> None:
        one_of(self.prop, self.props, "prop")

    @property
    def is_forward(self) -> bool:
        return not self.prop.startswith("backward")

    @property
    def is_empty(self) -> bool:
        """Whether it has no data to work on, so that any output it has is zero."""
        return any(desc is not None and not desc.size for desc in map(self.wanted, ("src", "src_layer")))

    @property
    @abstractmethod
    def problem(self) -> str:
        """Its sizes, as verbose mode shows them. A forward pass and its backward one have the same."""

    @property
    def auxiliary(self) -> str:
        """Its other settings, likewise."""
        return ""

    @abstractmethod
    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        """Choose an implementation for up to so many threads, or raise Unsupported. `hint` is the forward one."""

    def wanted(self, argument: str) -> MemoryDesc | None:
        """The descriptor that the user gave for an argument, if any."""
        return getattr(self, argument.removeprefix("diff_"), None)

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings, such as `prop="backward"`. What was left out is worked out anew."""
        changes = dict.fromkeys(self._left_out) | changes
        return dataclasses.replace(self, **changes)

    def settle(self, **values: Any) -> None:
        """Store the checked form of some fields."""
        left_out = self._left_out + tuple(name for name in values if getattr(self, name, ...) is None)
        for name, value in (values | {"_left_out": left_out}).items():
            object.__setattr__(self, name, value)


def tensor(desc: Any, name: str, dtypes: Collection[str], shape: tuple[int, ...] | None = None) -> MemoryDesc:
    """`desc`, if it is a descriptor of one of these types, and of this shape if there is one."""
    if checked(desc, MemoryDesc, name).dtype not in dtypes:
        raise Unsupported(f"{name} is {desc.dtype}, but here it must be {' or '.join(dtypes)}")
    if shape is not None and desc.shape != shape:
        raise ValueError(f"{name} has shape {desc.shape}, but the other arguments make it {shape}")
    return desc


def dimensions(desc: MemoryDesc) -> str:
    """A shape, as verbose mode shows it."""
    return "x".join(map(str, desc.shape))
