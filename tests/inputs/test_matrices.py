import gzip
import hashlib
import io
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.inputs.bsr import BSR
from labkit.inputs.files import atomic_write
from labkit.inputs.matrices import SUFFIXES, read_matrix, write_matrix

SAMPLE = np.array([[1, 0, 0, 2], [0, 0, -3, 0]], np.int32)
BCSR = [4, 4, 2, 3, 2, 8, 0, 0, 2, 0, 1, 0, 1, 0, 0, 0, 0, 0, 10]
DENSE = [2, 3, 6, 1, 2, 3, 4, 5, 6]


def words(*values):
    return np.array(values, "<i4").tobytes()


def mtx(kind, body):
    return f"%%MatrixMarket matrix {kind}\n{body}".encode()


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def as_dense(m):
    return m.to_dense() if isinstance(m, BSR) else m.toarray() if sp.issparse(m) else m


def read(folder, name, contents):
    (folder / name).write_bytes(contents)
    return read_matrix(folder / name)


@pytest.mark.parametrize(
    ("n", "entries", "digest"),
    [
        (4, {}, "9b554642fd010b7fb62da57afdb933c12d457c43e9470893bb5efe58b6df5bcc"),
        (4, {(2, 1): 1, (3, 3): 10}, "7424171ffe51fa51cc99c8a7ef21ef1aaae293cdc1a74e8371bbec10225ef715"),
        (8, {(0, 2): 1}, "9cee2c7581f2d6dd43ed384bcc898a3207396a71d77dae9efcc9328b6a13ca03"),
    ],
)
def test_the_writer_matches_the_courses_checksums(tmp_path, n, entries, digest):
    a = np.array([[entries.get((i, j), 0) for j in range(n)] for i in range(n)])
    write_matrix(tmp_path / "m.bin", BSR.from_matrix(a, 2))
    assert hashlib.sha256((tmp_path / "m.bin").read_bytes()).hexdigest() == digest


@pytest.mark.parametrize("contents", [DENSE, BCSR, [*BCSR[:-1], 0], [1, 1, 1, 2], [0, 0, 0]])
def test_bin_files_round_trip_byte_for_byte(tmp_path, contents):
    write_matrix(tmp_path / "out.bin", read(tmp_path, "in.bin", words(*contents)))
    assert (tmp_path / "out.bin").read_bytes() == words(*contents)


def test_bin_layouts(tmp_path):
    assert read(tmp_path, "bcsr.bin", words(*DENSE)).tolist() == [[1, 2, 3], [4, 5, 6]]
    unsorted = read(tmp_path, "dense.bin", words(2, 4, 2, 2, 2, 8, 0, 2, 1, 0, *range(1, 9)))
    assert (unsorted.block, unsorted.to_dense().tolist()) == ((2, 2), [[5, 6, 1, 2], [7, 8, 3, 4]])


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@st.composite
def damaged(draw):
    values = list(draw(st.sampled_from([DENSE, BCSR])))
    for _ in range(draw(st.integers(0, 3))):
        values[draw(st.integers(0, len(values) - 1))] = draw(
            st.integers(-2, 9) | st.integers(-(2**31), 2**31 - 1)
        )
    return words(*values)[: draw(st.none() | st.integers(0, 80))]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(damaged() | st.binary(max_size=64) | st.lists(st.integers(0, 2), max_size=12).map(lambda w: words(*w)))
def test_any_bin_file_is_a_sound_matrix_or_a_deliberate_refusal(scratch, contents):
    try:
        m = read(scratch, "fuzz.bin", contents)
    except ValueError as error:
        m = error
    if isinstance(m, ValueError):
        assert re.search("empty|LFS|header|pointers|range|divide|rows and", str(m).partition("fuzz.bin: ")[2])
    elif isinstance(m, BSR):
        sp.bsr_array((m.blocks, m.col_idx, m.row_ptr), m.shape).check_format(full_check=True)
        stored = np.frombuffer(contents, "<i4")
        assert m.blocks.sum() == stored[len(stored) - stored[5] :].sum()
    else:
        assert words(*m.shape, m.size, *m.flat) == contents


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".MTX.GZ", ".NPY"])
@pytest.mark.parametrize("form", [np.asfortranarray, sp.coo_matrix, lambda a: BSR.from_matrix(a, 2)])
def test_every_format_round_trips(tmp_path, suffix, form):
    path = tmp_path / f"é {{a}} b{suffix}"
    fractions = [] if suffix == ".bin" else [np.float32(SAMPLE / 3), np.where(SAMPLE, np.inf, np.nan)]
    for a in (SAMPLE, SAMPLE != 0, SAMPLE * 0, SAMPLE[:0], *fractions):
        write_matrix(str(path), form(a))
        np.testing.assert_array_equal(as_dense(read_matrix(path)), a)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipys_npz_files(tmp_path, form):
    contents = saved(sp.save_npz, sp.coo_array(SAMPLE).asformat(form))
    np.testing.assert_array_equal(read(tmp_path, "m.npz", contents).to_dense(), SAMPLE, strict=True)


def test_npy_values_come_in_native_order(tmp_path):
    m = read(tmp_path, "m.npy", saved(np.save, SAMPLE.astype(">i4")))
    np.testing.assert_array_equal(m, SAMPLE, strict=True)


@pytest.mark.parametrize(
    "contents",
    [
        mtx("coordinate real general", "% note\n\n 2 3 4\n1 3 1.5\n1 3 2e1\n2 1 0\n\n2 2 -inf\n"),
        mtx("coordinate real symmetric", "3 3 3\n1 1 1\n3 1 2\n2 3 4\n"),
        mtx("coordinate integer skew-symmetric", "3 3 1\n3 1 9007199254740993\n"),
        mtx("coordinate pattern symmetric", "3 3 2\n2 1\n3 3\n"),
        mtx("Coordinate Real General", "2 2 0\n"),
        mtx("array real general", "2 3\n1\n2\n3\n4\n5\n6\n"),
        mtx("array integer symmetric", "3 3\n1\n2\n3\n4\n5\n6\n"),
        mtx("array real skew-symmetric", "3 3\n1\n2\n3\n"),
    ],
)
def test_matrix_market_agrees_with_scipy_however_it_was_saved(tmp_path, contents):
    expected = as_dense(scipy.io.mmread(io.BytesIO(contents)))
    windows = b"\xef\xbb\xbf" + contents.replace(b"\n", b"\r\n").rstrip() + b" "
    for name, variant in (("a.mtx", contents), ("b.mtx", windows), ("c.mtx.gz", gzip.compress(contents))):
        np.testing.assert_array_equal(as_dense(read(tmp_path, name, variant)), expected, strict=True)


CSR = {"format": "csr", "shape": (1, 2), "data": [1], "indptr": [0, 1]}
BAD = [
    *((suffix, b"", "empty") for suffix in SUFFIXES),
    *((suffix, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull") for suffix in SUFFIXES),
    (".csv", b"1,2", "must end in"),
    (".bin", b"abcde", "truncated"),
    (".bin", words(*BCSR[:-1]), "truncated"),
    (".bin", words(*DENSE, 0), "extra bytes"),
    (".bin", words(40_000, 40_000, 40_000**2, 1), "claims 6,400,000,012 bytes"),
    (".bin", words(*BCSR[:9], 0, 2, *BCSR[11:]), "out of range"),
    (".bin", words(*BCSR[:7], 3, *BCSR[8:]), "out of order"),
    (".bin", b"1 2 3\n4 5 6\n" * 3, "neither"),
    (".npy", saved(np.save, SAMPLE)[:-1], "truncated"),
    (".npy", saved(np.save, SAMPLE.astype(object)), "pickled"),
    (".npy", saved(np.save, SAMPLE * 1j), "complex"),
    (".npy", saved(np.save, SAMPLE[0]), "two dimensions"),
    (".npz", saved(np.savez, SAMPLE), "save_npz"),
    (".npz", saved(np.savez, **CSR, indices=[10**9]), "out of range"),
    (".npz", saved(np.savez, **CSR, indices=[None]), "pickled"),
    (".npz", saved(np.savez, **CSR, indices=[0])[:-30], "truncated"),
    (".mtx", b"2 2 1\n1 1 1\n", "banner"),
    (".mtx", mtx("coordinate complex general", "1 1 1\n1 1 1 1\n"), "complex"),
    (".mtx", mtx("coordinate real general", ""), "truncated"),
    (".mtx", mtx("coordinate real general", "9 9 1000000000\n1 1 1\n"), "truncated"),
    (".mtx", mtx("coordinate real general", "9 9 1\n1 1 1\n2 2 2\n"), "line 4 is beyond"),
    (".mtx", mtx("coordinate real general", "9999999999 9 0\n"), "rows and columns"),
    (".mtx", mtx("coordinate real general", "2 2 1\n0 1 1\n"), "out of range"),
    (".mtx", mtx("coordinate real general", "2 2 2\n\n1 1 1,5\n2 2 1\n"), "line 4 .* '1 1 1,5'"),
    (".mtx", mtx("coordinate real general", "2 2 1\n1 1 1\0\n"), "line 3"),
    (".mtx", mtx("coordinate integer general", "2 2 1\n1 1 1.5\n"), "int64"),
    (".mtx", mtx("coordinate integer general", f"2 2 1\n1 1 {2**63}\n"), "int64"),
    (".mtx", mtx("coordinate integer general", "2 2 2\n" + f"1 1 {2**62}\n" * 2), "overflows"),
    (".mtx", mtx("coordinate integer skew-symmetric", f"2 2 1\n2 1 {-(2**63)}\n"), "overflows"),
    (".mtx", mtx("coordinate real symmetric", "2 2 2\n1 2 3\n2 1 3\n"), "both halves"),
    (".mtx", mtx("array real symmetric", "3 3\n1\n2\n"), "truncated"),
    (".mtx", mtx("array real symmetric", "2 3\n1\n2\n3\n"), "square"),
    (".mtx.gz", gzip.compress(mtx("array real general", "1 1\n1\n"))[:-9], "ended before"),
]


@pytest.mark.parametrize(("suffix", "contents", "cause"), BAD, ids=[f"{bad[0]} {bad[2]}" for bad in BAD])
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path, suffix, contents, cause):
    with pytest.raises(ValueError, match=rf"\A.*bad{suffix}: .*{cause}.*\Z"):
        read(tmp_path, f"bad{suffix}", contents)


@pytest.mark.parametrize(
    "m", [[[0.5]], [[np.nan]], [[2**31]], BSR.from_matrix(SAMPLE, (1, 2)), BSR.from_matrix(SAMPLE, 4)]
)
def test_what_bin_cannot_hold_leaves_the_old_file_whole(tmp_path, m):
    (path := tmp_path / "m.bin").write_bytes(b"old")
    with pytest.raises(ValueError, match=r"m\.bin: .*\.npy or \.mtx"):
        write_matrix(path, m)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_atomic_write(tmp_path):
    (plain := tmp_path / "plain.txt").touch()
    with atomic_write(path := tmp_path / "new.txt") as temporary:
        temporary.write_text("new")
        assert (temporary.suffix, path.exists()) == (".txt", False)
    assert (path.read_text(), path.stat().st_mode) == ("new", plain.stat().st_mode)
    with pytest.raises(KeyboardInterrupt), atomic_write(path):
        raise KeyboardInterrupt
    assert (path.read_text(), set(tmp_path.iterdir())) == ("new", {path, plain})
    with pytest.raises(FileNotFoundError, match=r"missing.+m\.npy") as caught:
        write_matrix(tmp_path / "missing" / "m.npy", SAMPLE)
    assert caught.value.filename == str(tmp_path / "missing" / "m.npy")
