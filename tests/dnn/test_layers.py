"""Eltwise, softmax, LRN and batch normalisation, against their formulas and finite differences."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labkit import dnn
from tests.dnn import reference_layers as reference
from tests.dnn.running import finite_difference, like, memory_of, run

FORMATS = "nhwc", "nchw", "nChw8c", "nChw16c"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_is_gradient(dx, function, x, dy):
    """That dx is the gradient of Σ dy × function(x), along some random directions."""
    for seed in range(10, 13):
        direction = np.float64(normal(*x.shape, seed=seed))
        slope = finite_difference(lambda x: (function(x) * dy).sum(), np.float64(x), direction, 1e-7)
        assert abs((dx * direction).sum() - slope) < 2e-5 * np.linalg.norm(dx) + 1e-6


@pytest.mark.parametrize("algorithm", reference.FUNCTIONS)
def test_eltwise(algorithm):
    x, dy = 3 * normal(2, 5, 7, 3), normal(2, 5, 7, 3, seed=1)
    op = dnn.Eltwise(like(x), algorithm, 0.75, -2)
    dx = run(op.replace(prop="backward"), src=x, diff_dst=dy, threads=2)["diff_src"]
    assert_is_gradient(dx, lambda x: reference.eltwise(x, algorithm, 0.75, -2), x, dy)
    x.flat[:9] = 0, np.nan, np.inf, -np.inf, 1e-12, -1e-12, 100, -60, 1e10
    assert_allclose(run(op, src=x, threads=3)["dst"], reference.eltwise(x, algorithm, 0.75, -2), 2e-6)


@pytest.mark.parametrize("algorithm", ["tanh", "logistic"])
def test_a_gradient_from_the_result(algorithm):
    x, dy = normal(2, 5, 7, 3), normal(2, 5, 7, 3, seed=1)
    op = dnn.Eltwise(like(x), algorithm, use_dst=True, prop="training")
    dx = run(op.replace(prop="backward"), **run(op, src=x), diff_dst=dy)["diff_src"]
    assert_is_gradient(dx, lambda x: reference.eltwise(x, algorithm), x, dy)
    with pytest.raises(ValueError, match="use_dst"):
        op.replace(algorithm="square")


def test_gradients_at_corners_and_far_out():
    x = np.float32([0, 6, 30, -30])
    slopes = {
        "relu": [6, 1, 1, 6],
        "abs": [0, 1, 1, -1],
        "bounded_relu": [0, 0, 0, 0],
        "sqrt": [0, 0.5 / 6**0.5, 0.5 / 30**0.5, 0],
        "tanh": np.cosh(np.float64(x)) ** -2,
        "logistic": np.cosh(np.float64(x) / 2) ** -2 / 4,
    }
    for algorithm, expected in slopes.items():
        op = dnn.Eltwise(like(x), algorithm, 6, prop="backward")
        assert_allclose(run(op, src=x, diff_dst=np.ones(4))["diff_src"], expected, 1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_integer_relu_cuts_toward_zero_and_saturates(dtype):
    ends = np.iinfo(dtype)
    x = np.linspace(ends.min, ends.max, 301).astype(dtype)
    for alpha in 0, 0.3, 3, -2:
        expected = np.clip(np.trunc(reference.eltwise(x, "relu", alpha)), ends.min, ends.max)
        assert_array_equal(run(dnn.Eltwise(like(x), "relu", alpha), src=x, threads=2)["dst"], expected)


@pytest.mark.parametrize("form", FORMATS)
def test_layers_run_unstaged_and_in_place_and_keep_padding_zero(form):
    x, engine = normal(2, 11, 3, 5), dnn.Engine("cpu", 2)
    src = like(x, form)
    for op, expected in (
        (dnn.Eltwise(src, "logistic"), reference.eltwise(x, "logistic")),
        (dnn.Softmax(src, 1), reference.softmax(x, 1)),
        (dnn.Softmax(src, 2), reference.softmax(x, 2)),
        (dnn.BatchNorm(src, 0), reference.batch_norm(x, epsilon=0)),
    ):
        plan, memory = dnn.PrimitiveDesc(op, engine), memory_of(src, engine, x)
        dnn.Primitive(plan, src=memory, dst=memory).execute()
        assert not plan.staged
        assert_allclose(memory.buffer, memory_of(src, engine, expected).buffer, 1e-5, 1e-6)


@pytest.mark.parametrize("form", FORMATS)
def test_backward_passes_give_the_same_in_place(form):
    x, dy, engine = normal(2, 11, 3, 5), normal(2, 11, 3, 5, seed=1), dnn.Engine("cpu", 2)
    src = like(x, form)
    for op in dnn.Eltwise(src, "elu", 2), dnn.Softmax(src, 1), dnn.BatchNorm(src):
        hint = dnn.PrimitiveDesc(op.replace(prop="training"), engine)
        plan = dnn.PrimitiveDesc(op.replace(prop="backward"), engine, hint=hint)
        known = run(hint.op, src=x) | {"src": x, "diff_dst": dy}
        arrays = {name: known[name] for name in plan.inputs}
        expected = memory_of(src, engine, run(plan.op, **arrays)["diff_src"])
        for victim in {"diff_dst"} | {name for name, _ in plan.chosen.in_place if name in arrays}:
            memories = {name: memory_of(plan.inputs[name], engine, arrays[name]) for name in arrays}
            dnn.Primitive(plan, **memories, diff_src=memories[victim]).execute()
            assert_allclose(memories[victim].buffer, expected.buffer, 1e-6, 1e-7)


def test_windows_keep_padding_zero():
    x, engine = normal(2, 21, 3, 5), dnn.Engine("cpu", 2)
    src = like(x, "nChw16c")
    for op in dnn.LRN(src, 3, k=0), dnn.Pooling(src, 1, padding=1):  # 0 / 0, and the maximum of nothing
        plan = dnn.PrimitiveDesc(op, engine)
        dst = memory_of(plan.dst, engine)
        dnn.Primitive(plan, src=memory_of(src, engine, x), dst=dst).execute()
        assert not dst.array[:, 1, :, :, 5:].any()


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((3, 1001), "nc"),
        ((7,), "x"),
        ((2, 11, 9, 15), "nchw"),
        ((2, 11, 1, 3), "nChw8c"),
        ((5, 3, 2, 2), "OIhw4i4o"),
    ],
)
def test_softmax_on_every_axis(shape, form):
    x, dy = 4 * normal(*shape) + 500, normal(*shape, seed=1)
    for axis in range(-1, len(shape) - 1):
        op = dnn.Softmax(like(x, form), axis)
        y = run(op, src=x, threads=3)["dst"]
        assert_allclose(y, reference.softmax(x, axis), 3e-6)
        dx = run(op.replace(prop="backward"), dst=y, diff_dst=dy, threads=2)["diff_src"]
        assert_is_gradient(dx, lambda x, axis=axis: reference.softmax(x - 500, axis), x, dy)


def test_softmax_of_masked_and_broken_rows():
    x = normal(5, 11)
    x[0, :9], x[1], x[2, 3], x[3, 10] = -np.inf, -np.inf, np.nan, np.inf
    for form in "nc", "cn":
        assert_allclose(run(dnn.Softmax(like(x, form)), src=x)["dst"], reference.softmax(x), 1e-6)


@pytest.mark.parametrize("algorithm", ["across_channels", "within_channel"])
@pytest.mark.parametrize("form", FORMATS)
def test_lrn(algorithm, form):
    for channels, size, beta, k, before in (
        (37, 5, 0.75, 1, None),
        (3, 4, 0.6, 0, None),
        (19, 2, 0.75, 2, 1),
        (1, 17, 0.75, 1, None),
    ):
        x, dy = normal(2, channels, 5, 9), normal(2, channels, 5, 9, seed=1)
        settings = size, 0.7, beta, k, algorithm, before
        op = dnn.LRN(like(x, form), *settings)
        assert not dnn.PrimitiveDesc(op, dnn.Engine()).staged
        dx = run(op.replace(prop="backward"), src=x, diff_dst=dy, threads=2)["diff_src"]
        assert_is_gradient(dx, lambda x, settings=settings: reference.lrn(x, *settings), x, dy)
        x[0, -1, 2, 8] = np.nan
        assert_allclose(run(op, src=x, threads=3)["dst"], reference.lrn(x, *settings), 3e-6)


def test_lrn_with_a_beta_of_zero_changes_nothing():
    x = np.float32([[np.inf, 1, np.nan, 2, 1e30, 0, 0, 0]])
    np.testing.assert_array_equal(run(dnn.LRN(like(x), 3, beta=0, k=0), src=x)["dst"], x)


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((70, 37), "any"),
        ((2, 67, 3, 3, 5), "any"),
        ((3, 11, 5, 7), "nchw"),
        ((2, 3, 4, 30, 41), "ncdhw"),
        ((2, 11, 150), "nCw8c"),
    ],
)
def test_batch_norm_with_every_flag(shape, form):
    x, dy, pair = 2 * normal(*shape) + 1, normal(*shape, seed=1), normal(2, shape[1], seed=2)
    for is_global, is_scaled, relu in itertools.product([False, True], repeat=3):
        op = dnn.BatchNorm(like(x, form), 0.01, is_global, is_scaled, relu)
        stats = {"mean": pair[0] / 2, "variance": abs(pair[1])} if is_global else {}
        given = stats | ({"scaleshift": pair} if is_scaled else {})

        known = tuple(stats.values()) or None

        def formula(x, pair=pair if is_scaled else (1, 0), stats=known, relu=relu):
            return reference.batch_norm(x, pair, stats, 0.01, relu)

        kept = run(op.replace(prop="training"), src=x, threads=3, **given)
        assert_allclose(run(op, src=x, threads=1, **given)["dst"], formula(x), 1e-5, 1e-5)
        assert_allclose(kept.pop("dst"), formula(x), 1e-5, 1e-5)
        results = run(op.replace(prop="backward"), src=x, diff_dst=dy, threads=2, **given, **kept)
        assert_is_gradient(results["diff_src"], formula, x, dy)
        if is_scaled:
            assert_is_gradient(results["diff_scaleshift"], lambda pair, f=formula: f(x, pair), pair, dy)
        data_only = run(op.replace(prop="backward_data"), src=x, diff_dst=dy, threads=2, **given, **kept)
        assert_array_equal(data_only.pop("diff_src"), results["diff_src"])
        assert not data_only


@pytest.mark.parametrize("form", ["nwc", "ncw"])
def test_statistics_of_millions_of_elements_far_from_zero(form):
    x = normal(2, 2, 1_000_003) + np.float32([[1e6], [-3e4]])
    results = run(dnn.BatchNorm(like(x, form), prop="training"), src=x, threads=2)
    assert_allclose([results["mean"], results["variance"]], reference.statistics(x), 2e-7)
    assert abs(results["dst"] - reference.batch_norm(x)).max() < 2e-6


@pytest.mark.parametrize("form", ["nwc", "ncw"])
def test_statistics_when_the_first_element_is_an_outlier(form):
    x = normal(2, 2, 100_003) + 1000
    x[0, :, 0] = 0
    results = run(dnn.BatchNorm(like(x, form), prop="training"), src=x, threads=2)
    assert_allclose([results["mean"], results["variance"]], reference.statistics(x), 2e-5)


def test_nan_stays_in_its_channel():
    x = normal(4, 3, 5)
    x[0, 0, 0], x[2, 2, 4] = np.nan, np.inf
    for form in "nwc", "ncw":
        results = run(dnn.BatchNorm(like(x, form), fuse_relu=True, prop="training"), src=x)
        assert_array_equal(np.isnan(results["dst"]).mean((0, 2)), [1, 0, 1])
        assert_array_equal(np.isnan(results["variance"]), [1, 0, 1])


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4), (2, 3, 0, 4)])
def test_empty_tensors(shape):
    for src in dnn.MemoryDesc(shape), dnn.MemoryDesc(shape, "f32", "nchw"):
        within = dnn.LRN(src, 3, algorithm="within_channel")
        for op in dnn.Eltwise(src, "tanh"), dnn.Softmax(src), dnn.LRN(src, 3), within, dnn.BatchNorm(src):
            assert run(op, src=np.zeros(shape))["dst"].shape == shape


def test_refusals():
    src, small = dnn.MemoryDesc((2, 3, 4)), dnn.MemoryDesc((2, 3, 4), "s8")
    for reason, attempt in {
        "algorithm must be": lambda: dnn.Eltwise(src, "gelu"),
        "alpha must be finite": lambda: dnn.Eltwise(src, "elu", np.nan),
        "src is s8, but here it must be f32": lambda: dnn.Eltwise(small, "tanh"),
        "src is s8": lambda: dnn.Eltwise(small, "relu", prop="training"),
        "axis must be from -3 to 2": lambda: dnn.Softmax(src, 3),
        "size must be": lambda: dnn.LRN(src, 0),
        "before": lambda: dnn.LRN(src, 3, before=3),
        "must have 4 axes": lambda: dnn.LRN(src, 3, algorithm="within_channel"),
        "must have 2 to 5 axes": lambda: dnn.BatchNorm(dnn.MemoryDesc((4,))),
        "epsilon": lambda: dnn.BatchNorm(src, -1),
    }.items():
        with pytest.raises(ValueError, match=reason):
            attempt()
