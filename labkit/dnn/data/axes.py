"""Small questions about a tensor's axes."""

from typing import Any

from labkit.dnn.core.checks import whole
from labkit.dnn.core.desc import MemoryDesc


def axis_of(value: Any, ndim: int, name: str = "axis") -> int:
    """The axis that `value` names. A negative one counts from the end."""
    axis = whole(value, name)
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name} must be from {-ndim} to {ndim - 1}, not {axis}")
    return axis % ndim


def unblocked(desc: MemoryDesc) -> str:
    """The plain format that has the axes in the same order."""
    return desc.format[: desc.ndim].lower()
