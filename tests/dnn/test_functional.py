"""labkit.dnn.functional, but for its recurrent layers, against float64 references."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labkit.dnn.functional as F
from labkit.dnn.functional import calls
from tests.dnn import reference_conv, reference_layers
from tests.dnn.reference_conv import small_integers
from tests.tuned.arrays import fenced, misaligned, read_only

SHAPE = 2, 6, 9, 8
LAYOUTS = [
    fenced,
    read_only,
    misaligned,
    np.asfortranarray,
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.repeat(2, -1)[..., ::2],
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: x.astype(np.float64),
    lambda x: x.tolist(),
]


def numbers(*shape, dtype=np.float32):
    return small_integers(np.random.default_rng(shape), shape, dtype)


def check(result, expected, dtype=np.float32):
    assert (result.shape, result.dtype, result.flags.c_contiguous) == (expected.shape, dtype, True)
    assert_allclose(result, expected, 1e-5, 1e-5)


X, W, B = numbers(*SHAPE), numbers(6, 6, 3, 3), numbers(6)
CALLS = {
    "conv2d": lambda x: F.conv2d(x, W, B, 2, 1),
    "conv_transpose2d": lambda x: F.conv_transpose2d(x, W, B, 2),
    "linear": lambda x: F.linear(x, numbers(5, 8)),
    "max_pool2d": lambda x: F.max_pool2d(x, 2),
    "indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[1],
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2),
    "local_response_norm": lambda x: F.local_response_norm(x, 3),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "softmax": lambda x: F.softmax(x, 1),
    "relu": F.relu,
    "elu": F.elu,
    "softplus": lambda x: F.softplus(x, 2),
    "channel_shuffle": lambda x: F.channel_shuffle(x, 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_any_layout_and_an_empty_batch(name):
    expected = CALLS[name](X)
    for layout in LAYOUTS:
        given = layout(X)
        assert_array_equal(result := CALLS[name](given), expected)
        assert_array_equal(given, X)
        assert not np.shares_memory(result, given)
    assert CALLS[name](X[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_strided_input(dtype):
    x = numbers(2, 40, 41, 12).astype(dtype).transpose(0, 3, 1, 2)
    check(F.relu(x), np.maximum(x, 0))
    assert_array_equal(F.channel_shuffle(x, 1), x, strict=True)


def test_callers_on_several_threads_share_plans():
    jobs = [(call, X * k) for k in range(1, 9) for call in CALLS.values()]
    expected = [call(x) for call, x in jobs]
    with ThreadPoolExecutor(4) as pool:
        for result, wanted in zip(pool.map(lambda job: job[0](job[1]), jobs * 4), expected * 4, strict=True):
            assert_array_equal(result, wanted)


@pytest.mark.parametrize("side", [3, 28])  # for the direct algorithm, and for Winograd's
def test_weights_edited_in_place_are_seen(side):
    x, w = numbers(2, 32, side, side), numbers(32, 32, 3, 3)
    for _ in range(2):
        assert_allclose(F.conv2d(x, w), reference_conv.convolution(x, w), atol=0.02)
        w[5, 7, 1, 1] += 3


def test_a_large_batch_goes_in_parts(monkeypatch):
    monkeypatch.setattr(calls, "PART", 1)
    x = numbers(7, 6, 20, 20)
    check(F.conv2d(x, W, B, 2), reference_conv.convolution(x, W, B, 2))


@pytest.mark.parametrize(("dimensions", "groups"), [(1, 1), (2, 2), (2, 6), (3, 1)])
def test_convolutions(dimensions, groups):
    x, w = numbers(2, 6, *[7] * dimensions), numbers(6, 6 // groups, *[2] * dimensions)
    conv, grouped = getattr(F, f"conv{dimensions}d"), w.reshape(groups, -1, *w.shape[1:])
    check(conv(x, w, B, [2], 1, 2, groups), reference_conv.convolution(x, grouped, B, 2, 1, 2))
    same = reference_conv.convolution(x, grouped, padding=[(1, 2)] * dimensions, dilation=3)
    check(conv(x[0], w, padding="same", dilation=3, groups=groups), same[0])
    check(conv(x, w, padding="valid", groups=groups), reference_conv.convolution(x, grouped))


@pytest.mark.parametrize(("dimensions", "groups"), [(2, 2), (3, 1)])
def test_transposed_convolutions(dimensions, groups):
    x, w = numbers(2, 4, *[5] * dimensions), numbers(4, 6 // groups, *[3] * dimensions)
    grouped = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    expected = reference_conv.deconvolution(x, grouped, [10] * dimensions, B, 2, 1)
    check(getattr(F, f"conv_transpose{dimensions}d")(x, w, B, 2, 1, 1, groups), expected)


def test_gradients_are_the_adjoints():
    w = W[:, :3]
    grad, x, v = numbers(2, 6, 5, 4), X[::-1], w[::-1]
    dx, dw, db = F.conv2d_backward(grad, X, w, 2, 1, groups=2)
    for gradient, direction, (src, weights) in (dx, x, (x, w)), (dw, v, (X, v)):
        y = reference_conv.convolution(src, weights.reshape(2, 3, 3, 3, 3), None, 2, 1)
        assert np.vdot(gradient, direction) == np.vdot(grad, y)
    check(db, grad.sum((0, 2, 3)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_give_exact_int32(dtype):
    x, w = numbers(*SHAPE, dtype=dtype), numbers(6, 6, 3, 3, dtype=np.int8)
    expected = reference_conv.convolution(x, w, B, 2).astype(np.int32)
    assert_array_equal(F.conv2d(x, w, B.astype(int), 2), expected, strict=True)
    rows = w.reshape(-1)[:40].reshape(5, 8)
    assert_array_equal(F.linear(x, rows), x.astype(np.int32) @ rows.T, strict=True)


def test_linear():
    w = numbers(6, 8)
    check(F.linear(X, w, B), X @ w.T + B)
    check(F.linear(X, w[0]), X @ w[0])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    ("image", "settings", "window"),
    [
        ((9, 8), (2,), ([2, 2], [2, 2], [(0, 0)] * 2, [1, 1])),
        ((9, 8), ([3, 2], [], [1, 0], [1, 3]), ([3, 2], [3, 2], [(1, 1), (0, 0)], [1, 3])),
        ((8, 5), ((3, 2), 2, 1, 1, True), ([3, 2], [2, 2], [(1, 2), (1, 1)], [1, 1])),
        ((4, 5, 6), (2, 1, 1, (1, 2, 1)), ([2] * 3, [1] * 3, [(1, 1)] * 3, [1, 2, 1])),
    ],
)
def test_max_pooling_and_the_first_winner(image, settings, window, dtype):
    x, pool = numbers(2, 6, *image, dtype=dtype), getattr(F, f"max_pool{len(image)}d")
    taps = reference_layers.windows(x, *window, -np.inf)
    places = reference_layers.windows(np.arange(x[0, 0].size).reshape(1, 1, *image), *window, -1)
    check(pool(x, *settings), taps.max(0), dtype)
    y, indices = pool(x[1], *settings, return_indices=True)
    check(y, taps.max(0)[1], dtype)
    check(indices, np.take_along_axis(places, taps.argmax(0)[None], 0)[0, 1], np.int64)


@pytest.mark.parametrize("image", [(8, 7), (4, 8, 7)])
def test_average_pooling(image):
    """With ceil_mode, the last window of an even size overhangs the padding, and never counts that cell."""
    x, pool, count = numbers(2, 6, *image), getattr(F, f"avg_pool{len(image)}d"), len(image)

    def sums(values, fill):
        padded = np.pad(values, [(0, 0)] * 2 + [(1, 1)] * count, constant_values=fill)
        overhang = [(0, 1 - size % 2) for size in image]
        return reference_layers.windows(padded, [3] * count, [2] * count, overhang, [1] * count, 0).sum(0)

    total, ones = sums(x, 0), np.ones(x.shape)
    check(pool(x, 3, 2, 1, True), total / sums(ones, 1))
    check(pool(x[0], 3, 2, 1, True, False), (total / sums(ones, 0))[0])
    check(pool(x, 3, 2, 1, True, divisor_override=-4), total / -4)


def test_the_average_of_bytes_rounds_to_even():
    x = np.array([[[0, 1, 1, 2, 255, 255]]], np.uint8)
    check(F.avg_pool2d(x, (1, 2)), np.array([[[0, 2, 255]]]), np.uint8)


@pytest.mark.parametrize("size", [1, 2, 4, 5, 20])
def test_local_response_norm(size):
    expected = reference_layers.lrn(X, size, 0.5, 0.6, 2, before=size // 2)
    check(F.local_response_norm(X, size, 0.5, 0.6, 2), expected)


@pytest.mark.parametrize("shape", [(5, 6), SHAPE, (2, 6, 1, 2, 1, 3)])
def test_batch_norm_trains_and_then_infers(shape):
    x, mean, variance = numbers(*shape), B.repeat(2)[::2], np.ones(6)
    check(F.batch_norm(x, mean, variance, B, -B, True, 0.25), reference_layers.batch_norm(x, (B, -B)))
    channels = np.float64(x).swapaxes(0, 1).reshape(6, -1)
    stats = 0.75 * B + 0.25 * channels.mean(1), 0.75 + 0.25 * channels.var(1, ddof=1)
    check(F.batch_norm(x, mean, variance, eps=0.5), reference_layers.batch_norm(x, stats=stats, epsilon=0.5))
    F.batch_norm(x[:0], mean, variance, training=True)
    assert_allclose((mean, variance), stats, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("shape", "dim", "axis"),
    [(SHAPE, -1, 3), (SHAPE, 2, 2), (SHAPE, None, 1), ((3, 4, 5), None, 0), ((7,), 0, 0), ((), 0, None)],
)
def test_softmax(shape, dim, axis):
    x = 100 + numbers(*shape)
    check(F.softmax(x, dim), reference_layers.softmax(x, axis))


@pytest.mark.parametrize(("beta", "threshold"), [(1, 20), (2, 20), (1, 1), (-0.5, 1), (3, np.inf)])
def test_softplus(beta, threshold):
    x = np.linspace(-100, 100, 801)
    expected = np.where(beta * x > threshold, x, np.logaddexp(beta * x, 0) / beta)
    check(F.softplus(x, beta, threshold), expected)


@pytest.mark.parametrize("layout", [np.copy, np.asfortranarray, lambda x: x.repeat(2, -1)[..., ::2]])
def test_in_place(layout):
    x, y = layout(X), layout(X.astype(np.int8))
    assert F.elu(x, 0.5, inplace=True) is x
    assert F.relu(y, inplace=True) is y
    assert_allclose(x, reference_layers.eltwise(X, "elu", 0.5), 1e-6)
    assert_array_equal(y, np.maximum(X, 0))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float16, bool])
def test_channel_shuffle_keeps_any_type(dtype):
    x = X.astype(dtype)
    assert_array_equal(F.channel_shuffle(x, 2), x[:, [0, 3, 1, 4, 2, 5]], strict=True)


def test_arguments_have_the_order_and_names_of_pytorch():
    for names, arguments in {
        "max_pool2d max_pool3d": "kernel_size stride padding dilation ceil_mode return_indices",
        "avg_pool2d avg_pool3d": "kernel_size stride padding ceil_mode count_include_pad divisor_override",
        "conv1d conv3d": "weight bias stride padding dilation groups",
        "conv_transpose2d conv_transpose3d": "weight bias stride padding output_padding groups dilation",
        "batch_norm": "running_mean running_var weight bias training momentum eps",
    }.items():
        for name in names.split():
            assert list(inspect.signature(getattr(F, name)).parameters) == ["input", *arguments.split()]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: F.conv2d(X, W[:, :5]), "x has 6 channels"),
        (lambda: F.conv2d(X, W, B[:5]), "bias has shape"),
        (lambda: F.conv2d(X, W, stride=2, padding="same"), "needs a stride of 1"),
        (lambda: F.conv2d(X, W, groups=4), "groups must divide"),
        (lambda: F.conv3d(X[0], W[None]), "input must have shape"),
        (lambda: F.conv2d_backward(X, X, W), "grad has shape"),
        (lambda: F.linear(X, W[0, 0]), "input and weight must have shapes"),
        (lambda: F.max_pool2d(X, 0), "kernel_size must be"),
        (lambda: F.max_pool2d(X, 2.5), "kernel_size must be made of whole numbers"),
        (lambda: F.max_pool2d(X, 10), "does not fit"),
        (lambda: F.max_pool2d(X, 3, padding=2), "padding must be at most half"),
        (lambda: F.max_pool2d(X.astype(np.int32), 2, return_indices=True), "return_indices"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), "divisor_override"),
        (lambda: F.local_response_norm(X, 0), "size must be at least 1"),
        (lambda: F.local_response_norm(X, 3, beta=2, k=-1), "must not be negative"),
        (lambda: F.local_response_norm(X[0, 0], 3), "3 axes or more"),
        (lambda: F.batch_norm(X, None, None), "running_mean may be None only in training"),
        (lambda: F.batch_norm(X, B, B[:5]), "running_var has shape"),
        (lambda: F.batch_norm(X, B.copy(), read_only(B), training=True), "updates running_var in place"),
        (lambda: F.batch_norm(X[:1, :, 0, 0], None, None, training=True), "more than one value"),
        (lambda: F.batch_norm(X, B, B, eps=-1), "eps must be"),
        (lambda: F.softmax(X, 4), "dim must be from -4 to 3"),
        (lambda: F.softmax(X, 1, dtype=np.float64), "dtype must be"),
        (lambda: F.relu(read_only(X), True), "read-only"),
        (lambda: F.relu(X.astype(float), True), "inplace needs"),
        (lambda: F.relu(X * 1j), "input must be a dense array of real numbers"),
        (lambda: F.elu(X, "1"), "alpha must be a number"),
        (lambda: F.conv2d(X, np.ones((4, 5, 1, 1)), groups=2), r"have 10 for w of shape \(4, 5, 1, 1\)"),
        (lambda: F.conv_transpose2d(X, np.ones((4, 5, 1, 1))), r"have 4 for weight of shape \(4, 5, 1, 1\)"),
        (lambda: F.channel_shuffle(X, 4), "groups must divide"),
    ],
)
def test_refusals(call, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        call()
