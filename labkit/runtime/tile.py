"""The register tile: a Numba value that holds a small block of numbers in SIMD registers.

A tile is `rows` rows of `cols` numbers, and is immutable: every operation returns a new one. Memory is an
array or a pointer, addressed in elements from its first: row i of a tile lies at `at + i * step`, or, if
`step` is a pointer to offsets, at `at + step[i]`. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from labkit.runtime import cpu
from labkit.runtime.emitter import INT, Emitter, emits, spacing


class Tile(types.Type):
    def __init__(self, dtype: Any, rows: int, cols: int) -> None:
        self.dtype, self.rows, self.cols = dtype, rows, cols
        self.lanes = cols & -cols  # LLVM takes other lengths apart lane by lane, so such a row is in pieces
        self.pieces = cols // self.lanes
        super().__init__(f"Tile({dtype}, {rows}, {cols})")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        piece = ir.VectorType(manager.lookup(tile.dtype).get_value_type(), tile.lanes)
        super().__init__(manager, tile, ir.ArrayType(piece, tile.rows * tile.pieces))


def _suffix(dtype: Any, lanes: int) -> str:
    return f"v{lanes}{'f' if isinstance(dtype, types.Float) else 'i'}{dtype.bitwidth}"


@intrinsic(prefer_literal=True)
def zeros(typing: Any, like: Any, rows: Any, cols: Any) -> Any:
    """A tile of zeros with the element type of `like`. Its shape must be known when compiling."""
    if not (isinstance(rows, types.IntegerLiteral) and isinstance(cols, types.IntegerLiteral)):
        return None
    tile = Tile(like.dtype, rows.literal_value, cols.literal_value)
    return tile(like, rows, cols), emits(lambda e, *_: e.context.get_value_type(tile)(None))


def _pieces(e: Emitter, tile: Tile, addresses: list[Any]) -> list[Any]:
    return [e.builder.gep(row, [INT(j)]) for row in addresses for j in range(0, tile.cols, tile.lanes)]


def _read(e: Emitter, tile: Tile, memory: Any, addresses: list[Any], masks: Any = None) -> Any:
    stored = e.vector_type(memory.dtype, tile.lanes)
    name = f"llvm.masked.load.{_suffix(memory.dtype, tile.lanes)}.p0"
    rows = [
        e.llvm(name, stored, address, INT(1), masks[i], stored(None)) if masks else e.load(address, stored)
        for i, address in enumerate(_pieces(e, tile, addresses))
    ]
    return e.tile(e.convert(row, memory.dtype, tile.dtype) for row in rows)


def _write(e: Emitter, tile: Tile, value: Any, memory: Any, addresses: list[Any], masks: Any = None) -> None:
    addresses = _pieces(e, tile, addresses)
    name = f"llvm.masked.store.{_suffix(memory.dtype, tile.lanes)}.p0"
    for i, row in enumerate(e.convert(row, tile.dtype, memory.dtype) for row in e.rows(value)):
        if masks:
            e.llvm(name, ir.VoidType(), row, addresses[i], INT(1), masks[i])
        else:
            e.store(row, addresses[i])


def _write_in_steps(
    e: Emitter, tile: Tile, value: Any, memory: Any, addresses: list[Any], *corner: Any
) -> None:
    """Write a corner by way of the stack, in one step for each bit of its width.

    Before AVX-512, a masked store takes dozens of instructions, or as long.
    """
    builder, (inside, cols) = e.builder, corner
    copy = cgutils.alloca_once(builder, e.context.get_value_type(memory.dtype), tile.rows * tile.cols)
    sources = [builder.gep(copy, [INT(i * tile.cols)]) for i in range(tile.rows)]
    _write(e, tile, value, memory, sources)
    targets = [builder.select(*choice) for choice in zip(inside, addresses, sources, strict=True)]
    for name, bound in ("smin", tile.cols), ("smax", 0):
        cols = e.llvm(f"llvm.{name}.i64", cols.type, cols, cols.type(bound))
    for size in (1 << bit for bit in range(tile.cols.bit_length())):
        with builder.if_then(cgutils.is_true(builder, builder.and_(cols, cols.type(size)))):
            first, vector = builder.and_(cols, cols.type(-2 * size)), e.vector_type(memory.dtype, size)
            for source, target in zip(sources, targets, strict=True):
                e.store(e.load(builder.gep(source, [first]), vector), builder.gep(target, [first]))


def _in_corner(
    e: Emitter, tile: Tile, addresses: list[Any], rows: Any, cols: Any, access: Any, instead: Any = None
) -> None:
    """Emit `access(addresses, masks)` for the top left rows × cols corner. A whole tile goes without masks.

    A row outside is pointed at the first: on a page that is not mapped, even a masked access is very slow.
    `instead(addresses, which rows are inside, cols)` takes the place of an access with masks.
    """
    builder = e.builder
    inside = [builder.icmp_signed("<", rows.type(i), rows) for i in range(tile.rows)]
    is_whole = builder.and_(inside[-1], builder.icmp_signed(">=", cols, cols.type(tile.cols)))

    def masked(addresses: list[Any], inside: list[Any], cols: Any) -> None:
        starts = range(0, tile.cols, tile.lanes)
        masks = [e.first(builder.sub(cols, cols.type(j)), tile.lanes) for j in starts]
        near = [builder.select(row, at, addresses[0]) for row, at in zip(inside, addresses, strict=True)]
        access(near, [builder.select(row, mask, mask.type(None)) for row in inside for mask in masks])

    with builder.if_else(is_whole, likely=True) as (whole, ragged):
        with whole:
            access(addresses, None)
        with ragged:
            (instead or masked)(addresses, inside, cols)


@intrinsic
def converted(typing: Any, tile: Any, like: Any) -> Any:
    """A tile in the element type of `like`."""

    def body(e: Emitter, value: Any, _: Any) -> Any:
        return e.tile(e.convert(row, tile.dtype, like.dtype) for row in e.rows(value))

    return Tile(like.dtype, tile.rows, tile.cols)(tile, like), emits(body)


@intrinsic
def load(typing: Any, like: Any, memory: Any, at: Any, step: Any) -> Any:
    """A tile of the type of `like`, read from memory and converted."""

    def body(e: Emitter, _: Any, data: Any, at: Any, step: Any) -> Any:
        return _read(e, like, memory, e.addresses(memory, data, at, step, like.rows))

    return like(like, memory, types.intp, spacing(step)), emits(body)


@intrinsic
def store(typing: Any, tile: Any, memory: Any, at: Any, step: Any) -> Any:
    """Convert a tile to memory's type, and write it."""

    def body(e: Emitter, value: Any, data: Any, at: Any, step: Any) -> None:
        _write(e, tile, value, memory, e.addresses(memory, data, at, step, tile.rows))

    return types.void(tile, memory, types.intp, spacing(step)), emits(body)


@intrinsic
def load_part(typing: Any, like: Any, memory: Any, at: Any, step: Any, rows: Any, cols: Any) -> Any:
    """Like `load`, but touching only the top left rows × cols corner. The rest is zero."""

    def body(e: Emitter, value: Any, data: Any, at: Any, step: Any, rows: Any, cols: Any) -> Any:
        slot = cgutils.alloca_once(e.builder, value.type)

        def read(addresses: list[Any], masks: Any) -> None:
            e.builder.store(_read(e, like, memory, addresses, masks), slot)

        _in_corner(e, like, e.addresses(memory, data, at, step, like.rows), rows, cols, read)
        return e.builder.load(slot)

    return like(like, memory, types.intp, spacing(step), types.intp, types.intp), emits(body)


@intrinsic
def store_part(typing: Any, tile: Any, memory: Any, at: Any, step: Any, rows: Any, cols: Any) -> Any:
    """Like `store`, but touching only the top left rows × cols corner."""

    def body(e: Emitter, value: Any, data: Any, at: Any, step: Any, rows: Any, cols: Any) -> None:
        addresses = e.addresses(memory, data, at, step, tile.rows)
        write, in_steps = (partial(way, e, tile, value, memory) for way in (_write, _write_in_steps))
        _in_corner(e, tile, addresses, rows, cols, write, None if cpu.SIMD.name == "avx512" else in_steps)

    return types.void(tile, memory, types.intp, spacing(step), types.intp, types.intp), emits(body)


def define(python_operator: Any, lanewise: Callable[[Emitter, Any, Any], Any]) -> None:
    """Give tiles a binary operator, whose right side is a tile of the same type or a number."""

    @type_callable(python_operator)
    def signatures(typing: Any) -> Any:
        return lambda x, y: x(x, x if isinstance(y, Tile) else x.dtype) if isinstance(x, Tile) else None

    @lower_builtin(python_operator, Tile, types.Any)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, (x, y), (left, right) = Emitter(context, builder), signature.args, values
        others = e.rows(right) if y == x else [e.splat(right, x.lanes)] * (x.rows * x.pieces)
        return e.tile(lanewise(e, *pair) for pair in zip(e.rows(left), others, strict=True))


define(operator.add, lambda e, x, y: e.arithmetic("add", x, y))
define(operator.sub, lambda e, x, y: e.arithmetic("sub", x, y))
define(operator.mul, lambda e, x, y: e.arithmetic("mul", x, y))
