"""Pooling, which is exact on small integers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labkit import dnn
from labkit.dnn.core.formats import spatial
from tests.dnn import reference_layers as reference
from tests.dnn.running import finite_difference, like, run

ALGORITHMS = "max", "avg_include_padding", "avg_exclude_padding"


def problems(form, channels, count):
    """(shape, format, window settings), in 1 to 3 dimensions, with padding often wider than the kernel."""
    rng = np.random.default_rng(channels)
    for dimensions in np.arange(count) % 3 + 1:
        kernel, stride, dilation = rng.integers(1, 5, (3, dimensions)).tolist()
        image = [(k - 1) * d + rng.integers(1, 7) for k, d in zip(kernel, dilation, strict=True)]
        padding = rng.integers(0, 4, (dimensions, 2)).tolist()
        window = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        yield (2, channels, *image), form.format(spatial(dimensions)), window


@pytest.mark.parametrize(
    ("algorithm", "form", "channels"),
    [
        *((algorithm, "n{}c", 37) for algorithm in ALGORITHMS),
        *((algorithm, "nC{}16c", 21) for algorithm in ALGORITHMS),
        ("max", "nc{}", 11),
        ("avg_exclude_padding", "n{}c", 1),
    ],
)
def test_random_windows(algorithm, form, channels):
    rng = np.random.default_rng(0)
    for i, (shape, name, window) in enumerate(problems(form, channels, 12)):
        x = np.float32(rng.permutation(np.prod(shape)).reshape(shape))
        op = dnn.Pooling(like(x, name), algorithm=algorithm, **window)
        plan, expected = (
            dnn.PrimitiveDesc(op, dnn.Engine()),
            reference.pooling(x, algorithm=algorithm, **window),
        )
        assert not plan.staged
        kept = run(op.replace(prop="training"), src=x, threads=i % 3 + 1)
        assert_allclose([run(op, src=x, threads=2)["dst"], kept.pop("dst")], [expected] * 2, 1e-6)

        dy, direction = np.float32(rng.integers(-9, 9, expected.shape)), rng.integers(-9, 9, shape)
        dx = run(op.replace(prop="backward"), diff_dst=dy, threads=3, **kept)["diff_src"]

        def loss(x, dy=dy, window=window):
            return (np.nan_to_num(reference.pooling(x, algorithm=algorithm, **window), neginf=0) * dy).sum()

        assert_allclose(
            (dx * direction).sum(), finite_difference(loss, np.float64(x), direction, 1 / 64), 1e-5, 1e-2
        )


@pytest.mark.parametrize("form", ["nwc", "ncw"])
def test_the_first_tie_wins_and_the_last_nan(form):
    row = [1, 2, 2, -np.inf, -np.inf, -np.inf, 5, np.nan, np.inf, np.nan, 7, np.nan]
    x = np.tile(np.float32(row), (1, 37, 1))
    op = dnn.Pooling(like(x, form), 3)
    kept = run(op.replace(prop="training"), src=x)
    for y in kept.pop("dst"), run(op, src=x)["dst"]:
        assert_array_equal(y[0], [[2, -np.inf, np.nan, np.nan]] * 37)
    dx = run(op.replace(prop="backward"), diff_dst=np.ones((1, 37, 4)), **kept)["diff_src"]
    assert_array_equal(np.nonzero(dx)[2], [1, 3, 7, 11] * 37)


def test_a_window_too_large_to_mark_in_a_byte():
    x = np.tile(np.arange(289, dtype=np.float32).reshape(17, 17), (1, 37, 1, 1))
    op = dnn.Pooling(like(x), 17, prop="training")
    marks = run(op, src=x)["workspace"]
    assert_array_equal(
        run(op.replace(prop="backward"), diff_dst=x[..., :1, 1:2], workspace=marks)["diff_src"], x == 288
    )


@pytest.mark.parametrize(("dtype", "form"), [(np.uint8, "nhwc"), (np.int8, "nchw"), (np.int32, "nhwc")])
def test_integers_round_to_even_over_their_whole_range(dtype, form):
    ends = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(ends.min, ends.max, (2, 37, 6, 7), dtype, endpoint=True)
    x[0, 0], x[0, 1] = ends.min, ends.max
    for algorithm in ALGORITHMS:
        window = (2, 3), (1, 2), [(2, 1), (1, 1)], algorithm
        expected = np.rint(np.maximum(reference.pooling(x, *window), ends.min))
        assert_array_equal(run(dnn.Pooling(like(x, form), *window), src=x, threads=2)["dst"], expected)


def test_ceil_mode_counts_no_overhang_and_starts_no_window_in_padding():
    x = np.float32([[[3, 6, 9, 12]]])
    overhanging = dnn.Pooling(like(x), 3, 2, 1, "avg_include_padding", ceil_mode=True)
    assert_array_equal(run(overhanging, src=x)["dst"], [[[3, 9, 6]]])
    assert_array_equal(run(dnn.Pooling(like(x), 1, 2, ceil_mode=True), src=x)["dst"], [[[3, 9]]])


def test_a_divisor_replaces_every_count():
    x = np.float32([[[3, 6, 9, 12]]])
    op = dnn.Pooling(like(x), 3, 2, 1, "avg_exclude_padding", divisor=-3)
    assert_array_equal(run(op, src=x)["dst"], [[[-3, -9]]])
    assert_array_equal(
        run(op.replace(prop="backward"), diff_dst=x[..., :2])["diff_src"], [[[-1, -3, -2, -2]]]
    )


def test_the_mean_of_a_long_window_keeps_its_digits():
    x = np.full((1, 1, 1_000_000), 0.1, np.float32)
    assert run(dnn.Pooling(like(x), x.size, algorithm="avg_include_padding"), src=x)["dst"] == x.flat[0]


def test_nan_reaches_just_the_windows_that_hold_it():
    x = np.random.default_rng(0).standard_normal((2, 37, 9, 9), np.float32)
    x.flat[::41], x.flat[5::43], x.flat[6::43] = np.nan, np.inf, -np.inf
    for stride in 1, 4:
        window = (3, 3), (stride, stride), [(1, 1)] * 2
        assert_array_equal(
            run(dnn.Pooling(like(x), *window), src=x, threads=3)["dst"], reference.pooling(x, *window)
        )


def test_an_empty_batch():
    x = np.zeros((0, 3, 4, 4), np.float32)
    assert run(dnn.Pooling(like(x, "nchw"), 2), src=x)["dst"].shape == (0, 3, 2, 2)


def test_refusals():
    src = dnn.MemoryDesc((2, 3, 4, 4))
    for reason, attempt in {
        "algorithm must be": lambda: dnn.Pooling(src, 2, algorithm="min"),
        "does not fit": lambda: dnn.Pooling(src, 5),
        "stride must be": lambda: dnn.Pooling(src, 2, 0),
        "dst has shape": lambda: dnn.Pooling(src, 2, dst=src),
        "dst is u8": lambda: dnn.Pooling(src, 1, dst=src.as_("any", "u8")),
        "src is u8": lambda: dnn.Pooling(src.as_("any", "u8"), 2, prop="training"),
        "3 to 5 axes": lambda: dnn.Pooling(dnn.MemoryDesc((2, 3)), 1),
        "divisor is for averages": lambda: dnn.Pooling(src, 2, divisor=2),
        "other than 0": lambda: dnn.Pooling(src, 2, algorithm="avg_include_padding", divisor=0),
        "at most": lambda: dnn.Pooling(src, 4000, padding=4000),
    }.items():
        with pytest.raises(ValueError, match=reason):
            attempt()
