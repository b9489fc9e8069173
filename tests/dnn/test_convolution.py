import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labkit import dnn
from tests.dnn import reference_conv as reference
from tests.dnn.reference_conv import small_integers
from tests.dnn.running import finite_difference, like, run

CHANNELS = [(1, 3, 37), (1, 19, 16), (3, 5, 2), (2, 1, 11), (21, 1, 1)]  # groups, inputs, outputs


def random_problem(seed, channels, source=np.float32):
    """src, weights, bias and the window's settings, in 1 to 3 dimensions."""
    rng, (groups, ic, oc) = np.random.default_rng(seed), channels
    count = 1 + seed % 3
    kernel, stride, dilation = (rng.integers(1, most + 1, count).tolist() for most in (4, 3, 1 + seed % 4))
    padding = [(int(rng.integers(6)), int(rng.integers(1 - s, 6))) for s in stride]
    image = [
        max(1, (k - 1) * d + 1 - sum(sides)) + int(rng.integers(24 // count**2 + 2))
        for k, d, sides in zip(kernel, dilation, padding, strict=True)
    ]
    x = small_integers(rng, (rng.integers(1, 4), groups * ic, *image), source)
    shape = (groups, oc, ic, *kernel)[groups == 1 and seed % 2 :]
    w = small_integers(rng, shape, np.float32 if source == np.float32 else np.int8)
    bias = small_integers(rng, groups * oc, np.float32 if source == np.float32 else np.int32)
    return x, w, bias, {"stride": stride, "padding": padding, "dilation": dilation}


@pytest.mark.parametrize("source", [np.float32, np.uint8])
@pytest.mark.parametrize("channels", CHANNELS)
def test_convolution_and_its_transpose_are_exact(channels, source):
    for seed in range(24):
        x, w, bias, window = random_problem(seed, channels, source)
        op, threads = (
            dnn.Convolution(like(x), like(w), like(bias), **window, algorithm="direct"),
            1 + seed // 8,
        )
        y = run(op, threads=threads, src=x, weights=w, bias=bias)["dst"]
        assert_array_equal(y, reference.convolution(x, w, bias, **window))

        dy, back = (
            small_integers(np.random.default_rng(seed), y.shape, source),
            reference.exchanged(w, x.ndim),
        )
        expected = reference.backward_data(dy, w, x.shape[2:], **window)
        transpose = dnn.Deconvolution(like(dy), like(back), None, dnn.MemoryDesc(x.shape, y.dtype), **window)
        assert_array_equal(run(transpose, threads=threads, src=dy, weights=back)["dst"], expected)
        if source == np.float32:
            dx = run(op.replace(prop="backward_data"), threads=threads, diff_dst=dy, weights=w)["diff_src"]
            assert_array_equal(dx, expected)
            again = run(transpose.replace(prop="backward_data"), diff_dst=x, weights=back)["diff_src"]
            assert_array_equal(again, reference.convolution(x, w, **window))


@pytest.mark.parametrize("shape", [(1, 70), (8, 33), (13, 5, 3, 4), (2, 20, 2, 3, 2)])
def test_inner_product_is_exact(shape):
    rng = np.random.default_rng(0)
    x, w, bias, dy = (small_integers(rng, s) for s in (shape, (45, *shape[1:]), 45, (shape[0], 45)))
    op = dnn.InnerProduct(like(x), like(w), like(bias))
    assert_array_equal(run(op, src=x, weights=w, bias=bias)["dst"], reference.inner_product(x, w, bias))
    dx = run(op.replace(prop="backward_data"), threads=2, diff_dst=dy, weights=w)["diff_src"]
    assert_array_equal(dx, np.tensordot(dy, w, 1))


def test_backward_data_is_the_gradient():
    x, w, _, window = random_problem(7, CHANNELS[2])
    rng, op = np.random.default_rng(1), dnn.Convolution(like(x), like(w), **window, prop="backward_data")
    dy, direction = rng.standard_normal(op.dst.shape), rng.standard_normal(x.shape)
    slope = finite_difference(lambda x: np.vdot(reference.convolution(x, w, **window), dy), x, direction)
    assert np.vdot(run(op, diff_dst=dy, weights=w)["diff_src"], direction) == pytest.approx(slope, 1e-4)
