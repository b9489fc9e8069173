"""labkit: experiments on locality, and the tuned kernels that they lead to."""

import importlib
from typing import Any

# Each name's module is imported on first use, so that a product of matrices never waits for pandas.
_HOMES = {
    "matmul": "tuned.matmul",
    "transpose": "tuned.transpose",
    "spmm": "tuned.spmm",
    "correlate": "tuned.filter",
    "convolve": "tuned.filter",
    "canny": "tuned.canny",
    "BSR": "inputs.bsr",
    "read_matrix": "inputs.matrices",
    "write_matrix": "inputs.matrices",
    "read_image": "inputs.images",
    "kernel": "runtime.jit",
    "Cache": "runtime.cpu",
    "Job": "runtime.job",
    "Candidate": "measure.candidate",
    "Case": "measure.compare",
    "compare": "measure.compare",
    "sweep": "measure.compare",
    "Comparison": "measure.comparison",
    "cache_misses": "measure.misses",
    "WrongResult": "measure.check",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'labkit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"labkit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
