import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import labkit as lk
from labkit.report import problems, sizes, supply
from labkit.report.supply import Supply
from labkit.runtime import cpu


@pytest.mark.parametrize("caches", [(32 << 10, 256 << 10), (48 << 10, 1280 << 10), (128 << 10, 12 << 20)])
@pytest.mark.parametrize("cell", [8, 12, 24])
def test_named_sizes_sit_where_they_say(monkeypatch, caches, cell):
    monkeypatch.setattr(cpu, "caches", lambda: [lk.Cache(size, 8) for size in caches])
    (l1, l2), sides = caches, sizes.named_sides(cell)
    footprint = {name: [cell * n * n for n in found] for name, found in sides.items()}
    assert footprint["small"][0] <= l1 < min(footprint["medium pair"]) <= max(footprint["medium pair"]) <= l2
    assert min(footprint["large"] + footprint["large pair"]) >= 4 * l2
    assert [n.bit_count() == 1 for n in sides["large pair"]] == [False, True]


@pytest.mark.parametrize("bad", [[0], [-3], [2.5], ["huge"], [[2, 3]], []])
def test_bad_sizes_are_refused(bad):
    with pytest.raises((ValueError, TypeError), match=r"size|nothing to time"):
        problems.products(bad, "int32")


def test_a_size_that_would_take_hours_is_skipped_with_its_estimate():
    source = Supply()
    assert [case.name for case in problems.products([4, 10_000], "int32", source)] == ["n = 4"]
    assert "hours" in source.notes["n = 10000"]["skipped"]


def test_seeded_operands_are_kept_in_data(tmp_path):
    (case,) = problems.products([[2, 3, 4]], "float32", Supply(tmp_path))
    stored = [lk.read_matrix(path) for path in sorted((tmp_path / "data/generated").iterdir())]
    np.testing.assert_array_equal(stored[0] @ stored[1], case.expect)
    assert case.args[0].dtype == "float32"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/.git").mkdir(parents=True)
    files = {
        "tall.bin": np.ones((6, 3), np.int32),
        "wide.npy": np.full((3, 5), 0.5),
        "huge values.NPY": np.full((2, 2), 2**30),
        "sparse.mtx": scipy.sparse.eye_array(7, 6, dtype=int),
        "zeros.npz": scipy.sparse.csr_array((4, 4)),
    }
    for name, matrix in files.items():
        lk.write_matrix(tmp_path / "in" / name, matrix)
    Image.new("L", (9, 2), 200).save(tmp_path / "in/strip.png")
    for name in ("notes.txt", "broken.bin", ".git/HEAD"):
        (tmp_path / "in" / name).write_text("version https://")
    return Supply(tmp_path, ["in"])


def test_files_keep_their_values_and_find_partners(folder):
    cases = {case.name: case for case in problems.products([], "int32", folder)}
    assert {name: (case.facts["shape"], case.facts["dtype"]) for name, case in cases.items()} == {
        "tall.bin": ("6×3×5", "float64"),  # with wide.npy
        "wide.npy": ("3×5×3", "float64"),  # with a seeded partner
        "huge values.NPY": ("2×2×2", "float64"),  # with itself, which int32 cannot hold
    }
    assert (cases["huge values.NPY"].expect == 2.0**61).all()


def test_values_too_small_for_float32_run_in_float64(tmp_path):
    lk.write_matrix(tmp_path / "tiny.npy", np.full((2, 2), 1e-23))
    (case,) = problems.products([], "float32", Supply(tmp_path, ["tiny.npy"]))
    assert case.args[0].dtype == "float64"


def test_the_labs_own_files_are_not_inputs(tmp_path):
    problems.products(4, "int32", Supply(tmp_path))
    (tmp_path / "data/mine.bin").touch()
    assert supply.find(tmp_path, ["data"]).keys() == {"mine.bin"}


def test_every_file_is_used_or_has_a_reason(folder):
    problems.products(4, "int32", folder, levels=["L1"])
    problems.sparse_products(4, 0.5, ["even"], "int32", folder)
    problems.filterings(4, "box", [3], "valid", "float32", folder)
    reasons = {name: note.get("skipped") for name, note in folder.notes.items() if "used" not in note}
    assert len(folder.notes) == 8
    assert reasons.keys() == {"zeros.npz", "strip.png", "notes.txt", "broken.bin"}
    assert "git lfs pull" in reasons["broken.bin"]
    assert all(reasons.values())


def test_a_named_file_or_a_whole_folder_that_is_unusable_is_an_error(folder):
    assert supply.survey(folder.root, ["in"]).keys() == {"notes.txt", "broken.bin"}
    for given, cause in [("in/broken.bin", "LFS"), ("in/.git", "nothing usable"), ("gone", "no such file")]:
        with pytest.raises(ValueError, match=f"{given}.*{cause}"):
            supply.survey(folder.root, [given])


def test_files_of_one_name_are_told_apart(tmp_path):
    for name in ("a/m.bin", "b/m.bin", "b/n.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert supply.find(tmp_path, ["a", "b", "a/m.bin"]).keys() == {"a/m.bin", "b/m.bin", "n.bin"}


@pytest.mark.parametrize("dtype", problems.DTYPES)
def test_every_reference_mark_is_right(dtype):
    cases = [
        *problems.products([[5, 6, 7]], dtype),
        *problems.transposes([[5, 6]], dtype),
        *problems.sparse_products(9, 0.3, ["scattered"], dtype),
        *problems.filterings([[9, 12]], "sobel", 3, "valid", dtype),
        *problems.filterings([[9, 12]], "gaussian", 5, "wrap", dtype),
    ]
    for case in cases:
        result = lk.sweep(case.marks, [lk.Case("", case.args, case.expect)], threads=1, repeats=3, budget=0)
        assert {"tuned"} < set(result.contest)
