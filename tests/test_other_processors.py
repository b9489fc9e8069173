"""The kernel tests again, in fresh processes that compile for other processors.

Each runs a sample of them. LABKIT_ALL_SHAPES=1 runs them all, which takes some minutes.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.runtime import cpu

OTHERS = [simd.name for simd in cpu.INSTRUCTION_SETS.values() if simd != cpu.SIMD]
SETTINGS = [*(("LABKIT_SIMD", name) for name in OTHERS), ("NUMBA_CPU_NAME", "generic")]
SUITES = {  # a folder's tests of kernels, and the sample
    "tuned": ("matmul transpose spmm", "(any_shape and (bytes or float32-2)) or (every_bit and float32)"),
    "dnn": (
        "support convolution winograd gradient layers pooling reorder data rnn",
        "test_support and (training or uint8) and ((2D and not inner) or LSTM or Softmax or across)",
    ),
}


@pytest.mark.parametrize(("variable", "value"), SETTINGS)
@pytest.mark.parametrize("folder", SUITES)
def test_kernels_are_right_with(folder, variable, value):
    names, sample = SUITES[folder]
    files = [Path(__file__).parent / folder / f"test_{name}.py" for name in names.split()]
    chosen = [] if os.environ.get("LABKIT_ALL_SHAPES") else ["-k", sample]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, *files]
    run = subprocess.run(command, env=os.environ | {variable: value}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
