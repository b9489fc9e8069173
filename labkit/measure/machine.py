"""The machine and software that a measurement was made on."""

import platform
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from labkit.runtime import cpu

PACKAGES = ("labkit", "numba", "llvmlite", "numpy", "scipy")


def describe() -> dict[str, Any]:
    """Plain data, the same in every process of one installation."""
    return {
        "processor": cpu.name(),
        "cores": cpu.cores(),
        "simd": cpu.SIMD.name,
        "caches": [cache._asdict() for cache in cpu.caches()],
        "caches_reported": bool(cpu.reported_caches()),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": _numpy_blas(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in PACKAGES},
    }


def _numpy_blas() -> str:
    build = np.show_config("dicts")["Build Dependencies"]["blas"]
    kernels = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    return " ".join(
        [build["name"], build.get("version", ""), *(f"({name} kernels)" for name in sorted(kernels))]
    )
