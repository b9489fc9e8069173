"""Format names, and where they put each element.

A name lists the physical axes, outermost first. A capital counts blocks of that axis, and a suffix such as
`8c` is the position within a block: `nChw8c` is the array [N, ⌈C/8⌉, H, W, 8].
"""

import math
import re
from functools import cache
from typing import NamedTuple

# The logical order of the axes of data, weights, a bias, sequences, states, recurrent weights, and anything.
FAMILIES = "ncdhw", "goidhw", "x", "tnc", "ldsnc", "ldigo", "abcdefgh"
NAME = re.compile(r"([a-zA-Z]+)((?:[1-9]\d{0,2}[a-z])*)")


class Format(NamedTuple):
    """The logical axes in physical order, and then the (axis, size) of each block, outermost first."""

    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...]

    def block(self, axis: int) -> int:
        """How many neighbours along `axis` share a block."""
        return math.prod(size for blocked, size in self.blocks if blocked == axis)


@cache
def parse(name: str) -> Format:
    """The format that `name` stands for."""
    match = NAME.fullmatch(name)
    outer, inner = match.groups() if match else ("?", "")
    letters, blocks = outer.lower(), re.findall(r"(\d+)(\w)", inner)
    family = next((family for family in FAMILIES if set(letters) <= set(family)), None)
    capitals = {letter.lower() for letter in outer if letter.isupper()}
    if family is None or len(set(letters)) < len(letters) or capitals != {letter for _, letter in blocks}:
        raise ValueError(f"{name!r} is no format; expected one such as 'nchw', 'nhwc', 'oihw' or 'nChw8c'")
    logical = sorted(letters, key=family.index)
    return Format(
        tuple(map(logical.index, letters)),
        tuple((logical.index(letter), int(size)) for size, letter in blocks),
    )


def spatial(dimensions: int) -> str:
    """The letters of so many spatial axes."""
    return "dhw"[3 - dimensions :]


def row_major(ndim: int) -> str:
    """The format of a C-contiguous array, whatever its axes mean."""
    return FAMILIES[-1][:ndim]


def channels_first(ndim: int) -> str:
    """The format of a C-contiguous array of data: x, nc, ncw, nchw or ncdhw."""
    return "x" if ndim == 1 else f"nc{spatial(ndim - 2)}" if ndim <= 5 else row_major(ndim)


def channels_last(ndim: int) -> str:
    """The format in which data run fastest: nc, nwc, nhwc or ndhwc."""
    return f"n{spatial(ndim - 2)}c" if 2 <= ndim <= 5 else channels_first(ndim)
