"""The kernel tests again, in fresh processes that compile for other processors.

Each runs a sample of them. LABKIT_ALL_SHAPES=1 runs them all, which takes some minutes.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from labkit.runtime import cpu

FILES = [Path(__file__).with_name(f"test_{name}.py") for name in ("matmul", "transpose", "spmm")]
OTHERS = [simd.name for simd in cpu.INSTRUCTION_SETS.values() if simd != cpu.SIMD]
SETTINGS = [*(("LABKIT_SIMD", name) for name in OTHERS), ("NUMBA_CPU_NAME", "generic")]
SAMPLE = "(any_shape and (bytes or float32-2)) or (every_bit and float32)"


@pytest.mark.parametrize(("variable", "value"), SETTINGS)
def test_kernels_are_right_with(variable, value):
    chosen = [] if os.environ.get("LABKIT_ALL_SHAPES") else ["-k", SAMPLE]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, *FILES]
    run = subprocess.run(command, env=os.environ | {variable: value}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
