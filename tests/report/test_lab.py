"""The commands on a lab folder, as users run them, with notebooks far shorter than the real ones."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pypdf
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labkit.cli import main

PYTHON = {"name": "python3", "display_name": "Python", "language": "python"}
MEASURE = """
result = lk.sweep({"sum": sum, "again": sum}, [lk.Case(f"n = {n}", (range(n),), work=n) for n in sizes], repeats=3)
q.show(figures.dots(result), "Sums.")
q.show(tables.times(result), "Their times.")
print("chatter")
q.answer(f"The sizes were {sizes}.")
"""


def write_notebook(lab, name, *more):
    cells = [
        new_markdown_cell(f"# Q{int(name[1:3])}. A question?\n\nSome prose."),
        new_code_cell(
            "import labkit as lk\nfrom labkit.report import figures, tables\n"
            "from labkit.report.question import Question\nq = Question('q01')"
        ),
        new_code_cell("sizes = [5]\nquick = False", metadata={"tags": ["parameters"]}),
        new_markdown_cell("An aside.", metadata={"tags": ["notebook-only"]}),
        new_code_cell(MEASURE),
        *map(new_code_cell, more),
        new_code_cell("q.save(result)"),
        new_code_cell(
            "print('slider'); 1 / ('JPY_SESSION_NAME' not in os.environ)", metadata={"tags": ["explore"]}
        ),
    ]
    cells[1].source += "\nimport os"
    (lab / "notebooks").mkdir(parents=True, exist_ok=True)
    nbformat.write(
        new_notebook(cells=cells, metadata={"kernelspec": PYTHON}), lab / "notebooks" / f"{name}.ipynb"
    )


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def stored(lab):
    paths = [
        *lab.glob("REPORT.*"),
        *lab.glob("plots/*"),
        *lab.glob("data/results/*"),
        *lab.glob("notebooks/*"),
    ]
    return {path: path.read_bytes() for path in paths}


def report():
    return Path("REPORT.md").read_text("utf-8")


def pdf_text():
    return " ".join(page.extract_text() for page in pypdf.PdfReader("REPORT.pdf").pages)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = tmp_path_factory.mktemp("lab")
    write_notebook(lab, "q01_first")
    subprocess.run([sys.executable, "-m", "labkit", "all", "--author", "Zoë *K*"], cwd=lab, check=True)
    return lab


@pytest.fixture
def lab(finished, tmp_path, monkeypatch):
    folder = shutil.copytree(finished, tmp_path / "my {lab} é")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    return folder


def test_the_report_has_prose_and_results_but_no_code_or_chatter(lab):
    for wanted in ("Some prose.", "The sizes were [5].", "sizes = 5", "Figure 1.1. Sums.", "Table 1.1."):
        assert wanted in report()
        assert wanted in pdf_text()
    for unwanted in ("An aside", "chatter", "lk.sweep", "Stale", "Quick", str(lab.parent)):
        assert unwanted not in report()
    assert "By Zoë *K*" in pdf_text()
    assert [path.name for path in (lab / "plots").iterdir()] == ["q01_first-1.svg"]
    assert set(pd.read_csv("data/results/q01_first.csv").candidate) == {"sum", "again"}
    assert "numba" in json.loads(Path("data/results/q01_first.json").read_bytes())["machine"]["versions"]


def test_editing_prose_reruns_nothing(lab, capsys):
    edit(lab / "notebooks/q01_first.ipynb", "Some prose.", "Other prose.")
    assert main(["all"]) == 0
    assert "up to date" in capsys.readouterr().out
    assert "Other prose." in report()
    assert "Stale" not in report()
    assert "Zoë" in report()


def test_stale_and_missing_questions_are_named(lab, capsys):
    edit(lab / "notebooks/q01_first.ipynb", "sizes = [5]", "sizes = [6]")
    write_notebook(lab, "q14_mine")
    assert main(["report"]) == 0
    complaints = capsys.readouterr().err
    assert "q01_first is stale" in complaints
    assert "q14_mine has not been run" in complaints
    assert re.search(r"\*\*Stale\.\*\* .*The sizes were \[5\]", report())
    assert "**Not run.**" in report()


def test_a_notebook_of_one_cell_and_its_own_module_are_tracked(lab, capsys):
    (lab / "mine.py").write_text("N = 10")
    code = (
        "import labkit as lk, mine\nfrom labkit.report.question import Question\nq = Question('q14')\n"
        "q.show('Shown.'); q.answer(f'N is {mine.N}.'); q.save(lk.compare({'f': int}))"
    )
    nbformat.write(new_notebook(cells=[new_code_cell(code)]), "notebooks/q14_mine.ipynb")
    assert main(["all"]) == 0
    assert "Shown.\n\n**Answer.** N is 10." in report()
    assert "Stale" not in report()
    edit(lab / "mine.py", "10", "99")
    edit(lab / "notebooks/q14_mine.ipynb", "N is", "M is")
    main(["report"])
    assert "are not those that ran, in that order and mine.py has changed" in capsys.readouterr().err


def test_old_results_are_not_passed_off_as_those_of_a_failed_run(lab):
    assert main(["all", "-p", "sizes", "[oops]"]) == 1
    assert "**Stale.** A new run has failed" in report()


def test_results_that_came_with_a_clone_are_stale(lab, capsys):
    (lab / "data/.identity").unlink()
    main(["report"])
    assert "another machine" in capsys.readouterr().err


def test_an_appendix_joins_the_report_only_where_it_was_run(lab):
    (lab / "notebooks/beyond").mkdir()
    for name in "earlier_but_not_run", "extra":
        shutil.copy("notebooks/q01_first.ipynb", f"notebooks/beyond/{name}.ipynb")
    assert main(["run", "beyond/extra"]) == main(["report"]) == 0
    assert "Figure A.1." in report()
    (lab / "data/.identity").unlink()
    main(["report"])
    assert "Figure A.1." not in report()
    assert not list(lab.glob("plots/beyond*"))


def test_overrides_are_stated_and_a_copied_notebook_keeps_its_own_results(lab):
    shutil.copy("notebooks/q01_first.ipynb", "notebooks/q14_copy.ipynb")
    before = stored(lab)
    assert main(["run", "q14", "--quick", "-p", "sizes", "(7, 8)"]) == 0
    assert before.items() < stored(lab).items()
    main(["report"])
    assert "sizes = 7, 8" in report()
    assert re.search(r"\*\*Quick\.\*\* .*The sizes were \[7, 8\]", report())


def test_plain_papermill_makes_a_run_that_the_report_uses(lab):
    command = [sys.executable, "-m", "papermill", "q01_first.ipynb", os.devnull]
    subprocess.run([*command, "-p", "sizes", "[3, 4]"], cwd="notebooks", check=True, capture_output=True)
    main(["report"])
    assert "The sizes were [3, 4]." in report()
    assert "Stale" not in report()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "-p", "size", "3"], "no parameter 'size'"),
        (["run", "q99"], "q99"),
        (["all", "--inputs", "x"], "x:"),
    ],
)
def test_bad_arguments_change_nothing(lab, capsys, arguments, cause):
    before = stored(lab)
    assert main(arguments) == 1
    assert cause in capsys.readouterr().err
    assert stored(lab) == before


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", "cell 6 (1 / 0): ZeroDivisionError"),
        ("os._exit(1)", "kernel died"),
        ("raise SystemExit(0)", "without calling q.save"),
    ],
)
def test_a_failure_is_named_and_the_others_run(lab, capsys, code, cause):
    write_notebook(lab, "q00_broken", code)
    assert main(["all"]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err
    assert "q01_first" in printed.out
    assert not list(lab.glob("data/results/q00*"))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_an_interrupted_run_loses_nothing_and_leaves_no_kernel(lab, capsys, name):
    write_notebook(lab, "q01_first", "print('pid', os.getpid(), flush=True)\nimport time; time.sleep(600)")
    before = stored(lab)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    command = [sys.executable, "-m", "labkit", "all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as run:
        kernel = psutil.Process(next(int(line.split()[1]) for line in run.stdout if "pid" in line))
        assert main(["report"]) == 1
        assert "another labkit" in capsys.readouterr().err
        run.send_signal(getattr(signal, name))
        assert run.wait(60) != 0
    deadline = time.monotonic() + 60
    while kernel.is_running() and kernel.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert stored(lab) == before
    assert main(["report"]) == 0


def test_a_report_edited_by_hand_is_converted_and_then_kept(lab, capsys):
    edit(lab / "REPORT.md", "Some prose.", "My own words.")
    edited = report()
    assert main(["pdf"]) == 0
    assert "My own words." in pdf_text()
    (lab / "plots/mine.svg").touch()
    main(["report"])
    (aside,) = lab.glob("REPORT.edited-*")
    assert aside.name in capsys.readouterr().out
    assert (aside / "REPORT.md").read_text("utf-8") == edited
    assert (aside / "plots/q01_first-1.svg").exists()
    assert (lab / "plots/mine.svg").exists()


def test_a_report_that_cannot_be_set_replaces_nothing(lab, capsys):
    edit(lab / "notebooks/q01_first.ipynb", "Some prose.", "![](gone.png)")
    before = stored(lab)
    assert main(["report"]) == 1
    assert "q01_first.ipynb" in capsys.readouterr().err
    assert stored(lab) == before


def test_a_full_disk_replaces_nothing(lab, monkeypatch, capsys):
    write, before = Path.write_bytes, stored(lab)

    def nearly_full(path, contents):
        if path.name.endswith("REPORT.md"):
            raise OSError(28, "No space left on device")
        write(path, contents)

    monkeypatch.setattr(Path, "write_bytes", nearly_full)
    assert main(["report", "--title", "New"]) == 1
    assert "No space" in capsys.readouterr().err
    assert stored(lab) == before
