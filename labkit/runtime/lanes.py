"""What images ask of the register tile: filter taps, and choices made lane by lane.

A comparison gives a mask, which is a tile of booleans. Memory is addressed as in `tile`.
"""

import operator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from labkit.runtime import cpu
from labkit.runtime.tile import INT, Emitter, Tile, define, emits


@intrinsic(prefer_literal=True)
def registers(typing: Any, like: Any, rows: Any, across: Any) -> Any:
    """A tile of zeros with the element type of `like`, each of whose rows fills `across` registers."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(across, types.IntegerLiteral)):
        return None
    cols = across.literal_value * cpu.SIMD.width * 8 // like.dtype.bitwidth
    tile = Tile(like.dtype, rows.literal_value, cols)
    return tile(like, rows, across), emits(lambda e, *_: e.context.get_value_type(tile)(None))


@intrinsic
def count(typing: Any, tile: Any) -> Any:
    """How many lanes each row of a tile has."""
    return types.intp(tile), emits(lambda e, _: e.context.get_constant(types.intp, tile.cols))


def _taps(n: int, down: bool) -> Any:
    """An intrinsic that adds to a tile n shifted copies of memory, times weights[first], [first + 1], ...

    The shifts go `down` memory's rows, each of which is loaded once, or else along them. Then only the two
    outer shifts are loaded, and the others are shuffled out of those.
    """

    @intrinsic
    def add(typing: Any, acc: Any, weights: Any, first: Any, memory: Any, at: Any, step: Any) -> Any:
        def body(e: Emitter, total: Any, scalars: Any, first: Any, data: Any, at: Any, step: Any) -> Any:
            places = e.addresses(weights, scalars, first, first.type(1), n)
            scales, sums = [e.splat(e.builder.load(place), acc.cols) for place in places], e.rows(total)
            stored = e.vector_type(memory.dtype, acc.cols)
            for row, address in enumerate(e.addresses(memory, data, at, step, acc.rows + down * (n - 1))):
                ends = [address] if down else [address, e.builder.gep(address, [INT(n - 1)])]
                loaded = [e.convert(e.load(end, stored), memory.dtype, acc.dtype) for end in ends]
                for k, scale in enumerate(scales):
                    i, shift = (row - k, 0) if down else (row, k)
                    picks = [
                        j + shift + (j >= acc.cols - shift) * (acc.cols - n + 1) for j in range(acc.cols)
                    ]
                    pixels = loaded[-1] if shift == n - 1 else e.shuffle(loaded[0], loaded[-1], picks)
                    if 0 <= i < acc.rows:
                        sums[i] = e.multiply_add(scale, pixels, sums[i])
            return e.tile(sums)

        return acc(acc, weights, types.intp, memory, types.intp, types.intp), emits(body)

    return add


one_tap, two_down, three_down, four_along = _taps(1, True), _taps(2, True), _taps(3, True), _taps(4, False)


@intrinsic
def folded(typing: Any, tile: Any) -> Any:
    """The sum of a tile's rows, as a tile of one row."""

    def body(e: Emitter, value: Any) -> Any:
        return e.tile([reduce(lambda x, y: e.arithmetic("add", x, y), e.rows(value))])

    return Tile(tile.dtype, 1, tile.cols)(tile), emits(body)


def _function(name: str) -> Any:
    """An intrinsic that applies one of LLVM's functions to every lane of a tile of floats."""

    @intrinsic
    def apply(typing: Any, tile: Any) -> Any:
        function = f"llvm.{name}.v{tile.cols}f{tile.dtype.bitwidth}"
        return tile(tile), emits(lambda e, x: e.tile(e.llvm(function, row.type, row) for row in e.rows(x)))

    return apply


sqrt, absolute = _function("sqrt"), _function("fabs")
define(operator.truediv, lambda e, x, y: e.builder.fdiv(x, y))
define(operator.and_, lambda e, x, y: e.builder.and_(x, y))


@intrinsic
def at_least(typing: Any, x: Any, y: Any) -> Any:
    """The mask of x >= y, for tiles of floats; false where either is NaN."""

    def body(e: Emitter, left: Any, right: Any) -> Any:
        pairs = zip(e.rows(left), e.rows(right), strict=True)
        return e.tile(e.builder.fcmp_ordered(">=", *pair) for pair in pairs)

    return Tile(types.boolean, x.rows, x.cols)(x, x), emits(body)


@intrinsic
def where(typing: Any, mask: Any, x: Any, y: Any) -> Any:
    """x in the lanes where the mask is true, and y in the others."""

    def body(e: Emitter, *tiles: Any) -> Any:
        return e.tile(e.builder.select(*rows) for rows in zip(*map(e.rows, tiles), strict=True))

    return x(mask, x, x), emits(body)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of one row as an integer, with its first lane in the lowest bit."""

    def body(e: Emitter, value: Any) -> Any:
        (row,) = e.rows(value)
        return e.builder.zext(e.builder.bitcast(row, ir.IntType(mask.cols)), ir.IntType(64))

    return types.uint64(mask), emits(body)
