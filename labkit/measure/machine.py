"""The machine and software that a measurement was made on."""

import os
import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import psutil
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


def load_meter() -> Callable[[], float]:
    """A function that tells what share of our cores' time other programs have taken since now."""
    start, before = time.monotonic(), _seconds_of_others()
    return lambda: max(_seconds_of_others() - before, 0) / (time.monotonic() - start) / cpu.cores()


def _seconds_of_others() -> float:
    times = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return sum(t.user + t.system for core, t in enumerate(times) if core in ours) - time.process_time()


def _numpy_blas() -> str:
    build = np.show_config("dicts")["Build Dependencies"]["blas"]
    kernels = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    return " ".join(
        [build["name"], build.get("version", ""), *(f"({name} kernels)" for name in sorted(kernels))]
    )
