"""Convolution and its relatives in int8, and with scales, post-ops and rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labkit import dnn
from labkit.dnn import PostEltwise, PostSum
from tests.dnn import reference_conv as reference
from tests.dnn.reference_conv import CHANNELS, random_problem, small_integers
from tests.dnn.running import like, run

BYTES = np.uint8, np.int8
SHAPES = {  # of src and weights
    "convolution": ((2, 5, 7, 6), (37, 5, 2, 3)),
    "depthwise": ((2, 32, 9, 6), (32, 1, 1, 3, 3)),
    "deconvolution": ((2, 5, 4, 3), (37, 5, 3, 3)),
    "inner_product": ((3, 5, 2, 3), (200, 5, 2, 3)),
}


def problem(kind, x, w, bias=None, target=np.int32):
    """The operation, and its sums in float64."""
    descs = like(x), like(w), None if bias is None else like(bias)
    if kind == "inner_product":
        op, sums = dnn.InnerProduct(*descs), reference.inner_product(x, w, bias)
    elif kind == "deconvolution":
        op = dnn.Deconvolution(*descs, stride=2)
        sums = reference.deconvolution(x, w, op.dst.shape[2:], bias, stride=2)
    else:
        op, sums = dnn.Convolution(*descs, algorithm="direct"), reference.convolution(x, w, bias)
    return op.replace(dst=dnn.MemoryDesc(sums.shape, np.dtype(target))), sums


def drawn(kind, source, target):
    """The operation, its arguments by name, and its sums."""
    rng, is_float = np.random.default_rng(0), source == np.float32
    x, w = map(small_integers, (rng, rng), SHAPES[kind], (source, np.float32 if is_float else np.int8))
    bias = small_integers(rng, len(w), np.float32 if is_float else np.int8)
    op, sums = problem(kind, x, w, bias, target)
    return op, {"src": x, "weights": w, "bias": bias}, sums


def stored(values, target, rounding="nearest"):
    if target == np.float32:
        return values
    whole = np.rint(values) if rounding == "nearest" else np.floor(values)
    return np.clip(whole, np.iinfo(target).min, np.iinfo(target).max)


@pytest.mark.parametrize("source", BYTES)
@pytest.mark.parametrize("channels", CHANNELS)
def test_int8_is_exact_on_drawn_windows(channels, source):
    for seed in range(12):
        x, w, bias, window = random_problem(seed, channels, source)
        op = dnn.Convolution(like(x), like(w), like(bias), **window, algorithm="direct")
        y = run(op, threads=1 + seed // 4, src=x, weights=w, bias=bias)["dst"]
        assert_array_equal(y, reference.convolution(x, w, bias, **window))
        y, w = small_integers(np.random.default_rng(seed), y.shape, source), reference.exchanged(w, x.ndim)
        op = dnn.Deconvolution(like(y), like(w), None, dnn.MemoryDesc(x.shape, "s32"), **window)
        expected = reference.deconvolution(y, w, x.shape[2:], **window)
        assert_array_equal(run(op, threads=1 + seed // 4, src=y, weights=w)["dst"], expected)


@pytest.mark.parametrize("source", BYTES)
@pytest.mark.parametrize("kernel", [2, 3, 7])
def test_a_first_layer_takes_rows_in_pairs(source, kernel):
    rng = np.random.default_rng(kernel)
    x, w = small_integers(rng, (2, 3, 12, 23), source), small_integers(rng, (37, 3, kernel, kernel), np.int8)
    for stride, padding in (1, 0), (2, 3), (3, [(8, -1), (0, 2)]):
        op = dnn.Convolution(like(x), like(w), stride=stride, padding=padding, algorithm="direct")
        y = run(op, threads=3, src=x, weights=w)["dst"]
        assert_array_equal(y, reference.convolution(x, w, None, stride, padding))


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("pixel", [np.uint8(255), np.int8(-128)])
def test_the_largest_products_are_not_clipped(kind, pixel, weight):
    x, w = map(np.full, SHAPES[kind], (pixel, np.int8(weight)))
    op, sums = problem(kind, x, w)
    assert_array_equal(run(op, src=x, weights=w)["dst"], sums)


@pytest.mark.parametrize(("pixel", "most"), [(np.uint8(255), 65_793), (np.int8(-128), 131_071)])
def test_the_longest_sum_is_exact_and_a_longer_one_refused(pixel, most):
    x, w = np.full((1, most + 1), pixel), np.full((20, most + 1), np.int8(-128))
    with pytest.raises(dnn.Unsupported, match="could leave int32"):
        dnn.InnerProduct(like(x), like(w))
    x, w, bias = x[:, 1:], w[:, 1:], np.resize(np.int32([0, 1, -1, 2**31 - 1, -(2**31)]), 20)
    op, sums = problem("inner_product", x, w, bias)
    assert np.abs(sums).max() > 2**31
    assert_array_equal(run(op, src=x, weights=w, bias=bias)["dst"], stored(sums, np.int32))


@pytest.mark.parametrize("rounding", ["nearest", "down"])
@pytest.mark.parametrize(
    ("kind", "source", "target"),
    [
        *(("convolution", np.uint8, target) for target in (np.uint8, np.int8, np.int32, np.float32)),
        ("convolution", np.int8, np.int8),
        ("deconvolution", np.uint8, np.uint8),
        ("inner_product", np.int8, np.uint8),
        ("depthwise", np.uint8, np.uint8),
    ],
)
def test_each_channel_is_scaled_rounded_and_saturated(kind, source, target, rounding):
    """Powers of two keep float32 exact. The scales make ties, and results beyond each type's range."""
    op, arrays, sums = drawn(kind, source, target)
    scales = np.resize([2.0**-9, -(2.0**-7), 0.5, 2.0**20, 2.0**-12], sums.shape[1])
    got = run(op, attr=dnn.Attr(scales, mask=2, rounding=rounding), **arrays)["dst"]
    assert got.dtype == target
    assert_array_equal(got, stored((sums.swapaxes(1, -1) * scales).swapaxes(1, -1), target, rounding))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int8, np.uint8])
def test_a_bias_of_any_type_is_added_before_scaling(dtype):
    _, arrays, _ = drawn("convolution", np.uint8, np.float32)
    arrays["bias"] = (np.arange(37) * 3.25).astype(dtype)
    op, sums = problem("convolution", *arrays.values(), np.float32)
    assert_array_equal(run(op, attr=dnn.Attr(0.25), **arrays)["dst"], sums / 4)


CHAINS = [
    ([PostEltwise("relu")], lambda t, old: np.maximum(t, 0)),
    ([PostEltwise("bounded_relu", 6)], lambda t, old: np.clip(t, 0, 6)),
    ([PostSum(0.5)], lambda t, old: t + old / 2),
    ([PostSum(), PostEltwise("relu")], lambda t, old: np.maximum(t + old, 0)),
    ([PostEltwise("relu"), PostSum(-2)], lambda t, old: np.maximum(t, 0) - 2 * old),
    (
        [PostSum(), PostEltwise("relu", 0.25, scale=2), PostEltwise("linear", 0.5, -3), PostEltwise("relu")],
        lambda t, old: np.maximum(np.where(t + old > 0, 1, 0.25) * (t + old) - 3, 0),
    ),
]


@pytest.mark.parametrize(
    ("kind", "dtype"), [*((kind, np.float32) for kind in SHAPES), ("convolution", np.uint8)]
)
def test_post_ops_run_in_order(kind, dtype):
    op, arrays, sums = drawn(kind, dtype, dtype)
    old, scale = (
        small_integers(np.random.default_rng(1), sums.shape, dtype),
        2.0 ** (-8 * (dtype == np.uint8)),
    )
    for chain, formula in CHAINS:
        got = run(op, attr=dnn.Attr(scale, post_ops=chain), threads=2, dst=old, **arrays)["dst"]
        assert_array_equal(got, stored(formula(sums * scale, old.astype(float)), dtype), str(chain))


def test_a_smooth_post_op():
    op, arrays, sums = drawn("convolution", np.float32, np.float32)
    got = run(op, attr=dnn.Attr(1 / 16, post_ops=[PostEltwise("tanh")]), **arrays)["dst"]
    assert_allclose(got, np.tanh(sums / 16), atol=1e-6)


def test_relu_keeps_a_nan():
    op, arrays, _ = drawn("convolution", np.float32, np.float32)
    arrays["bias"][3] = np.nan
    got = run(op, attr=dnn.Attr(post_ops=[PostEltwise("relu")]), **arrays)["dst"]
    assert np.isnan(got[:, 3]).all()


@pytest.mark.parametrize(
    ("attr", "message"),
    [(dnn.Attr([1, 2], mask=1), "mask of 0"), (dnn.Attr([1, 2], mask=2), "takes 37 scales")],
)
def test_scales_that_do_not_fit_are_refused(attr, message):
    op, _, _ = drawn("convolution", np.uint8, np.uint8)
    with pytest.raises(ValueError, match=message):
        dnn.PrimitiveDesc(op, dnn.Engine("cpu"), attr)
