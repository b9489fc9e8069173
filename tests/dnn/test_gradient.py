"""The direct gradients of weights and bias."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labkit import dnn
from labkit.dnn.conv.gradient import PART
from tests.dnn import reference_conv as reference
from tests.dnn.reference_conv import small_integers
from tests.dnn.reference_gradient import backward_bias, backward_weights
from tests.dnn.running import finite_difference, like, run

LAYERS = {  # src, weights, window
    "3×3": ((2, 19, 9, 11), (21, 19, 3, 3), {"padding": 1}),
    "1×1, wider than a slab": ((3, 101, 9, 8), (1500, 101, 1, 1), {}),
    "first layer": ((2, 3, 37, 41), (32, 3, 7, 7), {"stride": 2, "padding": 3}),
    "one weight": ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    "padding wider than the kernel": ((2, 5, 3, 4), (7, 5, 2, 3), {"padding": 6}),
    "negative right padding": ((2, 9, 12), (4, 9, 3), {"stride": 3, "padding": [(2, -2)]}),
    "a line in many parts": ((1, 4, 3 * PART + 5), (5, 4, 3), {"padding": 1}),
    "dilated volume": ((2, 6, 7, 6, 9), (10, 6, 3, 2, 3), {"dilation": (2, 1, 3), "padding": (1, 0, 4)}),
    "groups": ((2, 30, 8, 9), (3, 17, 10, 3, 3), {"stride": (1, 2), "padding": 1}),
    "one group, spelt out": ((2, 5, 6, 6), (1, 4, 5, 3, 3), {}),
    "channel multiplier": ((2, 9, 8, 8), (9, 2, 1, 3, 3), {"padding": 1}),
    "depthwise": ((3, 75, 13, 17), (75, 1, 1, 3, 3), {"padding": 1}),
    "depthwise, wider than a slab": ((2, 1500, 12, 12), (1500, 1, 1, 2, 2), {"padding": 1}),
    "depthwise, in many parts": ((3, 5, PART + 1), (5, 1, 1, 5), {"padding": 7, "dilation": 2}),
    "depthwise, few pixels": ((1, 40, 5, 4, 5), (40, 1, 1, 3, 3, 3), {"stride": 2, "padding": 1}),
}


def convolution(x, shape, has_bias=True, form="any", **window):
    weights = dnn.MemoryDesc(shape, "f32", form)
    bias = dnn.MemoryDesc((np.prod(shape[: 1 - x.ndim]),)) if has_bias else None
    return dnn.Convolution(like(x), weights, bias, algorithm="direct", prop="backward_weights", **window)


def assert_exact(rng, src, shape, window, threads):
    x = small_integers(rng, src)
    op = convolution(x, shape, **window)
    dy = small_integers(rng, op.dst.shape)
    got = run(op, threads=threads, src=x, diff_dst=dy)
    assert_array_equal(got["diff_weights"], backward_weights(x, dy, shape, **window), op.problem)
    assert_array_equal(got["diff_bias"], backward_bias(dy), op.problem)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_are_exact_on_small_integers(name, threads):
    assert_exact(np.random.default_rng(0), *LAYERS[name], threads)


def test_drawn_layers_are_exact():
    rng = np.random.default_rng(1)
    for _ in range(150):
        count, groups, threads = rng.integers(1, 4, 3).tolist()
        ic, oc = rng.choice([1, 1, 2, 7, 16, 35], 2).tolist()
        kernel, stride, dilation = rng.integers(1, 4, (3, count))
        image = (kernel - 1) * dilation + rng.integers(1, 7, count)
        window = {"stride": stride, "dilation": dilation, "padding": rng.integers(0, 4, (count, 2))}
        assert_exact(rng, (2, groups * ic, *image), (groups, oc, ic, *kernel), window, threads)


@pytest.mark.parametrize(
    ("kind", "src", "shape", "window"),
    [
        (dnn.Convolution, (2, 6, 7, 8), (2, 5, 3, 3, 2), {"stride": 2, "padding": 1, "algorithm": "direct"}),
        (dnn.Convolution, (3, 5, 19), (7, 5, 4), {"stride": 3, "dilation": 2, "padding": [(1, 4)]}),
        (dnn.Convolution, (2, 4, 5, 6, 7), (6, 4, 2, 3, 3), {"stride": (2, 1, 2), "padding": (0, 1, 2)}),
        (dnn.Deconvolution, (2, 7, 5, 6), (9, 7, 4, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        (dnn.Deconvolution, (2, 6, 3, 4, 3), (2, 5, 3, 2, 3, 2), {"stride": (1, 2, 3), "dilation": 2}),
        (dnn.Deconvolution, (2, 11, 5, 5), (11, 1, 1, 4, 4), {"stride": 2, "padding": 1}),
        (dnn.InnerProduct, (5, 130), (37, 130), {}),
        (dnn.InnerProduct, (300, 5, 3, 4), (9, 5, 3, 4), {}),
        (dnn.InnerProduct, (1, 3, 2, 3, 4), (20, 3, 2, 3, 4), {}),
    ],
)
def test_gradients_match_finite_differences(kind, src, shape, window):
    rng = np.random.default_rng(2)
    x, w = rng.standard_normal(src), rng.standard_normal(shape)
    b = rng.standard_normal(np.prod(shape[: 1 - len(src)]))
    op = kind(*(dnn.MemoryDesc(a.shape) for a in (x, w, b)), prop="backward_weights", **window)
    dy = rng.standard_normal(op.dst.shape)
    settings = {name: window[name] for name in window.keys() & {"stride", "padding", "dilation"}}
    settings |= {"image": dy.shape[2:]} if kind is dnn.Deconvolution else {}
    forward = getattr(reference, op.kind)

    got = run(op, threads=2, src=x, diff_dst=dy)
    for name, value, loss in (
        ("diff_weights", w, lambda w: np.vdot(dy, forward(x, w, bias=b, **settings))),
        ("diff_bias", b, lambda b: np.vdot(dy, forward(x, w, bias=b, **settings))),
    ):
        direction = rng.standard_normal(value.shape)
        slope = finite_difference(loss, value, direction)
        assert np.vdot(got[name], direction) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(("shape", "form"), [((11, 6, 3, 3), "OIhw8i8o"), ((2, 3, 3, 3, 3), "goihw")])
def test_without_a_bias_and_into_a_format_that_was_asked_for(shape, form):
    rng = np.random.default_rng(3)
    x = small_integers(rng, (2, 6, 6, 6))
    op = convolution(x, shape, has_bias=False, form=form)
    dy = small_integers(rng, op.dst.shape)
    got = run(op, src=x, diff_dst=dy)
    assert list(got) == ["diff_weights"]
    assert_array_equal(got["diff_weights"], backward_weights(x, dy, shape))


def test_an_empty_batch_gives_zeros():
    x, dy = np.zeros((0, 4, 5, 5), np.float32), np.zeros((0, 6, 3, 3), np.float32)
    got = run(convolution(x, (6, 4, 3, 3)), src=x, diff_dst=dy)
    assert_array_equal(got["diff_weights"], np.zeros((6, 4, 3, 3)))
    assert_array_equal(got["diff_bias"], np.zeros(6))


@pytest.mark.parametrize("shape", [(2, 2, 1, 1), (2, 1, 1, 1, 1)])
def test_a_long_sum_of_equal_terms_does_not_drift(shape):
    """Added one by one in float32, these two million terms come out 2% short."""
    x = np.full((8, 2, 512, 512), 0.1, np.float32)
    got = run(convolution(x, shape), threads=1, src=np.ones_like(x), diff_dst=x)
    for gradient in got.values():
        np.testing.assert_allclose(gradient, 0.1 * x.size / 2, rtol=1e-5)


def test_the_same_threads_give_the_same_bits():
    x, dy = np.random.default_rng(4).standard_normal((2, 8, 8, 70, 70), np.float32)
    op = convolution(x, (8, 8, 3, 3), padding=1)
    assert len({run(op, threads=3, src=x, diff_dst=dy)["diff_weights"].tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("shape", [(6, 6, 3, 3), (6, 1, 1, 3, 3)])
def test_a_nan_in_src_reaches_only_the_weights_that_meet_it(shape):
    x, dy = np.ones((1, 6, 5, 5), np.float32), np.ones((1, 6, 5, 5), np.float32)
    x[0, 2, 0, 4] = np.nan
    got = run(convolution(x, shape, padding=1), src=x, diff_dst=dy)
    assert_array_equal(got["diff_weights"], backward_weights(x, dy, shape, padding=1))
