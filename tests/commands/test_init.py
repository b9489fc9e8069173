from pathlib import Path

import pytest

from labkit.commands import init
from labkit.report.lab import Lab

CHECKOUT = Lab(Path(__file__).parents[2])


def notebooks(lab):
    return {notebook.name: notebook.path.read_bytes() for notebook in lab.questions() + lab.appendices()}


def test_a_fresh_lab_has_every_notebook(labkit, monkeypatch):
    labkit("init", "new/my lab")
    monkeypatch.chdir("new/my lab")
    assert len(Lab.here().questions()) == 13
    assert notebooks(Lab.here()) == notebooks(CHECKOUT)
    assert "/data/*" in Path(".gitignore").read_text()


def test_nothing_is_overwritten(labkit):
    labkit("init .")
    edited, lost, *_ = sorted(Path("notebooks").glob("*.ipynb"))
    mine = edited, Path(".gitignore")
    for path in mine:
        path.write_text("mine")
    lost.unlink()
    output = labkit("init .")
    assert all(path.read_text() == "mine" and f"Kept {path}" in output for path in mine)
    assert lost.exists()
    assert "Wrote 1 of" in output


def test_a_wheel_gives_its_own_notebooks(labkit, monkeypatch):
    monkeypatch.setattr(init, "PACKAGE", Path("site/labkit"))
    Path("site/labkit/notebooks/beyond").mkdir(parents=True)
    Path("site/labkit/notebooks/beyond/more.ipynb").write_text("packaged")
    labkit("init lab")
    assert Path("lab/notebooks/beyond/more.ipynb").read_text() == "packaged"


@pytest.mark.parametrize("folder", ["file", "file/lab"])
def test_a_file_is_no_folder(refused, folder):
    Path("file").write_text("mine")
    assert "file" in refused(f"init {folder}")
