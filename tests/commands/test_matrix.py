import hashlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse


def words(path):
    return np.fromfile(path, "<i4").tolist()


def test_create_dense_writes_the_course_layout(labkit):
    labkit("matrix create-dense -nrows 30 -ncols 20 -output a.bin")
    assert words("a.bin")[:3] == [30, 20, 600]
    assert len(words("a.bin")) == 603
    assert set(words("a.bin")[3:]) == set(range(1, 11))


def test_create_csr_meets_its_density_and_block(labkit):
    labkit("matrix create-csr -nrows 16 -ncols 8 -density 0.25 -blocksize 4 -output a.bin")
    rows, cols, block, pointers, blocks, values, *rest = words("a.bin")
    assert (rows, cols, block, pointers, values) == (16, 8, 4, 5, 16 * blocks)
    assert np.count_nonzero(rest[pointers + blocks :]) == 32


@pytest.mark.parametrize("operation", ["create-dense", "create-csr --density 0.5"])
def test_the_seed_decides_the_matrix(labkit, operation):
    labkit(f"matrix {operation} -nrows 8 -ncols 8 -output default.bin")
    labkit(f"matrix {operation} --nrows 8 --ncols 8 --seed 0 --output 0.bin")
    labkit(f"matrix {operation} --rows 8 --cols 8 --seed 1 -o 1.bin")
    assert words("default.bin") == words("0.bin") != words("1.bin")


def test_transform_gives_a_course_file_and_comes_back_in_place(labkit):
    dense = [4, 4, 16, *[0] * 9, 1, *[0] * 5, 10]
    np.array(dense, "<i4").tofile("a.bin")
    labkit("matrix transform -input a.bin -blocksize 2 -output a.bin")
    digest = hashlib.sha256(Path("a.bin").read_bytes()).hexdigest()
    assert digest == "7424171ffe51fa51cc99c8a7ef21ef1aaae293cdc1a74e8371bbec10225ef715"
    labkit("matrix transform a.bin --block 4 -o a.bin")
    assert words("a.bin") == [4, 4, 4, 2, 1, 16, 0, 1, 0, *dense[3:]]
    labkit("matrix transform a.bin --dense -o a.bin")
    assert words("a.bin") == dense


def test_transform_changes_the_format_under_any_name(labkit):
    np.save("a.npy", [[0.1, 2.0]])
    labkit("matrix transform a.npy -o", "é {x} 矩.MTX")
    assert scipy.io.mmread(io.BytesIO(Path("é {x} 矩.MTX").read_bytes())).tolist() == [[0.1, 2.0]]


def test_print_shows_every_digit_of_every_value(labkit):
    a = np.random.default_rng(0).normal(size=(40, 50))
    np.save("a.npy", a)
    assert (np.loadtxt(io.StringIO(labkit("matrix print a.npy"))) == a).all()


def test_print_shows_a_sparse_matrix_whole_or_as_stored(labkit):
    np.array([2, 4, 2, 2, 1, 4, 0, 1, 1, 1, 0, 3, 10], "<i4").tofile("a.bin")
    assert labkit("matrix print -input a.bin").splitlines()[1:] == [" 0  0  1  0", " 0  0  3 10"]
    lines = labkit("matrix print a.bin --blocks").splitlines()
    assert [line for line in lines if not line.startswith("#")] == ["0 1", "1", " 1  0  3 10"]


def test_print_into_a_closed_pipe_is_quiet(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((1000, 1000), int))
    line = [sys.executable, "-m", "labkit", "matrix", "print", tmp_path / "a.npy"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"# dense 1000")
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("create-dense -nrows 4 -o old.bin", "required: --ncols"),
        ("create-dense -nrows 0 -ncols 4 -o old.bin", "-nrows: must be a whole number from 1"),
        ("create-dense -nrows 4 -ncols 4 --seed -1 -o old.bin", "-seed: must be a whole number from 0"),
        ("create-dense -nrows 999999 -ncols 999999 -o old.bin", "--ncols 999999: a matrix stores 0 to"),
        ("create-dense -nrows 4 -ncols 4 -o a.txt", "a.txt: the output's name must end in"),
        ("create-dense -nrows 4 -ncols 4 -o no/a.bin", "no/a.bin: there is no folder"),
        ("create-csr -nrows 4 -ncols 4 -density 50 -o old.bin", "density must be a share from 0 to 1"),
        ("create-csr -nrows 5 -ncols 4 -density 1 -o old.bin", "old.bin: a .bin file needs square blocks"),
        ("transform half.npy -o old.bin", "old.bin: a .bin file's int32 cannot hold the value 0.5"),
        ("transform half.npy -o b.npy", "half.npy: nothing would change"),
        ("transform half.npy --dense --block 2 -o old.bin", "not allowed with"),
        ("transform huge.npz --dense -o old.bin", "huge.npz: a matrix stores 0 to"),
        ("print huge.npz", "try --blocks"),
        ("print old.bin", "old.bin: this is a Git LFS pointer"),
        ("print none.bin", "none.bin: No such file"),
        ("print", "MATRIX is required"),
        ("print half.npy -input old.bin", "half.npy: one file too many"),
    ],
)
def test_bad_input(refused, line, message):
    Path("old.bin").write_text("version https://git-lfs")
    np.save("half.npy", [[0.5]])
    scipy.sparse.save_npz("huge.npz", scipy.sparse.coo_array((50_000, 50_000)))
    assert message in refused(f"matrix {line}")
