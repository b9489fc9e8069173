"""Direct convolution, deconvolution and inner product in float32. Small integers make every result exact."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labkit import dnn
from labkit.dnn.conv import streaming
from tests.dnn import reference_conv as reference
from tests.dnn.reference_conv import CHANNELS, random_problem, small_integers
from tests.dnn.running import desc, finite_difference, like, memory_of, run


def direct(x, w, bias=None, **settings):
    return dnn.Convolution(
        like(x), like(w), None if bias is None else like(bias), algorithm="direct", **settings
    )


def integers(*shapes):
    rng = np.random.default_rng(0)
    return [small_integers(rng, shape) for shape in shapes]


def implementation(op, attr=None):
    return dnn.PrimitiveDesc(op, dnn.Engine("cpu"), attr).implementation


def check_all_four_passes(x, w, bias, window, threads):
    """Convolution and the deconvolution that is its transpose, each forward and backward."""
    op, y = direct(x, w, bias, **window), reference.convolution(x, w, **window)
    (dy, shift), back = integers(y.shape, x.shape[1]), reference.exchanged(w, x.ndim)
    dx = reference.backward_data(dy, w, x.shape[2:], **window)
    transpose = dnn.Deconvolution(like(dy), like(back), like(shift), like(x), **window)
    for forward, src, weights, b, dst, diff_dst, diff_src in (
        (op, x, w, bias, y, dy, dx),
        (transpose, dy, back, shift, dx, x, y),
    ):
        got = run(forward, threads=threads, src=src, weights=weights, bias=b)["dst"]
        assert_array_equal(got, reference.biased(dst, b))
        got = run(forward.replace(prop="backward_data"), threads=threads, diff_dst=diff_dst, weights=weights)
        assert_array_equal(got["diff_src"], diff_src)


@pytest.mark.parametrize("channels", CHANNELS)
def test_drawn_windows_in_one_to_three_dimensions(channels):
    for seed in range(24):
        check_all_four_passes(*random_problem(seed, channels), threads=1 + seed // 8)


@pytest.mark.parametrize(
    ("src", "weights", "window"),
    [
        pytest.param((2, 5, 3, 4), (18, 5, 2, 2), {"padding": 5}, id="padding wider than the kernel"),
        pytest.param(
            (1, 5, 9, 8), (18, 5, 3, 2), {"stride": 3, "padding": [(0, -2), (2, -1)]}, id="negative"
        ),
        pytest.param((1, 5, 2, 3), (18, 5, 7, 7), {"padding": 3}, id="kernel wider than the image"),
        pytest.param((2, 5, 11), (18, 5, 2), {"stride": 4}, id="stride wider than the kernel"),
        pytest.param((1, 5, 1), (18, 5, 2), {"padding": 2, "dilation": 4}, id="every tap misses"),
        pytest.param((1, 5, 9, 9, 9), (18, 5, 3, 3, 3), {"stride": 2, "dilation": 2}, id="common factor"),
        pytest.param((3, 3, 50, 47), (18, 3, 7, 7), {"stride": 2, "padding": 3}, id="several boxes"),
        pytest.param((1, 1100, 3, 5), (290, 1100, 1, 1), {}, id="several slabs"),
        pytest.param((2, 3, 9, 9), (3, 2, 1, 3, 3), {"padding": 1}, id="depthwise with a multiplier"),
    ],
)
def test_awkward_windows(src, weights, window):
    x, w, bias = integers(src, weights, np.prod(weights[: 1 - len(src)]))
    check_all_four_passes(x, w, bias, window, threads=2)


def test_every_count_of_output_channels():
    for count in range(1, 70):
        x, w = integers((1, 3, 17), (count, 3, 2))
        assert_array_equal(run(direct(x, w), src=x, weights=w)["dst"], reference.convolution(x, w))


@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), 1), ((3, 3), 2), ((5, 2), (1, 2))])
def test_depthwise_strips(kernel, stride):
    for threads, image, padding in (1, (11, 7), 1), (3, (13, 5), [(6, 0), (0, 7)]), (2, (8, 2), 2):
        x, w, bias = integers((2, 48, *image), (48, 1, 1, *kernel), 48)
        op = direct(x, w, bias, stride=stride, padding=padding)
        expected = reference.convolution(x, w, bias, stride, padding)
        assert dnn.PrimitiveDesc(op, dnn.Engine()).implementation == "depthwise_strips"
        assert_array_equal(run(op, threads=threads, src=x, weights=w, bias=bias)["dst"], expected)


def test_flops_count_the_products_that_meet_no_padding():
    for seed in range(24):
        x, w, _, window = random_problem(seed, (3, 5, 2))
        products = reference.convolution(np.ones(x.shape), np.ones(w.shape), **window).sum()
        assert (
            dnn.PrimitiveDesc(dnn.Convolution(like(x), like(w), **window), dnn.Engine()).flops == 2 * products
        )


@pytest.mark.parametrize("count", [2, 3])
def test_output_padding_lengthens_a_deconvolution(count):
    x, w = integers((2, 5, *[3] * count), (18, 5, *[3] * count))
    op = dnn.Deconvolution(like(x), like(w), stride=3, padding=1, output_padding=[2, 0, 1][:count])
    expected = reference.deconvolution(x, w, (9, 7, 8)[:count], stride=3, padding=1)
    assert_array_equal(run(op, src=x, weights=w)["dst"], expected)


@pytest.mark.parametrize("outputs", [45, 203])
@pytest.mark.parametrize("shape", [(1, 70), (4, 1), (8, 33), (3, 5, 3, 4), (13, 5, 3, 4), (2, 20, 2, 3, 2)])
def test_inner_product(shape, outputs):
    x, w, bias, dy = integers(shape, (outputs, *shape[1:]), outputs, (shape[0], outputs))
    op = dnn.InnerProduct(like(x), like(w), like(bias))
    y = run(op, threads=3, src=x, weights=w, bias=bias)["dst"]
    assert_array_equal(y, reference.inner_product(x, w, bias))
    dx = run(op.replace(prop="backward_data"), threads=2, diff_dst=dy, weights=w)["diff_src"]
    assert_array_equal(dx, np.tensordot(dy, w, 1))


@pytest.mark.parametrize("batch", [7, 16])
def test_inner_product_with_weights_too_large_for_the_cache(batch, monkeypatch):
    monkeypatch.setattr(streaming, "CACHED", 0)
    x, w = integers((batch, 100), (203, 100))
    op = dnn.InnerProduct(like(x), like(w))
    assert implementation(op) == "streaming"
    assert_array_equal(run(op, threads=2, src=x, weights=w)["dst"], reference.inner_product(x, w))


@pytest.mark.parametrize("kind", ["convolution", "deconvolution", "inner_product"])
@pytest.mark.parametrize("count", [2, 3])
def test_backward_data_is_the_gradient(kind, count):
    rng, window = np.random.default_rng(1), {"stride": 2, "padding": [(2, 1)] * count, "dilation": 3}
    x, w = (rng.standard_normal((n, 5, *[4] * count), np.float32) for n in (2, 18))
    if kind == "convolution":
        w = w[(..., *[slice(2)] * count)]
        op, forward = direct(x, w, **window), lambda x: reference.convolution(x, w, **window)
    elif kind == "deconvolution":
        op = dnn.Deconvolution(like(x), like(w), **window)
        forward = lambda x: reference.deconvolution(x, w, op.dst.shape[2:], **window)  # noqa: E731
    else:
        op, forward = dnn.InnerProduct(like(x), like(w)), lambda x: reference.inner_product(x, w)
    dy, direction = rng.standard_normal(op.dst.shape), rng.standard_normal(x.shape)
    dx = run(op.replace(prop="backward_data"), diff_dst=dy, weights=w)["diff_src"]
    slope = finite_difference(lambda x: np.vdot(forward(x), dy), x, direction)
    assert np.vdot(dx, direction) == pytest.approx(slope, 1e-4)


@pytest.mark.parametrize("make", [dnn.Convolution, dnn.Deconvolution, dnn.InnerProduct])
def test_an_empty_batch_gives_empty_results(make):
    x, w = integers((0, 5, 3, 3), (18, 5, 3, 3))
    op = make(like(x), like(w))
    y = run(op, src=x, weights=w)["dst"]
    assert y.shape[:2] == (0, 18)
    assert run(op.replace(prop="backward_data"), diff_dst=y, weights=w)["diff_src"].shape == x.shape


@pytest.mark.parametrize("weights", [(2, 9, 24, 3, 3), (48, 1, 1, 3, 3)])
def test_a_nan_reaches_only_the_outputs_that_use_it(weights):
    x, w = integers((2, 48, 9, 8), weights)
    x[0, 23, 0, 7], x[1, 24, 4, 0] = np.nan, np.nan
    y = run(direct(x, w, padding=1), src=x, weights=w)["dst"]
    assert_array_equal(y, reference.convolution(x, w, padding=1))


def test_threads_share_a_plan_but_not_a_bias():
    x, w, bias = integers((1, 5, 40, 40), (18, 5, 2, 2), 18)
    engine = dnn.Engine("cpu", 1)
    plan, sums = dnn.PrimitiveDesc(direct(x, w, bias), engine), reference.convolution(x, w)

    def check(shift):
        arrays = {"src": x, "weights": w, "bias": bias + shift, "dst": None}
        memories = {name: memory_of(plan.arguments[name], engine, a) for name, a in arrays.items()}
        primitive = dnn.Primitive(plan, **memories)
        for _ in range(100):
            primitive.execute()
            assert_array_equal(memories["dst"].to_numpy(), reference.biased(sums, bias + shift))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, range(3)))


def test_plain_formats_are_staged():
    x, w = integers((2, 5, 6, 7), (18, 5, 2, 2))
    y = reference.convolution(x, w).astype(np.float32)
    op = dnn.Convolution(like(x, "nchw"), like(w, "oihw"), None, like(y, "nChw8c"))
    assert implementation(op) == "direct+reorder(src weights dst)"
    assert_array_equal(
        run(op, attr=dnn.Attr(post_ops=[dnn.PostSum(2)]), src=x, weights=w, dst=y)["dst"], 3 * y
    )


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (dnn.Convolution, {"src": desc(2, 4)}, "src must have 3 to 5 axes"),
        (dnn.Convolution, {"weights": desc(6, 4, 3)}, "weights must have the 4 axes"),
        (dnn.Convolution, {"weights": desc(6, 5, 3, 3)}, "src has 4 channels"),
        (dnn.Convolution, {"weights": desc(0, 4, 3, 3)}, "weights must not be empty"),
        (dnn.Convolution, {"weights": desc(6, 4, 3, 3, dtype="s8")}, "weights is s8"),
        (dnn.Convolution, {"bias": desc(5)}, "bias has shape"),
        (dnn.Convolution, {"dst": desc(2, 6, 8, 8)}, "dst has shape"),
        (dnn.Convolution, {"dilation": 4}, "does not fit"),
        (dnn.Convolution, {"stride": 0}, "stride"),
        (dnn.Convolution, {"padding": -1}, "padding"),
        (dnn.Convolution, {"algorithm": "fft"}, "algorithm"),
        (dnn.Convolution, {"src": desc(2, 4, 8, 8, dtype="u8"), "prop": "training"}, "src is u8"),
        (dnn.Deconvolution, {"stride": 2, "output_padding": 2}, "output_padding must be"),
        (dnn.Deconvolution, {"output_padding": (0, 0, 0)}, "output_padding must have"),
        (dnn.Deconvolution, {"padding": 5}, "leaves no dst"),
        (dnn.InnerProduct, {}, "do not cover"),
    ],
)
def test_a_bad_problem_is_refused(make, changes, message):
    with pytest.raises(ValueError, match=message):
        make(**{"src": desc(2, 4, 8, 8), "weights": desc(6, 4, 3, 3)} | changes)
