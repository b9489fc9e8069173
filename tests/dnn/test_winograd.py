"""Winograd's algorithm: every size of tile, its accuracy, what is not finite, int8, and when it is chosen."""

import numpy as np
import pytest

from labkit import dnn
from labkit.dnn.conv.winograd import choice, forward
from labkit.dnn.conv.winograd.matrices import matrices, spans
from labkit.dnn.conv.winograd.stages import NR
from tests.dnn import reference_conv as reference
from tests.dnn.reference_gradient import backward_bias, backward_weights
from tests.dnn.running import finite_difference, like, run

TOLERANCE = 2e-5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def force(monkeypatch):
    """Leaves the cost model only one shape of tile to choose."""
    return lambda *shape: monkeypatch.setattr(choice, "_shapes", lambda op: [shape])


def floats(rng, *shapes):
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def winograd(*arrays, **settings):
    return dnn.Convolution(*map(like, arrays), algorithm="winograd", **settings)


def planned(src, weights, attr=None, threads=1, **settings):
    op = dnn.Convolution(src, weights, **settings)
    return dnn.PrimitiveDesc(op, dnn.Engine("cpu", threads), attr)


def assert_close(got, expect):
    """They are finite in the same places, and there they are close by the norm and by the largest value."""
    finite = np.isfinite(expect)
    np.testing.assert_array_equal(got[~finite], expect[~finite])
    error, expect = got[finite] - expect[finite], expect[finite]
    assert np.linalg.norm(error) <= TOLERANCE * np.linalg.norm(expect)
    assert abs(error).max(initial=0) <= TOLERANCE * abs(expect).max(initial=0)


def check_passes(x, w, b, rng, padding, threads=None):
    op, y = winograd(x, w, b, padding=padding), reference.convolution(x, w, b, padding=padding)
    assert_close(run(op, threads=threads, src=x, weights=w, bias=b)["dst"], y)
    (dy,) = floats(rng, y.shape)
    found = run(op.replace(prop="backward_data"), threads=threads, diff_dst=dy, weights=w)
    assert_close(found["diff_src"], reference.backward_data(dy, w, x.shape[2:], padding=padding))
    found = run(op.replace(prop="backward_weights"), threads=threads, src=x, diff_dst=dy)
    assert_close(found["diff_weights"], backward_weights(x, dy, w.shape, padding=padding))
    assert_close(found["diff_bias"], backward_bias(dy))


@pytest.mark.parametrize(("taps", "exact"), [(3, False), (5, False), (3, True)])
def test_the_matrices_convolve(rng, taps, exact):
    for span in spans(taps, exact):
        (bt, g, a, scale), d, f = matrices(span, taps, exact), rng.random(span), rng.random(taps)
        np.testing.assert_allclose(a.T @ (g @ f * (bt @ d)), scale * np.correlate(d, f))


@pytest.mark.parametrize("shape", [(4, 5), (5, 6), (6, 7), (7, 9), (9, 4), (8, 8)])
def test_every_span_on_both_axes(rng, force, shape):
    force(*shape)
    x, w, b = floats(rng, (2, 70, 13, 11), (83, 70, 3, 3), 83)
    assert planned(like(x), like(w), algorithm="winograd").weights.label.endswith("{}x{}".format(*shape))
    check_passes(x, w, b, rng, 1)


@pytest.mark.parametrize("seed", range(24))
def test_drawn_problems(seed):
    rng = np.random.default_rng(seed)
    n, c, o, h, w = rng.integers((1, 1, 1, 4, 4), (4, 40, 40, 30, 30)).tolist()
    padding = [(int(rng.integers(6)), int(rng.integers(6))) for _ in range(2)]
    check_passes(*floats(rng, (n, c, h, w), (o, c, 3, 3), o), rng, padding, threads=1 + seed % 3)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("src", "weights"),
    [
        ((1, 3, 1, 1), (2, 3, 3, 3)),
        ((2, 150, 5, 6), (140, 150, 3, 3)),
        ((3, 2, 170, 160), (3, 2, 3, 3)),
        ((2, 3 * NR, 9, 8), (3, 2 * NR, NR, 3, 3)),
        ((2, 9, 12, 11), (21, 9, 5, 5)),
    ],
    ids=["one pixel", "many channels", "many tiles", "groups", "5x5"],
)
def test_extremes(rng, src, weights, threads):
    check_passes(*floats(rng, src, weights, np.prod(weights[:-3])), rng, 1, threads)


@pytest.mark.parametrize("threads", [2, 4])
def test_groups_of_any_inputs_go_forward(rng, threads):
    x, w = floats(rng, (1, 3 * 7, 6, 6), (3, 2 * NR, 7, 5, 5))
    got = run(winograd(x, w, padding=2), threads=threads, src=x, weights=w)["dst"]
    assert_close(got, reference.convolution(x, w, padding=2))


def test_gradients_are_finite_differences(rng):
    x, w, dy, dx, dw = floats(rng, (2, 5, 9, 8), (7, 5, 3, 3), (2, 7, 9, 8), (2, 5, 9, 8), (7, 5, 3, 3))

    def loss(x, w):
        return (reference.convolution(x, w, padding=1) * dy).sum()

    by_x = run(winograd(x, w, padding=1, prop="backward_data"), weights=w, diff_dst=dy)["diff_src"]
    by_w = run(winograd(x, w, padding=1, prop="backward_weights"), src=x, diff_dst=dy)["diff_weights"]
    x, w = x.astype(float), w.astype(float)
    for found, direction, slope in (
        (by_x, dx, finite_difference(lambda x: loss(x, w), x, dx)),
        (by_w, dw, finite_difference(lambda w: loss(x, w), w, dw)),
    ):
        assert (found * direction).sum() == pytest.approx(slope, abs=float(TOLERANCE * np.linalg.norm(found)))


KINDS = {
    "after a ReLU": lambda x, w: (np.maximum(x, 0), w),
    "all positive": lambda x, w: (abs(x), abs(w)),
    "far from zero": lambda x, w: (x + 100, w),
    "constant": lambda x, w: (0 * x + 0.7, 0 * w + 0.3),
    "heavy tails": lambda x, w: (np.exp(2 * x), w),
    "edge detectors": lambda x, w: (abs(x), w - w.mean(axis=(2, 3), keepdims=True)),
    "tiny": lambda x, w: (x * 1e-25, w * 1e-6),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(6, 9), (8, 8), (9, 7)])
def test_accuracy_of_the_widest_tiles_on_many_channels(rng, force, shape, kind):
    force(*shape)
    x, w = KINDS[kind](*floats(rng, (1, 1024, 14, 14), (16, 1024, 3, 3)))
    check_passes(x, w, np.zeros(16, np.float32), rng, 1)


def test_a_dst_that_is_fetched_ahead(rng, monkeypatch):
    monkeypatch.setattr(forward, "FAR", 0)
    check_passes(*floats(rng, (3, 16, 40, 33), (20, 16, 3, 3), 20), rng, 1, threads=2)


def test_empty_batch(rng):
    x, w = floats(rng, (0, 4, 8, 8), (4, 4, 3, 3))
    assert run(winograd(x, w), src=x, weights=w)["dst"].shape == (0, 4, 6, 6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("wild", [np.nan, np.inf, -3e37])
@pytest.mark.parametrize("where", ["data", "weights"])
def test_wild_numbers_reach_only_what_they_do_directly(rng, where, wild, threads):
    x, w, dy = floats(rng, (2, 70, 14, 15), (40, 70, 3, 3), (2, 40, 14, 15))
    for array in (x, dy) if where == "data" else (w,):
        array[1, -1, 2, 1] = array[0, 0, -1, -1] = wild
    attr = dnn.Attr(post_ops=[dnn.PostSum(0.5)])
    for prop, settings in {
        "inference": {"src": x, "weights": w, "dst": np.ones_like(dy), "attr": attr},
        "backward_data": {"diff_dst": dy, "weights": w},
        "backward_weights": {"src": x, "diff_dst": dy},
    }.items():
        op = winograd(x, w, padding=1, prop=prop)
        (got,), (expect,) = (
            run(op.replace(algorithm=name), threads=threads, **settings).values()
            for name in ("winograd", "direct")
        )
        ordinary = abs(expect) < 1e6
        assert ordinary.mean() > 0.5
        assert_close(got, expect.astype(float))
        assert_close(got[ordinary], expect[ordinary].astype(float))


@pytest.mark.parametrize("wild", [np.nan, -np.inf, 1e30])
@pytest.mark.parametrize("shape", [(6, 4), (7, 9)])
def test_a_wild_number_is_noticed_at_every_place_in_a_tile(rng, force, shape, wild):
    force(*shape)
    x, w = floats(rng, (13 * 15, 16, 13, 15), (4, 16, 3, 3))
    for n in range(len(x)):
        x[n, n % 16, *divmod(n, 15)] = wild
    got = run(winograd(x, w, padding=1), threads=2, src=x, weights=w)["dst"]
    expect = reference.convolution(x, w, padding=1)
    spoilt = ~(abs(expect) < 1e6)
    assert spoilt.sum() == 4 * (3 * 13 - 2) * (3 * 15 - 2)
    assert_close(got[~spoilt], expect[~spoilt])
    np.testing.assert_allclose(got[spoilt], expect[spoilt], 1e-6)


def test_post_ops(rng):
    x, w, b, old = floats(rng, (2, 19, 9, 7), (70, 19, 3, 3), 70, (2, 70, 9, 7))
    attr = dnn.Attr(post_ops=[dnn.PostSum(2), dnn.PostEltwise("relu")])
    got = run(winograd(x, w, b, padding=1), attr=attr, threads=2, src=x, weights=w, bias=b, dst=old)["dst"]
    assert_close(got, np.maximum(reference.convolution(x, w, b, padding=1) + 2 * old, 0))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(4, 5), (5, 6), (6, 4), (6, 6)])
def test_int8_is_exact(rng, force, dtype, shape):
    force(*shape)
    limits = np.iinfo(dtype)
    x, w = (
        reference.small_integers(rng, (2, 71, 9, 10), dtype),
        reference.small_integers(rng, (35, 71, 3, 3), "i1"),
    )
    x[0], w[:9] = np.where(x[0] & 1, limits.min, limits.max), np.where(w[:9] & 1, -128, 127)
    got = run(winograd(x, w, padding=1), threads=2, src=x, weights=w)["dst"]
    np.testing.assert_array_equal(got, reference.convolution(x, w, padding=1))


@pytest.mark.parametrize("span", spans(3, True))
def test_transformed_bytes_fit_int16(span):
    bt, g, *_ = matrices(span, 3, True)
    for matrix, ranges in (bt, [(0, 255), (-128, 127)]), (g, [(-128, 127)]):
        for ends in ranges:
            terms = np.multiply.outer(ends, np.kron(matrix, matrix))
            assert max(-terms.min(0).sum(1).min(), terms.max(0).sum(1).max()) < 2**15


@pytest.mark.parametrize("span", spans(3, True))
@pytest.mark.parametrize(("pixel", "channels"), [(np.uint8(255), 1827), (np.int8(-128), 3640)])
def test_int8_at_its_limits(force, span, pixel, channels):
    force(span, span)
    x, w = np.full((1, channels, 6, 6), pixel), np.full((2, channels, 3, 3), np.int8(127))
    w[1] = -128
    got = run(winograd(x, w, padding=1), src=x, weights=w)["dst"]
    np.testing.assert_array_equal(got, reference.convolution(x, w, padding=1))
    more = dnn.MemoryDesc((8, channels + 1, 28, 28), x.dtype), dnn.MemoryDesc((64, channels + 1, 3, 3), "s8")
    assert planned(*more).implementation == "direct"
    with pytest.raises(dnn.Unsupported, match=f"at most {channels:,} channels"):
        planned(*more, algorithm="winograd")


def test_int8_groups_scales_and_saturation(rng):
    x, w = (reference.small_integers(rng, *a) for a in (((2, 2 * NR, 9, 9), "u1"), ((2, NR, NR, 3, 3), "i1")))
    op = winograd(x, w, dst=dnn.MemoryDesc((2, 2 * NR, 7, 7), "u8"))
    got = run(op, attr=dnn.Attr(2**-9), src=x, weights=w)["dst"]
    np.testing.assert_array_equal(got, np.clip(np.rint(reference.convolution(x, w) / 2**9), 0, 255))


@pytest.mark.parametrize(
    ("src", "weights", "settings", "reason"),
    [
        ((1, 8, 9), (8, 8, 3), {}, "images of 2 axes, not 1"),
        ((1, 8, 9, 9), (8, 8, 3, 1), {}, "not 3×1"),
        ((1, 8, 9, 9), (8, 8, 3, 3), {"stride": (1, 2)}, "stride"),
        ((1, 8, 9, 9), (8, 8, 3, 3), {"dilation": 2}, "dilation"),
        ((1, 6, 9, 9), (2, 3, 3, 3, 3), {}, "groups"),
    ],
)
def test_refusals(src, weights, settings, reason):
    descs = dnn.MemoryDesc(src), dnn.MemoryDesc(weights)
    with pytest.raises(dnn.Unsupported, match=reason):
        planned(*descs, algorithm="winograd", **settings)
    assert planned(*descs, **settings).implementation == "direct"


def test_auto_takes_it_where_it_pays():
    def chosen(n, c, o, side, form="any"):
        descs = dnn.MemoryDesc((n, c, side, side)), dnn.MemoryDesc((o, c, 3, 3), "f32", form)
        return planned(*descs, padding=1).implementation

    assert chosen(8, 64, 64, 56).startswith("winograd")
    assert chosen(1, 3, 64, 224) == chosen(1, 8, 8, 4) == "direct"
    assert chosen(1, 512, 512, 7).startswith("winograd")
    assert chosen(1, 512, 512, 7, "oihw").startswith("direct")  # it would transform the weights on every run


def test_transformed_weights_serve_another_batch_size():
    weights = dnn.MemoryDesc((256, 256, 3, 3))
    large, small = (dnn.MemoryDesc((n, 256, side, side)) for n, side in ((8, 56), (1, 7)))
    kept = planned(large, weights).weights
    assert kept != planned(small, weights).weights
    assert not planned(small, kept).staged
