import signal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import labkit as lk
from labkit.commands.multiply import TEXTBOOK
from labkit.textbook import gemm

A = np.random.default_rng(0).integers(-9, 10, (6, 10), np.int32)
B = np.random.default_rng(1).integers(-9, 10, (10, 7), np.int32)


def save(a, b, sparse=False):
    lk.write_matrix("a.bin", lk.BSR.from_matrix(a, 2) if sparse else a)
    lk.write_matrix("b.bin", b)


def course_bytes(m):
    return np.array([*m.shape, m.size, *m.flat], "<i4").tobytes()


@pytest.mark.parametrize(
    ("sparse", "arguments"),
    [
        (False, "a.bin b.bin"),
        (False, "--input_a a.bin --input_b b.bin --threads 2"),
        (False, "--input-a a.bin b.bin"),
        (False, "a.bin --kernel tiled-inner --tile 4 --threads 3 --schedule dynamic b.bin"),
        *((False, f"a.bin b.bin --kernel {name}") for name in TEXTBOOK),
        (True, "-dense b.bin -bcsr a.bin"),
        (True, "a.bin b.bin --kernel gustavson --threads 2 --schedule dynamic"),
    ],
)
def test_every_kernel_and_spelling_gives_the_same_bytes(labkit, sparse, arguments):
    save(A, B, sparse)
    labkit(f"multiply {arguments} -o c.bin")
    assert Path("c.bin").read_bytes() == course_bytes(A @ B)


def test_the_options_reach_the_kernel(labkit, monkeypatch):
    runs = []
    monkeypatch.setattr(lk.Job, "run", lambda job, *how: runs.append((job.kernel, job.arguments[3], *how)))
    save(A, B)
    labkit("multiply a.bin b.bin -o c.bin --kernel tiled-gustavson --tile 5 --threads 3 --schedule dynamic")
    assert runs == [(gemm.tiled_gustavson, 5, 3, "dynamic")]


def test_signals_do_not_wait_for_the_kernel(labkit, monkeypatch):
    handlers, before = [], signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(lk.Job, "run", lambda *_: handlers.append(signal.getsignal(signal.SIGINT)))
    save(A, B)
    labkit("multiply a.bin b.bin -o c.bin --kernel inner")
    assert [*handlers, signal.getsignal(signal.SIGINT)] == [signal.SIG_DFL, before]


def test_the_output_may_be_an_input(labkit):
    save(A, B)
    labkit("multiply a.bin b.bin -o a.bin")
    assert Path("a.bin").read_bytes() == course_bytes(A @ B)


@pytest.mark.parametrize("kernel", ["tuned", "gustavson"])
@pytest.mark.parametrize("sparse", [False, True])
def test_overflow_is_refused_only_when_a_result_does_not_fit(labkit, refused, sparse, kernel):
    a, line = np.full((2, 4), 1 << 30), f"multiply a.bin b.bin -o c.bin --kernel {kernel}"
    save(a, np.array([[1], [1], [-2], [-2]]), sparse)
    labkit(line)
    assert Path("c.bin").read_bytes() == course_bytes(np.full((2, 1), -(1 << 31)))
    save(a, np.array([[1], [1], [0], [0]]), sparse)
    assert "a.bin × b.bin: the product overflows int32; use --dtype int64" in refused(line)


def test_dtype_widens_the_product(labkit):
    save(np.array([[1 << 30]]), np.array([[8]]))
    labkit("multiply a.bin b.bin -o c.npy --dtype int64 --kernel gustavson")
    assert np.load("c.npy").tolist() == [[1 << 33]]


def test_narrow_integers_are_widened_and_a_sparse_b_is_made_dense(labkit):
    np.save("a.npy", np.full((2, 3), 200, np.uint8))
    scipy.sparse.save_npz("b.npz", scipy.sparse.csr_array(np.full((3, 1), 200, np.uint8)))
    labkit("multiply a.npy b.npz -o c.npy --kernel gustavson")
    assert np.load("c.npy").tolist() == [[120_000], [120_000]]


def test_the_zeros_in_a_block_spread_no_nan(labkit):
    lk.write_matrix("a.bin", lk.BSR.from_matrix(np.eye(2), 2))
    np.save("b.npy", [[np.nan], [3.0]])
    labkit("multiply a.bin b.npy -o c.npy --kernel gustavson")
    np.testing.assert_array_equal(np.load("c.npy"), [[np.nan], [3.0]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("b.bin b.bin", "b.bin × b.bin: A (10 × 7) needs as many columns as B (10 × 7) has rows"),
        ("b.bin b.bin --kernel inner", "needs as many columns"),
        ("a.bin", "B is required"),
        ("a.bin b.bin --kernel best", "--kernel: invalid choice"),
        ("a.bin b.bin --kernel inner", "A is sparse, so --kernel must be tuned or gustavson"),
        ("a.bin b.bin --threads 0", "--threads: must be a whole number from 1"),
        ("a.bin b.bin --kernel tiled-inner --tile 0", "--tile: must be a whole number from 1"),
        ("a.bin b.bin --tile 4", "--tile is for tiled kernels"),
        ("a.bin b.bin --schedule static", "--schedule is for textbook kernels"),
        ("complex.npy b.bin --kernel inner", "complex.npy: values must be real"),
        ("vast.npy vast.npy --dtype int32", "int32 cannot hold the value 1e+300"),
        ("vast.npy vast.npy --dtype float32", "overflow"),
        ("tall.npy flat.npy", "tall.npy × flat.npy: a matrix stores 0 to"),
    ],
)
def test_bad_input(refused, arguments, message):
    save(A, B, sparse=True)
    Path("old.bin").write_text("an earlier result")
    column = np.ones((40_000, 1), bool)
    for name, m in {"complex": A * 1j, "vast": [[1e300]], "tall": column, "flat": column.T}.items():
        np.save(name, m)
    assert message in refused(f"multiply {arguments} -o old.bin")


def test_hours_of_textbook_loops_are_skipped_with_the_estimate(refused, monkeypatch):
    monkeypatch.setattr(lk, "read_matrix", lambda path: np.broadcast_to(np.int32(1), (30_000, 30_000)))
    assert "about 1.9 hours" in refused("multiply a.bin b.bin -o c.bin --kernel gustavson")
