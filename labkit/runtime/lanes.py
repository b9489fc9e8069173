"""What images and layers ask of the register tile: filter taps, and arithmetic and choices lane by lane.

A comparison gives a mask, which is a tile of booleans. Memory is addressed as in `tile`.
"""

import operator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from labkit.runtime import cpu
from labkit.runtime.emitter import INT, Emitter, emits, spacing
from labkit.runtime.tile import Tile, define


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


@intrinsic(prefer_literal=True)
def slid(typing: Any, acc: Any, weights: Any, memory: Any, at: Any, step: Any, stride: Any) -> Any:
    """acc[i, :] + Σ weights[k, :] × row (i × stride + k) of memory, each of which is loaded once."""
    if not isinstance(stride, types.IntegerLiteral):
        return None

    def body(e: Emitter, total: Any, taps: Any, data: Any, at: Any, step: Any, _: Any) -> Any:
        sums, apart = e.rows(total), stride.literal_value
        stored, reach = e.vector_type(memory.dtype, acc.cols), (acc.rows - 1) * apart + weights.rows
        for row, address in enumerate(e.addresses(memory, data, at, step, reach)):
            values = e.convert(e.load(address, stored), memory.dtype, acc.dtype)
            for k, tap in enumerate(e.rows(taps)):
                if (row - k) % apart == 0 and 0 <= (i := (row - k) // apart) < acc.rows:
                    sums[i] = e.multiply_add(tap, values, sums[i])
        return e.tile(sums)

    return acc(acc, weights, memory, types.intp, spacing(step), stride), emits(body)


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
        function = f"llvm.{name}.v{tile.lanes}f{tile.dtype.bitwidth}"
        return tile(tile), emits(lambda e, x: e.tile(e.llvm(function, row.type, row) for row in e.rows(x)))

    return apply


sqrt, absolute = _function("sqrt"), _function("fabs")
define(operator.truediv, lambda e, x, y: e.builder.fdiv(x, y))
define(operator.and_, lambda e, x, y: e.builder.and_(x, y))
define(operator.or_, lambda e, x, y: e.builder.or_(x, y))
define(operator.lshift, lambda e, x, y: e.builder.shl(x, y))
define(operator.rshift, lambda e, x, y: e.builder.ashr(x, y))


def _operand(tile: Tile, other: Any) -> Any:
    """The type in which `other` meets a tile: the tile's own, or that of one lane."""
    return tile if isinstance(other, Tile) else tile.dtype


def _vectors(e: Emitter, tile: Tile, operand: Any) -> list[Any]:
    """The vectors of a tile, or of one filled with a number."""
    if isinstance(operand.type, ir.ArrayType):
        return e.rows(operand)
    return [e.splat(operand, tile.lanes)] * (tile.rows * tile.pieces)


def _reflect(python_operator: Any, instruction: str) -> None:
    """Let a number stand to the left of a tile of floats."""

    @type_callable(python_operator)
    def signatures(typing: Any) -> Any:
        return lambda x, y: y(y.dtype, y) if isinstance(x, types.Number) and isinstance(y, Tile) else None

    @lower_builtin(python_operator, types.Float, Tile)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, tile = Emitter(context, builder), signature.return_type
        pairs = zip(*(_vectors(e, tile, value) for value in values), strict=True)
        return e.tile(e.arithmetic(instruction, *pair) for pair in pairs)


def _holds(e: Emitter, tile: Tile, symbol: str, x: Any, y: Any) -> Any:
    if isinstance(tile.dtype, types.Float):
        return (e.builder.fcmp_unordered if symbol == "!=" else e.builder.fcmp_ordered)(symbol, x, y)
    return (e.builder.icmp_signed if tile.dtype.signed else e.builder.icmp_unsigned)(symbol, x, y)


def _choose(e: Emitter, tile: Tile, symbol: str, x: Any, y: Any) -> Any:
    return e.builder.select(_holds(e, tile, symbol, y, x), y, x)


def _compare(python_operator: Any, symbol: str) -> None:
    """Let a tile be compared with a tile or a number. As in Python, only != is true of NaN."""

    @type_callable(python_operator)
    def signatures(typing: Any) -> Any:
        return lambda x, y: (
            Tile(types.boolean, x.rows, x.cols)(x, _operand(x, y)) if isinstance(x, Tile) else None
        )

    @lower_builtin(python_operator, Tile, types.Number)
    @lower_builtin(python_operator, Tile, Tile)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, tile = Emitter(context, builder), signature.args[0]
        pairs = zip(*(_vectors(e, tile, value) for value in values), strict=True)
        return e.tile(_holds(e, tile, symbol, *pair) for pair in pairs)


_reflect(operator.sub, "sub")
_reflect(operator.truediv, "div")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _compare(getattr(operator, _name), _symbol)


@intrinsic
def filled(typing: Any, like: Any, number: Any) -> Any:
    """A tile of the type of `like`, with one number in every lane."""
    return like(like, like.dtype), emits(lambda e, _, value: e.tile(_vectors(e, like, value)))


@intrinsic
def where(typing: Any, mask: Any, x: Any, y: Any) -> Any:
    """x in the lanes where the mask is true, and y in the others. One of the two may be a number."""
    tile = x if isinstance(x, Tile) else y

    def body(e: Emitter, *values: Any) -> Any:
        choices = zip(*(_vectors(e, tile, value) for value in values), strict=True)
        return e.tile(e.builder.select(*choice) for choice in choices)

    return tile(mask, _operand(tile, x), _operand(tile, y)), emits(body)


def _extreme(symbol: str) -> Any:
    """An intrinsic that takes y where `y symbol x`, and else x: one instruction on x86."""

    @intrinsic
    def choose(typing: Any, x: Any, y: Any) -> Any:
        def body(e: Emitter, *values: Any) -> Any:
            pairs = zip(*(_vectors(e, x, value) for value in values), strict=True)
            return e.tile(_choose(e, x, symbol, *pair) for pair in pairs)

        return x(x, _operand(x, y)), emits(body)

    return choose


# Of a tile and a tile or number. A NaN on the left is kept, and one on the right is ignored.
maximum, minimum = _extreme(">"), _extreme("<")


@intrinsic
def reinterpreted(typing: Any, tile: Any, like: Any) -> Any:
    """The same bits, as a tile of another number type of the same width."""

    def body(e: Emitter, value: Any, _: Any) -> Any:
        return e.tile(e.builder.bitcast(row, e.vector_type(like.dtype, tile.lanes)) for row in e.rows(value))

    return Tile(like.dtype, tile.rows, tile.cols)(tile, like), emits(body)


@intrinsic
def largest(typing: Any, tile: Any) -> Any:
    """The largest lane of a tile that holds no NaN."""
    return tile.dtype(tile), emits(lambda e, x: _across(e, x, partial(_choose, e, tile, ">")))


@intrinsic
def total(typing: Any, tile: Any) -> Any:
    """The sum of all of a tile's lanes."""
    return tile.dtype(tile), emits(lambda e, x: _across(e, x, partial(e.arithmetic, "add")))


def _across(e: Emitter, tile: Any, combine: Any) -> Any:
    vector = reduce(combine, e.rows(tile))
    while half := vector.type.count // 2:
        vector = combine(*(e.shuffle(vector, vector, range(first, first + half)) for first in (0, half)))
    return e.builder.extract_element(vector, INT(0))


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of one row as an integer, with its first lane in the lowest bit."""

    def body(e: Emitter, value: Any) -> Any:
        (row,) = e.rows(value)
        return e.builder.zext(e.builder.bitcast(row, ir.IntType(mask.cols)), ir.IntType(64))

    return types.uint64(mask), emits(body)
