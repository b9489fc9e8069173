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
from labkit.runtime.tile import Emitter, Tile, define, emits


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


@intrinsic(prefer_literal=True)
def taps(typing: Any, acc: Any, n: Any, weights: Any, first: Any, memory: Any, at: Any, step: Any) -> Any:
    """acc[i, :] + the sum over k < n of weights[first + k] * (memory's row i + k).

    Each row of memory is loaded once, and feeds up to n rows of the tile. n must be known when compiling.
    """
    if not isinstance(n, types.IntegerLiteral):
        return None

    def body(e: Emitter, total: Any, _: Any, scalars: Any, first: Any, data: Any, at: Any, step: Any) -> Any:
        places = e.addresses(weights, scalars, first, first.type(1), n.literal_value)
        scales, sums = [e.splat(e.builder.load(place), acc.cols) for place in places], e.rows(total)
        for row, address in enumerate(e.addresses(memory, data, at, step, acc.rows + len(scales) - 1)):
            pixels = e.load(address, sums[0].type)
            for k, scale in enumerate(scales):
                if 0 <= row - k < acc.rows:
                    sums[row - k] = e.multiply_add(scale, pixels, sums[row - k])
        return e.tile(sums)

    return acc(acc, n, weights, types.intp, memory, types.intp, types.intp), emits(body)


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
