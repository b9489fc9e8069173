import os
import shutil
import subprocess
import sys
from pathlib import Path

import labkit
from labkit.runtime.jit import kernel
from labkit.textbook.loops import within

PROBE = """
from labkit.runtime.team import STATIC, parallel, team
from labkit.textbook.caller import caller
import numpy as np
out = np.zeros(1, int)
parallel(caller)(team(1), STATIC, 1, 1, out)
print(out[0], sum(parallel(caller).stats.cache_hits.values()))
"""


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    package = tmp_path / "labkit"
    shutil.copytree(Path(labkit.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    header = "from labkit.runtime.jit import kernel\n"
    (package / "textbook/caller.py").write_text(
        f"{header}from labkit.textbook.callee import callee\n@kernel\ndef caller(out, span): out[0] = callee()"
    )

    def value_and_hits(value):
        (package / "textbook/callee.py").write_text(f"{header}@kernel\ndef callee(): return {value}")
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        printed = subprocess.check_output([sys.executable, "-c", PROBE], cwd=tmp_path, env=environment)
        return [int(word) for word in printed.split()]

    assert value_and_hits(1) == [1, 0]
    assert value_and_hits(1) == [1, 1]
    assert value_and_hits(2) == [2, 0]


def test_an_inlined_helper_can_be_called_from_python_too():
    assert kernel(lambda start: len(within(start, 4, 10)))(8) == len(within(8, 4, 10)) == 2


def test_the_public_names_load_no_plotting_or_notebook_library():
    code = "import sys; from labkit import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "labkit.tuned.matmul" in loaded
    assert not {"matplotlib", "seaborn", "IPython", "nbformat", "papermill"} & set(loaded)
