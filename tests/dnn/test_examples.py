"""The example notebooks, run quickly in a copy of the lab. Their cells assert the results."""

import shutil
from pathlib import Path

import pytest

from labkit.cli import main

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.mark.parametrize("name", ["alexnet", "training", "int8_simplenet", "gnmt", "rnn_training"])
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    shutil.copytree(NOTEBOOKS, tmp_path / "notebooks")
    monkeypatch.chdir(tmp_path)
    assert main(["run", f"beyond/{name}", "--quick"]) == 0
