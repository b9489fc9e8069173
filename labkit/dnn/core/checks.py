"""The checks that descriptors share. Each names the argument that it refuses."""

import math
import numbers
import operator
from collections.abc import Collection
from typing import Any


def checked(value: Any, kind: type, name: str) -> Any:
    """`value`, if it is of this `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def one_of(value: Any, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def real(value: Any, name: str) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")


def whole_numbers(values: Any, name: str) -> tuple[int, ...]:
    """`values` as a tuple of ints."""
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} must be made of whole numbers, not {values!r}") from None


def whole(value: Any, name: str) -> int:
    """`value` as an int."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
