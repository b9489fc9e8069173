"""Sum, concat and shuffle."""

import numpy as np
import pytest

from labkit import dnn
from labkit.dnn.core.desc import DTYPES
from tests.dnn.reference_data import laid_out, quantized
from tests.dnn.running import desc, like, memory_of, run
from tests.tuned.arrays import whole_numbers

ENGINE = dnn.Engine("cpu")
FORMATS = "nchw", "nhwc", "nChw8c", "nChw3c", "any"


def numbered(arrays):
    return {f"src{i}": array for i, array in enumerate(arrays)}


@pytest.mark.parametrize("seed", range(24))
def test_sum_of_any_formats_and_types(seed):
    rng, rounding = np.random.default_rng(seed), ("nearest", "down")[seed % 2]
    shape, count = (seed % 5, 13, 17, 15), 1 + seed % 4
    arrays = [whole_numbers(rng, shape, DTYPES[name], 0, 127) for name in rng.choice(list(DTYPES), count)]
    scales, dst = (
        rng.integers(-6, 7, count) / 4,
        dnn.MemoryDesc(shape, *map(rng.choice, [list(DTYPES), FORMATS])),
    )
    op = dnn.Sum([like(x, rng.choice(FORMATS)) for x in arrays], scales, dst)
    result = run(op, attr=dnn.Attr(rounding=rounding), threads=1 + seed % 3, **numbered(arrays))["dst"]
    expected = quantized(np.tensordot(scales, np.array(arrays), 1), dst.dtype, rounding)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("dtype", "big"), [("s8", 127), ("s32", 2**31 - 1)])
def test_integer_sums_are_exact_and_saturate_once(dtype, big):
    arrays = [np.tile(row, 20).astype(DTYPES[dtype]) for row in ([big, big], [big, big], [big - 2, 1])]
    result = run(dnn.Sum([like(x) for x in arrays], [1, 1, -1]), **numbered(arrays))["dst"]
    assert result.tolist() == [big] * 40
    result = run(dnn.Sum([like(x) for x in arrays], [1, -1, 1]), **numbered(arrays))["dst"]
    assert result.tolist() == [big - 2, 1] * 20


def test_sum_of_many():
    arrays = whole_numbers(np.random.default_rng(0), (20, 3, 50), np.float32)
    result = run(dnn.Sum([like(x) for x in arrays], range(20)), **numbered(arrays))["dst"]
    np.testing.assert_array_equal(result, np.tensordot(range(20), arrays, 1))


def test_sum_in_place():
    x, y = whole_numbers(np.random.default_rng(0), (2, 2, 13, 5, 5), np.float32)
    a, b = memory_of(like(x, "nChw8c"), ENGINE, x), memory_of(like(y, "nhwc"), ENGINE, y)
    dnn.Primitive(dnn.PrimitiveDesc(dnn.Sum([a.desc, b.desc], [2, 3]), ENGINE), src=[a, b], dst=a).execute()
    np.testing.assert_array_equal(a.array, laid_out(2 * x + 3 * y, "nChw8c"))


@pytest.mark.parametrize("seed", range(40))
def test_concat_along_any_axis_of_any_formats(seed):
    rng, axis, dtype = np.random.default_rng(seed), seed % 4, ("f32", "s8", "s32")[seed % 3]
    lengths = rng.choice([0, 1, 5, 8, 19], rng.integers(1, 5))
    shapes = [[length if i == axis else size for i, size in enumerate((2, 11, 9, 10))] for length in lengths]
    arrays = [whole_numbers(rng, shape, DTYPES[dtype], -99, 99) for shape in shapes]
    expected = np.concatenate(arrays, axis)
    op = dnn.Concat(
        [like(x, rng.choice(FORMATS)) for x in arrays], axis - 4, like(expected, rng.choice(FORMATS))
    )
    plan = dnn.PrimitiveDesc(op, dnn.Engine("cpu", 1 + seed % 3))
    srcs = [memory_of(src, plan.engine, x) for src, x in zip(plan.inputs.values(), arrays, strict=True)]
    dst = memory_of(plan.dst, plan.engine)
    dst.array[...] = 77  # the padding too
    dnn.Primitive(plan, src=srcs, dst=dst).execute()
    np.testing.assert_array_equal(dst.array, laid_out(expected, plan.dst.format))


@pytest.mark.parametrize("kind", [dnn.Sum, dnn.Concat])
@pytest.mark.parametrize(
    ("forms", "chosen"),
    [(["nchw", "nChw8c", "nChw8c"], "nChw8c"), (["any", "nchw"], "nchw"), (["any"], "nhwc")],
)
def test_any_is_the_format_of_most_of_the_data(kind, forms, chosen):
    plan = dnn.PrimitiveDesc(kind([desc(2, 9, 3, 3, form=form) for form in forms]), ENGINE)
    assert plan.dst.format == chosen


@pytest.mark.parametrize("form", ["nchw", "nChw8c", "any"])
@pytest.mark.parametrize("dtype", ["f32", "u8"])
@pytest.mark.parametrize(
    ("axis", "size"), [(0, 2), (1, 1), (1, 2), (1, 6), (1, 20), (1, 30), (2, 3), (-1, 5)]
)
def test_shuffle_and_back(axis, size, dtype, form):
    x = whole_numbers(np.random.default_rng(0), (4, 60, 6, 10), DTYPES[dtype], 0, 255)
    op = dnn.Shuffle(like(x, form), size, axis)
    y = run(op, threads=3, src=x)["dst"]
    np.testing.assert_array_equal(y, x.take(np.arange(x.shape[axis]).reshape(-1, size).T.ravel(), axis))
    np.testing.assert_array_equal(run(op.replace(prop="backward"), diff_dst=y)["diff_src"], x)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: dnn.Sum([]), "at least one"),
        (lambda: dnn.Sum(desc(2)), "srcs must be"),
        (lambda: dnn.Sum([desc(2), desc(3)]), "src1 has shape"),
        (lambda: dnn.Sum([desc(2)], [1, 2]), "scales must have a number for each"),
        (lambda: dnn.Sum([desc(2)], [np.nan]), "scales must be"),
        (lambda: dnn.Sum([desc(2)], dst=desc(3)), "dst has shape"),
        (lambda: dnn.Concat([desc(2, 3), desc(3, 3)]), "src1 has shape"),
        (lambda: dnn.Concat([desc(2, 3), desc(2)]), "src1 has shape"),
        (lambda: dnn.Concat([desc(2, 3), desc(2, 3, dtype="u8")]), "src1 is u8"),
        (lambda: dnn.Concat([desc(2, 3)], 2), "axis must be from -2 to 1"),
        (lambda: dnn.Concat([desc(2, 3)] * 2, dst=desc(2, 5)), "dst has shape"),
        (lambda: dnn.Shuffle(desc(2, 6), 4), "group_size must divide"),
        (lambda: dnn.Shuffle(desc(2, 6), 0), "group_size must divide"),
    ],
)
def test_refusals(make, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        make()


@pytest.mark.parametrize("form", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("dtype", ["f32", "u8"])
@pytest.mark.parametrize(
    ("axis", "lengths"), [(0, [1, 2]), (1, [72, 0, 64, 200]), (1, [65, 3]), (1, [5, 17, 31] * 3), (2, [1, 9])]
)
def test_concat_in_one_format(axis, lengths, dtype, form):
    rng = np.random.default_rng(0)
    shapes = [[length if i == axis else size for i, size in enumerate((2, 37, 9, 11))] for length in lengths]
    arrays = [whole_numbers(rng, shape, DTYPES[dtype], 0, 255) for shape in shapes]
    result = run(dnn.Concat([like(x, form) for x in arrays], axis), threads=3, **numbered(arrays))
    np.testing.assert_array_equal(result["dst"], np.concatenate(arrays, axis))
