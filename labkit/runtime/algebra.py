"""Linear algebra on register tiles: outer products, sums and transposition."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from labkit.runtime import cpu
from labkit.runtime.emitter import Emitter, emits, spacing
from labkit.runtime.tile import Tile

HAS_PAIRS = cpu.X86  # whether `rank2` is faster than two `rank1`
HAS_AVX2 = cpu.SIMD.name == "avx2" and "avx2" in cpu.FEATURES  # and nothing wider is in use
HAS_VNNI = {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(cpu.SIMD.name) in cpu.FEATURES
# Whether to use `rank4`. AVX-512 forced on a processor without it stands for one with VNNI, so as to test that.
HAS_QUADS = HAS_VNNI or (cpu.SIMD.name == "avx512" and "avx512f" not in cpu.FEATURES)


def _outer_product(name: str, multiply_add: Callable[[Emitter, Any, Any, Any], Any]) -> Any:
    def update(typing: Any, acc: Any, a: Any, at: Any, step: Any, row: Any) -> Any:
        def body(e: Emitter, total: Any, data: Any, at: Any, step: Any, vector: Any) -> Any:
            values = map(e.builder.load, e.addresses(a, data, at, step, acc.rows))
            scales = [e.splat(e.context.cast(e.builder, x, a.dtype, acc.dtype), acc.lanes) for x in values]
            if multiply_add is _add_pairs and HAS_AVX2 and acc.lanes >= 8:
                scales = [_loaded_as_float(e, scale) for scale in scales]
            factors = zip(itertools.product(scales, e.rows(vector)), e.rows(total), strict=True)
            return e.tile(multiply_add(e, s, x, t) for (s, x), t in factors)

        return acc(acc, a, types.intp, spacing(step), row), emits(body)

    update.__name__ = name  # the compile cache tells closures apart by the names of what they capture
    return intrinsic(update)


def _loaded_as_float(e: Emitter, splat: Any) -> Any:
    """On AMD's cores, a broadcast of integers takes a slot of arithmetic, and one of floats does not."""
    register = e.builder.bitcast(e.shuffle(splat, splat, range(8)), e.vector_type(types.float32, 8))
    return e.builder.bitcast(e.joined([e.hidden(register, "x")] * (splat.type.count // 8)), splat.type)


def _add_pairs(e: Emitter, x: Any, y: Any, total: Any) -> Any:
    """LLVM knows this pattern as one or two x86 instructions."""
    halves = e.vector_type(types.int16, 2 * total.type.count)
    x, y = (e.convert(e.builder.bitcast(words, halves), types.int16, types.int32) for words in (x, y))
    return e.builder.add(total, _add_neighbours(e, e.builder.mul(x, y)))


def _add_quads(e: Emitter, x: Any, y: Any, total: Any) -> Any:
    if not HAS_VNNI:
        quarters = e.vector_type(types.int8, 4 * total.type.count)
        x, y = (
            e.convert(e.builder.bitcast(words, quarters), byte, types.int32)
            for words, byte in ((x, types.uint8), (y, types.int8))
        )
        return e.builder.add(total, _add_neighbours(e, _add_neighbours(e, e.builder.mul(x, y))))
    lanes = cpu.SIMD.width // 4
    name, register = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", e.vector_type(types.int32, lanes)
    parts = [range(first, first + lanes) for first in range(0, total.type.count, lanes)]
    return e.joined(
        [e.llvm(name, register, *(e.shuffle(v, v, part) for v in (total, x, y))) for part in parts]
    )


def _add_neighbours(e: Emitter, x: Any) -> Any:
    return e.arithmetic("add", *(e.shuffle(x, x, range(first, x.type.count, 2)) for first in (0, 1)))


# rank1(acc, a, at, step, row) is acc[i, :] + a[at + i * step] * row[0, :], the heart of every matrix product.
# The others multiply int32 words that `fused` made, and add up the products within each word.
rank1 = _outer_product("rank1", Emitter.multiply_add)
rank2 = _outer_product("rank2", _add_pairs)  # two int16 in every word
rank4 = _outer_product("rank4", _add_quads)  # four uint8 in a's words, four int8 in row's


def linear_map(*matrices: Sequence[Sequence[float]]) -> Any:
    """An intrinsic that multiplies a tile, from the left, by each of these matrices in turn.

    Their entries are compiled in: a zero costs nothing, and ±1 no product. The tile's width is a power of two.
    """

    def combination(e: Emitter, factors: Sequence[float], rows: list[Any]) -> Any:
        terms = sorted((factor != 1, abs(factor) != 1, i) for i, factor in enumerate(factors) if factor)
        products = (e.arithmetic("mul", rows[i], rows[i].type(factors[i])) for *_, i in terms)
        return reduce(partial(e.arithmetic, "add"), products)

    def apply(typing: Any, tile: Any) -> Any:
        def body(e: Emitter, value: Any) -> Any:
            rows = e.rows(value)
            for matrix in matrices:
                rows = [combination(e, factors, rows) for factors in matrix]
            return e.tile(rows)

        return Tile(tile.dtype, len(matrices[-1]), tile.cols)(tile), emits(body)

    apply.__name__ = f"linear_map_{hashlib.sha256(repr(matrices).encode()).hexdigest()[:12]}"
    return intrinsic(apply)


@intrinsic
def fused(typing: Any, like: Any, tile: Any) -> Any:
    """A tile narrowed into one row like `like`: each lane takes a column, or neighbours in a lone row."""
    bits = like.dtype.bitwidth * like.cols // (tile.rows * tile.cols)

    def body(e: Emitter, _: Any, value: Any) -> Any:
        rows = e.rows(value)
        words = e.vector_type(like.dtype, like.lanes)
        if tile.rows == 1:
            narrow = like.dtype if tile.cols == like.cols else types.Integer.from_bitwidth(bits)
            return e.tile(e.builder.bitcast(e.convert(row, tile.dtype, narrow), words) for row in rows)
        result = words(None)
        for i, row in enumerate(rows):
            field = e.builder.and_(e.convert(row, tile.dtype, like.dtype), words((1 << bits) - 1))
            result = e.builder.or_(result, e.builder.shl(field, words(i * bits)))
        return e.tile([result])

    return like(like, tile), emits(body)


@intrinsic
def row_sums(typing: Any, tile: Any) -> Any:
    """One row that holds the sum of each row of a tile, whose width is a power of two."""

    def body(e: Emitter, value: Any) -> Any:
        sums = e.joined(e.rows(value))
        while sums.type.count > tile.rows:
            sums = _add_neighbours(e, sums)
        return e.tile([sums])

    return Tile(tile.dtype, 1, tile.rows)(tile), emits(body)


@intrinsic
def has_nan(typing: Any, tile: Any) -> Any:
    """Whether any lane is NaN."""

    def body(e: Emitter, value: Any) -> Any:
        found = ir.IntType(tile.lanes)(0)
        for row in e.rows(value) if isinstance(tile.dtype, types.Float) else ():
            found = e.builder.or_(
                found, e.builder.bitcast(e.builder.fcmp_unordered("uno", row, row), found.type)
            )
        return e.builder.icmp_unsigned("!=", found, found.type(0))

    return types.boolean(tile), emits(body)


@intrinsic
def transposed(typing: Any, tile: Any) -> Any:
    """The transpose of a square tile, whose side is a power of two."""
    side = tile.rows
    unit = min(side, 128 // tile.dtype.bitwidth)  # shuffles are quickest within 128 bits

    def body(e: Emitter, value: Any) -> Any:
        rows, lanes = e.rows(value), range(side)
        partners = [i - i % unit + i % unit // 2 for i in lanes]
        zipped = [partners[j] + j % 2 * side for j in lanes]
        halves = zipped, [lane + unit // 2 for lane in zipped]
        for _ in range(unit.bit_length() - 1):  # rounds of interleaving transpose each square of `unit`
            rows = [e.shuffle(rows[p], rows[p + unit // 2], halves[i % 2]) for i, p in enumerate(partners)]
        for size in (unit << doubling for doubling in range((side // unit).bit_length() - 1)):
            upper = [side + j - size if j & size else j for j in lanes]  # swap squares across the diagonal
            halves = upper, [lane + size for lane in upper]
            rows = [e.shuffle(rows[i & ~size], rows[i | size], halves[i & size > 0]) for i in lanes]
        return e.tile(rows)

    return tile(tile), emits(body)


def _weaving(name: str, inverse: bool) -> Any:
    def weave(typing: Any, tile: Any) -> Any:
        picks = [i * tile.cols + j for j in range(tile.cols) for i in range(tile.rows)]
        order = sorted(picks, key=picks.__getitem__) if inverse else picks

        def body(e: Emitter, value: Any) -> Any:
            lanes = e.joined(e.rows(value))
            return e.tile(
                e.shuffle(lanes, lanes, order[i : i + tile.cols]) for i in range(0, len(order), tile.cols)
            )

        return tile(tile), emits(body)

    weave.__name__ = name
    return intrinsic(weave)


# The transposes of a tile of few rows, which keep its shape: `woven` lays its columns end to end.
woven, unwoven = _weaving("woven", False), _weaving("unwoven", True)
