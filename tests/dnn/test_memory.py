"""Descriptors, formats, wrapping, views and replaceable buffers."""

import numpy as np
import pytest

from labkit import dnn
from tests.dnn.running import like, memory_of

ENGINE = dnn.Engine("cpu")
X = np.arange(1, 2 * 11 * 3 * 4 + 1, dtype=np.float32).reshape(2, 11, 3, 4)
PADDED = np.pad(X, [(0, 6), (0, 5), (0, 0), (0, 0)])
PHYSICAL = {
    "nchw": X,
    "nhwc": X.transpose(0, 2, 3, 1),
    "chwn": X.transpose(1, 2, 3, 0),
    "hwio": X.transpose(2, 3, 1, 0),
    "nChw8c": PADDED[:2].reshape(2, 2, 8, 3, 4).transpose(0, 1, 3, 4, 2),
    "OIhw8i8o": PADDED.reshape(1, 8, 2, 8, 3, 4).transpose(0, 2, 4, 5, 3, 1),
    "OIhw4i8o2i": PADDED.reshape(1, 8, 2, 4, 2, 3, 4).transpose(0, 2, 5, 6, 3, 1, 4),
}


@pytest.mark.parametrize("form", PHYSICAL)
def test_a_format_puts_each_element_where_its_name_says(form):
    memory = memory_of(like(X, form), ENGINE, X)
    np.testing.assert_array_equal(memory.array, PHYSICAL[form])
    np.testing.assert_array_equal(memory.to_numpy(), X)
    np.testing.assert_array_equal(memory.to_numpy("nChw8c"), PHYSICAL["nChw8c"])
    assert memory.desc.nbytes == PHYSICAL[form].nbytes


def test_descriptors_are_equal_when_their_layouts_are():
    assert like(X, "nchw") == like(X, "oihw") == like(X, "abcd") != like(X, "nhwc")
    assert like(X[:, :1], "nchw") == like(X[:, :1], "nhwc")
    assert like(X[:, :8], "nChw8c") == like(X[:, :8], "nhwc")
    assert like(X, "nchw") != like(X.astype(np.int32), "nchw")
    assert like(X, "any") != like(X, "nchw")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, -1), "f32", "nc"), "negative"),
        (((2, 2.5), "f32", "nc"), "whole numbers"),
        (((2, 3), "f64", "nc"), "dtype"),
        (((2, 3), "f32", "nchw"), "2 axes"),
        (((2, 3), "f32", "nn"), "no format"),
        (((2, 3), "f32", "nC"), "no format"),
        (((2, 3), "f32", "nc8c"), "no format"),
        (((1 << 30, 1 << 30), "f32", "nc"), "too large"),
    ],
)
def test_a_bad_descriptor_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dnn.MemoryDesc(*arguments)


def test_any_cannot_be_allocated():
    with pytest.raises(ValueError, match="any"):
        dnn.Memory(like(X), ENGINE)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, 1:3], np.s_[..., ::2], np.s_[:0]])
def test_an_array_is_wrapped_without_a_copy(part):
    array = np.ascontiguousarray(PHYSICAL["nhwc"])[part]
    memory = dnn.Memory.from_numpy(array, "nhwc", ENGINE)
    array *= 2
    np.testing.assert_array_equal(memory.to_numpy("nchw"), array.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("array", "form", "message"),
    [
        (X.astype(float), "nchw", "float64"),
        (X.astype(">f4"), "nchw", "dtype"),
        (X[::-1], "nchw", "reversed"),
        (X, "nc", "4 axes"),
        (X, "nChw8c", "Memory"),
        (X.tolist(), "nchw", "ndarray"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(array, form, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dnn.Memory.from_numpy(array, form, ENGINE)


@pytest.mark.parametrize("form", ["nChw8c", "OIhw4i8o2i"])
def test_attaching_a_buffer_zeroes_its_padding(form):
    buffer = np.where(PHYSICAL[form] == 0, np.float32(np.nan), PHYSICAL[form]).copy()
    dnn.Memory(like(X, form), ENGINE, buffer)
    np.testing.assert_array_equal(buffer, PHYSICAL[form])


@pytest.mark.parametrize("buffer", [X.ravel()[1:], X.astype(np.int32), PHYSICAL["nhwc"].copy(), X[:1]])
def test_a_buffer_that_does_not_fit_is_refused(buffer):
    with pytest.raises((ValueError, TypeError), match="buffer"):
        dnn.Memory(like(X, "nchw"), ENGINE).attach(buffer)


@pytest.mark.parametrize("form", ["nchw", "nhwc", "nChw8c"])
def test_a_view_reads_and_writes_only_its_box(form):
    memory, box = memory_of(like(X, form), ENGINE, X), np.s_[1:, 8:, 1:3, 1:]
    view = memory.view((2, 3, 3, 3), (0, 8, 0, 1)).view((1, 3, 2, 3), (1, 0, 1, 0))
    np.testing.assert_array_equal(view.to_numpy(), X[box])
    dnn.Reorder(dnn.Memory.from_numpy(-X[box], "nchw", ENGINE), view).execute()
    expected = X.copy()
    expected[box] *= -1
    np.testing.assert_array_equal(memory.to_numpy(), expected)


@pytest.mark.parametrize(
    ("shape", "offsets", "message"),
    [
        ((2, 8, 3, 4), (1, 0, 0, 0), "not inside"),
        ((2, 8, 3, 4), (0, 1, 0, 0), "blocks"),
        ((2, 5, 3, 4), (0, 0, 0, 0), "blocks"),
        ((2, 8), (0, 0), "4 sizes"),
    ],
)
def test_a_bad_view_is_refused(shape, offsets, message):
    with pytest.raises(ValueError, match=message):
        dnn.Memory(like(X, "nChw8c"), ENGINE).view(shape, offsets)


def test_views_and_primitives_follow_a_replaced_buffer():
    src, dst = dnn.Memory.from_numpy(X, "nchw", ENGINE), dnn.Memory(like(X[1:], "nhwc"), ENGINE)
    stream = dnn.Stream(ENGINE).submit(dnn.Reorder(src.view(X[1:].shape, (1, 0, 0, 0)), dst))
    src.attach(-X)
    np.testing.assert_array_equal(dst.to_numpy(), X[1:])
    stream.rerun().wait()
    np.testing.assert_array_equal(dst.to_numpy(), -X[1:])


def test_weights_cannot_be_edited_behind_the_numbers_derived_from_them():
    op = dnn.Convolution(dnn.MemoryDesc((1, 8, 8, 8)), dnn.MemoryDesc((8, 8, 3, 3)), algorithm="winograd")
    weights = dnn.Memory(dnn.PrimitiveDesc(op, dnn.Engine()).weights, dnn.Engine())
    with pytest.raises(ValueError, match="read-only"):
        weights.array[...] = 1
    assert weights.buffer.flags.writeable


def test_padding_that_cannot_be_zeroed_is_refused():
    with pytest.raises(ValueError, match=r"read-only, and the padding"):
        dnn.Memory(dnn.MemoryDesc((1, 3), "u8", "nC4c"), dnn.Engine(), np.frombuffer(b"abcd", np.uint8))
