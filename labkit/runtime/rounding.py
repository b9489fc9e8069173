"""From a tile to a narrower type, by rounding and saturating where `tile.store` would truncate and wrap."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from labkit.runtime import cpu, tile
from labkit.runtime.emitter import Emitter, emits
from labkit.runtime.jit import inlined
from labkit.runtime.tile import Tile


@intrinsic
def quantized(typing: Any, values: Any, like: Any, down: Any) -> Any:
    """A tile of floats or int32 in the element type of `like`: float32, int32, int8 or uint8.

    An integer is the nearest, with ties to even, or else the one `down`. It saturates, and NaN gives 0.
    """
    source, target = values.dtype, like.dtype

    def narrow(e: Emitter, row: Any) -> Any:
        if isinstance(target, types.Float):
            return e.convert(row, source, target)
        if isinstance(source, types.Float):
            row = _nearest(e, row, source, target)
        for name, bound in ("smin", target.maxval), ("smax", target.minval):  # LLVM makes packs of these
            row = e.llvm(f"llvm.{name}.v{values.lanes}i32", row.type, row, row.type(bound))
        return e.convert(row, types.int32, target)

    def body(e: Emitter, value: Any, _: Any, down: Any) -> Any:
        if isinstance(source, types.Float) and isinstance(target, types.Integer):
            slot = cgutils.alloca_once_value(e.builder, value)
            with cgutils.if_unlikely(e.builder, down):
                floor = f"llvm.floor.v{values.lanes}f{source.bitwidth}"
                e.builder.store(e.tile(e.llvm(floor, row.type, row) for row in e.rows(value)), slot)
            value = e.builder.load(slot)
        return e.tile(narrow(e, row) for row in e.rows(value))

    return Tile(target, values.rows, values.cols)(values, like, types.boolean), emits(body)


def _nearest(e: Emitter, x: Any, source: Any, target: Any) -> Any:
    """A vector of floats as int32, cut off at about the ends of the target's range."""
    builder, suffix = e.builder, f"v{x.type.count}f{source.bitwidth}"
    least = x.type(float(target.minval or -1))  # with a bound of 0, LLVM takes two instructions
    most, words = x.type(float(target.maxval)), e.vector_type(types.int32, x.type.count)
    if target.signed:
        x = builder.select(builder.fcmp_ordered("ord", x, x), x, x.type(0.0))
    x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
    fits = builder.fcmp_ordered("<", x, most)
    if target.bitwidth < 32:
        x = builder.select(fits, x, most)
    if cpu.X86:
        whole = e.llvm(f"llvm.lrint.v{words.count}i32.{suffix}", words, x)
    else:
        whole = builder.fptosi(e.llvm(f"llvm.rint.{suffix}", x.type, x), words)
    # float32 has no 2³¹ - 1, so that end is put in as an integer.
    return whole if target.bitwidth < 32 else builder.select(fits, whole, whole.type(target.maxval))


@inlined
def store_quantized(values: Any, memory: Any, at: int, step: int, rows: int, cols: int, down: bool) -> None:
    """Like `tile.store_part`, for the `quantized` values."""
    tile.store_part(quantized(values, memory, down), memory, at, step, rows, cols)
