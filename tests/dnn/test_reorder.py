"""Reorders: between layouts, and between number types."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from labkit import dnn
from labkit.dnn.core.desc import DTYPES, Derived
from labkit.dnn.data.reorder import Reordering
from tests.dnn.reference_data import laid_out, quantized
from tests.dnn.running import like, memory_of, run
from tests.tuned.arrays import fenced, read_only

ENGINE = dnn.Engine("cpu")
DATA = "nchw", "nhwc", "chwn", "nChw8c", "nChw16c", "nChw3c", "NChw2n4c"
WEIGHTS = "oihw", "hwio", "Ohwi16o", "Ohwi24o", "OIhw8i8o", "OIhw8o8i", "OIhw4i16o4i", "OhwI16o2i"
EDGES = [
    0.5,
    1.5,
    2.5,
    -0.5,
    -1.5,
    -1e-9,
    126.5,
    127.5,
    -128.5,
    254.5,
    255.5,
    2**31 - 128,
    2**31,
    -(2**31),
    -3e9,
]


def random(shape, dtype, seed=0):
    """Any bits at all, or for f32 numbers that lie around the range of a byte."""
    rng = np.random.default_rng(seed)
    if dtype == "f32":
        return rng.normal(0, 100, shape).astype(np.float32)
    return rng.integers(-(2**31), 2**31, shape).astype(DTYPES[dtype])


def check_copy(values, old, new, threads=None):
    engine, expected = dnn.Engine("cpu", threads), laid_out(values, new)
    src = dnn.Memory(like(values, old), engine, fenced(laid_out(values, old)))
    dst = dnn.Memory(like(values, new), engine, fenced(expected))
    dst.array[...] = 77  # the padding too
    dnn.Reorder(src, dst).execute()
    np.testing.assert_array_equal(dst.array, expected, err_msg=f"{old} to {new}")


@pytest.mark.parametrize("dtype", ["s32", "u8"])
@pytest.mark.parametrize(
    ("shape", "names"),
    [((3, 37, 9, 11), DATA), ((1, 5, 1, 2), DATA), ((0, 5, 2, 2), DATA), ((53, 35, 3, 3), WEIGHTS)],
)
def test_any_two_formats(shape, names, dtype):
    for i, (old, new) in enumerate(itertools.product(names, repeat=2)):
        check_copy(random(shape, dtype), old, new, threads=1 + i % 3)


@pytest.mark.parametrize("dtype", ["f32", "s8"])
@pytest.mark.parametrize("shape", [(2, 3, 67, 71), (1, 2, 40, 41), (2, 301, 19, 17)])
def test_channels_first_and_last(shape, dtype):
    for old, new in itertools.permutations(["nchw", "nhwc"]):
        check_copy(random(shape, dtype), old, new, threads=3)


def test_random_blocks_that_do_not_divide_each_other():
    rng = np.random.default_rng(1)

    def name():
        blocked = rng.choice(list("abc"), rng.integers(4))
        outer = "".join(x.upper() if x in blocked else x for x in rng.permutation(list("abc")))
        return outer + "".join(f"{rng.integers(1, 7)}{x}" for x in blocked)

    for _ in range(150):
        check_copy(random(rng.integers(1, 14, 3), "s32"), name(), name())


def test_strided_and_broadcast_sources():
    x = random((4, 20, 30, 16), "f32")
    for array in x[::2, 1:, ::3, :-1], x[..., ::2], np.broadcast_to(x[:1, :, :1], x.shape), read_only(x):
        np.testing.assert_array_equal(
            dnn.Memory.from_numpy(array, "nchw", ENGINE).to_numpy("nhwc"), array.transpose(0, 2, 3, 1)
        )


@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_a_view_as_destination_leaves_the_rest_alone(dtype):
    whole, part = random((2, 29, 20, 21), dtype), random((1, 21, 15, 17), "f32", 1)
    memory = memory_of(like(whole, "nChw8c"), ENGINE, whole)
    dnn.Reorder(dnn.Memory.from_numpy(part, "nchw", ENGINE), memory.view(part.shape, (1, 8, 2, 3))).execute()
    whole[1:, 8:, 2:17, 3:20] = quantized(part, dtype)
    np.testing.assert_array_equal(memory.array, laid_out(whole, "nChw8c"))


@dataclass(frozen=True)
class Total(Derived):
    name = "total"

    def nbytes(self, desc):
        return 4

    def derive(self, team, desc, buffer):
        buffer[desc.derived_at] = buffer[: desc.span].sum()


@pytest.mark.parametrize("scale", [1, 2])
def test_derived_numbers_are_refreshed(scale):
    src = dnn.Memory.from_numpy(np.arange(15, dtype=np.float32).reshape(5, 3), "oi", ENGINE)
    dst = memory_of(src.desc.as_("Oi4o", derived=Total()), ENGINE)
    dnn.Reorder(src, dst, dnn.Attr(scale)).execute()
    assert dst.buffer[-1] == 105 * scale


@pytest.mark.parametrize("rounding", ["nearest", "down"])
@pytest.mark.parametrize(("old", "new"), list(itertools.product(DTYPES, repeat=2)))
def test_conversions_round_and_saturate(old, new, rounding):
    edges = quantized(np.array([*EDGES, np.nan, np.inf, -np.inf, 2**24 + 1]), old)
    x = np.concatenate([edges, random(128, old), edges])  # in whole tiles, and after them
    result = run(Reordering(like(x, "x"), like(x).as_("x", new)), attr=dnn.Attr(rounding=rounding), src=x)
    np.testing.assert_array_equal(result["dst"], quantized(x, new, rounding), strict=True)


@pytest.mark.parametrize("mask", [0, 1, 2, 3, 8, 5, 15])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f32 nchw", "u8 nhwc"),
        ("s8 nChw8c", "f32 nhwc"),
        ("f32 nChw3c", "s8 nChw8c"),
        ("f32 nchw", "f32 nchw"),
    ],
)
def test_scales_by_mask_and_a_sum(old, new, mask):
    shape = 3, 11, 13, 15
    src, dst = (dnn.MemoryDesc(shape, *words.split()) for words in (old, new))
    x, before = random(shape, src.dtype).round(), random(shape, dst.dtype, 1).round()
    scales = random([size if mask >> axis & 1 else 1 for axis, size in enumerate(shape)], "s8") / 64
    for beta, threads in (0, 1), (-0.5, 3):
        attr = dnn.Attr(scales, mask, post_ops=[dnn.PostSum(beta)])
        result = run(Reordering(src, dst), attr=attr, threads=threads, src=x, dst=before)
        np.testing.assert_array_equal(result["dst"], quantized(scales * x + beta * before, dst.dtype))


def test_scaling_in_place():
    x = random((5, 70), "f32")
    memory = dnn.Memory.from_numpy(x.copy(), "nc", ENGINE)
    dnn.Reorder(memory, memory, dnn.Attr(2)).execute()
    np.testing.assert_array_equal(memory.array, 2 * x)


def test_refusals():
    src, dst, other = (
        dnn.Memory(dnn.MemoryDesc(shape, "f32", "nc"), ENGINE) for shape in [(2, 3), (2, 3), (3, 2)]
    )
    with pytest.raises(ValueError, match="dst has shape"):
        dnn.Reorder(src, other)
    with pytest.raises(ValueError, match="takes 3 scales, not 2"):
        dnn.Reorder(src, dst, dnn.Attr([1, 2], mask=2))
    with pytest.raises(dnn.Unsupported, match="PostSum"):
        dnn.Reorder(src, dst, dnn.Attr(post_ops=[dnn.PostEltwise("relu")]))
