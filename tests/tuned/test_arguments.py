import numpy as np
import pytest
from numpy.testing import assert_array_equal

import labkit as lk
from labkit.runtime import cpu
from labkit.tuned.arguments import destination, matrix, team_for
from tests.tuned.arrays import read_only

A = np.arange(400, dtype=np.float32).reshape(20, 20)
CALLS = {
    "matmul": (lambda **options: lk.matmul(A, A[::-1] % 7, **options), A @ (A[::-1] % 7)),
    "transpose": (lambda **options: lk.transpose(A, **options), A.T),
    "spmm": (lambda **options: lk.spmm(lk.BSR.from_matrix(A, 2), A % 7, **options), A @ (A % 7)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_strided_out_is_filled_and_its_gaps_are_left(name):
    call, expect = CALLS[name]
    whole = np.full((40, 20), -1, np.float32)
    out = whole[::2].T
    assert call(out=out) is out
    assert_array_equal(out, expect)
    assert (whole[1::2] == -1).all()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": np.empty((20, 21), np.float32)}, ValueError, r"out has shape \(20, 21\)"),
        ({"out": np.empty((20, 20))}, ValueError, "out has type float64"),
        ({"out": read_only(A)}, ValueError, "out is read-only"),
        ({"out": A.tolist()}, TypeError, "out must be a NumPy array"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
        ({"threads": 10**6}, ValueError, "threads must be from 1"),
        ({"threads": 2.0}, TypeError, "threads must be a whole number"),
        ({"threads": True}, TypeError, "threads must be a whole number"),
    ],
)
def test_bad_options_are_named(name, options, error, message):
    with pytest.raises(error, match=message):
        CALLS[name][0](**options)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, "image is not an array"),
        (None, TypeError, "image must be .* not NoneType"),
        ([["a"]], TypeError, "image must be .* real numbers"),
        ([1, 2], ValueError, "image must have 2 dimensions"),
    ],
)
def test_what_is_no_matrix_is_named(value, error, message):
    with pytest.raises(error, match=message):
        matrix(value, "image")


def test_a_kernel_writes_straight_into_an_out_that_is_fit_for_it():
    out = np.empty_like(A)
    assert destination(out, A.shape, A.dtype, A) is out


def test_only_work_that_pays_gets_more_threads():
    assert len(team_for(None, 100)) == 1
    assert len(team_for(None, 1e12)) == cpu.cores()
    assert len(team_for(np.int64(3), 100)) == 3
