"""The real notebooks, run quickly in a copy of the lab, with an input file of each kind."""

import shutil
from pathlib import Path

import nbformat
import numpy as np
import pypdf
import pytest
import scipy.sparse
from PIL import Image

import labkit as lk
from labkit.cli import main
from labkit.report.lab import Lab
from labkit.report.runs import Run

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb")) + sorted(ROOT.glob("notebooks/beyond/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_valid_and_has_its_parameters(path):
    nbformat.validate(nbformat.read(path, 4))
    assert {"dtype", "repeats", "quick"} <= set(Lab(ROOT).notebook(str(path)).parameters)


def test_the_whole_lab(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    lk.write_matrix("in/a_dense $one$.npy", np.linspace(-1, 1, 35).reshape(5, 7))
    lk.write_matrix("in/sparse.mtx", scipy.sparse.eye_array(21, 10, dtype=int))
    Image.new("L", (1, 7), 99).save("in/thin.png")
    Path("in/empty.bin").touch()

    assert main(["run", "beyond/gemm_ladder", "--quick"]) == 0
    assert main(["all", "--quick", "--inputs", "in"]) == 0

    pages = [" ".join(page.extract_text().split()) for page in pypdf.PdfReader("REPORT.pdf").pages]
    assert all(f"Q{number} " in pages[1] for number in range(1, 14))  # the answers fit on one page
    whole = " ".join(pages)
    assert "a_dense $one$.npy dense, 5 × 7, float64 Timed in Q1, Q4, Q5, Q6, Q7 and Q8." in whole
    assert "Timed in Q9 and Q10." in whole
    assert "Timed in Q11, Q12 and Q13." in whole
    assert "empty.bin – Left out: the file is empty." in whole
    assert "Figure A.1." in whole
    assert "Stale" not in whole
    assert not {"nan", "nan%", "None"} & set(whole.split())
    assert all(Run.read(notebook).quick for notebook in Lab(tmp_path).questions())
