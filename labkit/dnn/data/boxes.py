"""A copy between two layouts, cut into boxes: nests of loops that take even steps through both."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from labkit.dnn.core.desc import MemoryDesc


class Loop(NamedTuple):
    """So many steps, each of which moves so many elements in the source and in the destination."""

    size: int
    src: int
    dst: int


class Box(NamedTuple):
    """Some loops, in any order, and the elements at which they start."""

    loops: tuple[Loop, ...]
    src: int = 0
    dst: int = 0

    @property
    def size(self) -> int:
        return math.prod(loop.size for loop in self.loops)


class Ruler(NamedTuple):
    """Where the indices from `origin` on lie along one axis. Each digit is a (place value, stride)."""

    digits: tuple[tuple[int, int], ...]
    origin: int = 0

    @classmethod
    def of(cls, desc: MemoryDesc, axis: int, origin: int = 0) -> "Ruler":
        parts = [part for part in desc.parts if part.axis == axis]
        places = [math.prod(inner.size for inner in parts[i + 1 :]) for i in range(len(parts))]
        return cls(tuple(zip(places, (part.stride for part in parts), strict=True)), origin)

    def at(self, index: int) -> int:
        offset, rest = 0, self.origin + index
        for place, stride in self.digits:
            digit, rest = divmod(rest, place)
            offset += digit * stride
        return offset

    def carries(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The size of each kind of block that ends inside a range, and the index at which one first does."""
        ends = [(place, start + place - (self.origin + start) % place) for place, _ in self.digits]
        return [(place, end) for place, end in ends if place > 1 and end < stop]


def tensor_boxes(src: MemoryDesc, dst: MemoryDesc, corner: Sequence[int]) -> list[Box]:
    """Boxes that take all of `src` to the part of `dst` that starts at the index `corner`."""
    rulers = [(Ruler.of(src, axis), Ruler.of(dst, axis, origin)) for axis, origin in enumerate(corner)]
    return _product([_along(*pair, 0, size) for pair, size in zip(rulers, src.shape, strict=True)])


def padding_boxes(dst: MemoryDesc) -> Iterator[Box]:
    """Boxes that take the first element of a source to all of the padding of `dst`."""
    padded = [math.prod(part.size for part in dst.parts if part.axis == axis) for axis in range(dst.ndim)]
    for axis, size in enumerate(dst.shape):
        if size < padded[axis]:
            ranges = [(size if other == axis else 0, stop) for other, stop in enumerate(padded)]
            yield from _product([_along(Ruler(()), Ruler.of(dst, i), *ends) for i, ends in enumerate(ranges)])


def merged(loops: Sequence[Loop]) -> list[Loop]:
    """The fewest loops that do the same, in the destination's order."""
    result: list[Loop] = []
    for size, src, dst in sorted((loop for loop in loops if loop.size > 1), key=lambda loop: -loop.dst):
        continues = result and result[-1][1:] == (size * src, size * dst)
        result.append(Loop(size * result.pop().size if continues else size, src, dst))
    return result


def _along(src: Ruler, dst: Ruler, start: int, stop: int) -> Iterator[Box]:
    """Boxes for a range of one axis: a loop over the period of its blocks, or else a cut where one ends."""
    while start < stop:
        carries, here = src.carries(start, stop) + dst.carries(start, stop), (src.at(start), dst.at(start))
        period = math.lcm(*(place for place, _ in carries))
        loop = Loop(
            (stop - start) // period, src.at(start + period) - here[0], dst.at(start + period) - here[1]
        )
        if carries and loop.size < 2:
            _, end = max(carries)
            yield from _along(src, dst, start, end)
        else:
            end, inside = start + loop.size * period, _along(src, dst, start, start + period)
            yield from (
                Box((loop, *box.loops), *box[1:]) for box in (inside if carries else [Box((), *here)])
            )
        start = end


def _product(axes: Sequence[Iterator[Box]]) -> list[Box]:
    choices = (zip(*boxes, strict=True) for boxes in itertools.product(*axes))
    return [Box(sum(loops, ()), sum(src), sum(dst)) for loops, src, dst in choices]
