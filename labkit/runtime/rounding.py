"""From a tile to a narrower type, by rounding and saturating where `tile.store` would truncate and wrap."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from labkit.runtime import tile
from labkit.runtime.jit import inlined
from labkit.runtime.tile import Emitter, Tile, emits


@intrinsic
def quantized(typing: Any, values: Any, like: Any, down: Any) -> Any:
    """A tile of floats or int32 in the element type of `like`: float32, int32, int8 or uint8.

    An integer is the nearest, with ties to even, or else the one `down`. It saturates, and NaN gives 0.
    """
    source, target = values.dtype, like.dtype

    def narrow(e: Emitter, row: Any, down: Any) -> Any:
        if isinstance(target, types.Float):
            return e.convert(row, source, target)
        if isinstance(source, types.Float):
            row = _rounded(e, row, source, target, down)
        for name, bound in ("smin", target.maxval), ("smax", target.minval):  # LLVM makes packs of these
            row = e.llvm(f"llvm.{name}.v{values.lanes}i32", row.type, row, row.type(bound))
        return e.convert(row, types.int32, target)

    def body(e: Emitter, value: Any, _: Any, down: Any) -> Any:
        return e.tile(narrow(e, row, down) for row in e.rows(value))

    return Tile(target, values.rows, values.cols)(values, like, types.boolean), emits(body)


def _rounded(e: Emitter, x: Any, source: Any, target: Any, down: Any) -> Any:
    """A vector of floats as int32, cut off at the ends of the target's range."""
    builder, suffix = e.builder, f"v{x.type.count}f{source.bitwidth}"
    least, most = x.type(float(target.minval)), x.type(float(target.maxval))
    if target.signed:
        x = builder.select(builder.fcmp_ordered("ord", x, x), x, x.type(0.0))
    x = builder.select(builder.fcmp_ordered(">", x, least), x, least)
    x = builder.select(down, e.llvm(f"llvm.floor.{suffix}", x.type, x), x)
    fits = builder.fcmp_ordered("<", x, most)
    if target.bitwidth < 32:
        x = builder.select(fits, x, most)
    whole = e.convert(e.llvm(f"llvm.rint.{suffix}", x.type, x), source, types.int32)
    # float32 has no 2³¹ - 1, so that end is put in as an integer.
    return whole if target.bitwidth < 32 else builder.select(fits, whole, whole.type(target.maxval))


@inlined
def store_quantized(values: Any, memory: Any, at: int, step: int, rows: int, cols: int, down: bool) -> None:
    """Like `tile.store_part`, for the `quantized` values."""
    tile.store_part(quantized(values, memory, down), memory, at, step, rows, cols)
