"""Facts about this processor: usable cores, caches and SIMD registers."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from numba import config
from numba.core.codegen import get_host_cpu_features


class Cache(NamedTuple):
    """One level of data cache: its size and line in bytes, and its associativity."""

    size: int
    ways: int
    line: int = 64


class Simd(NamedTuple):
    """A vector instruction set: its register width in bytes, and how many registers it has."""

    name: str
    width: int
    registers: int


INSTRUCTION_SETS = {  # by the LLVM feature that announces them, widest first
    "avx512bw": Simd("avx512", 64, 32),
    "avx2": Simd("avx2", 32, 16),
    "neon": Simd("neon", 16, 32),
    "sse2": Simd("sse", 16, 16),
}
TYPICAL_CACHES = (Cache(32 << 10, 8), Cache(1 << 20, 16), Cache(8 << 20, 16))

_target = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(flag[1:] for flag in _target.split(",") if flag.startswith("+"))
X86 = platform.machine().lower() in ("x86_64", "amd64")
ARM = platform.machine().lower() in ("aarch64", "arm64")


def _simd() -> Simd:
    """The widest set that Numba compiles for. LABKIT_SIMD forces another set's shapes, on any processor."""
    by_name = {simd.name: simd for simd in INSTRUCTION_SETS.values()}
    present = [simd.name for feature, simd in INSTRUCTION_SETS.items() if feature in FEATURES]
    chosen = os.environ.get("LABKIT_SIMD") or [*present, "sse" if X86 else "neon"][0]
    if chosen not in by_name:
        raise ValueError(f"LABKIT_SIMD is {chosen!r}; expected one of {', '.join(by_name)}")
    return by_name[chosen]


SIMD = _simd()


@cache
def cores() -> int:
    """How many logical cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def reported_caches() -> tuple[Cache, ...]:
    """One core's data caches as the system reports them, L1 first; empty where it reports fewer than two."""
    try:
        levels = {"darwin": _darwin_caches, "win32": _windows_caches}.get(sys.platform, _linux_caches)()
    except (OSError, ValueError):
        return ()
    return tuple(sorted(levels)) if len(levels) >= 2 else ()


def caches() -> tuple[Cache, ...]:
    """One core's data caches, L1 first: those reported, or else a typical desktop's."""
    return reported_caches() or TYPICAL_CACHES


def name() -> str:
    """The processor's brand name."""
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def _linux_caches() -> list[Cache]:
    levels = []
    for level in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        kind, kib, ways, line = (
            (level / fact).read_text().strip()
            for fact in ("type", "size", "ways_of_associativity", "coherency_line_size")
        )
        if kind != "Instruction":
            levels.append(Cache(int(kib.removesuffix("K")) << 10, int(ways), int(line)))
    return levels


def _darwin_caches() -> list[Cache]:
    """macOS gives sizes but no associativity, so that is taken as 8."""
    line = int(_sysctl("hw.cachelinesize"))
    sizes = (  # hw.perflevel0 describes Apple's performance cores
        _sysctl(f"hw.perflevel0.{level}cachesize") or _sysctl(f"hw.{level}cachesize")
        for level in ("l1d", "l2", "l3")
    )
    return [Cache(int(size), 8, line) for size in sizes if size not in ("", "0")]


def _windows_caches() -> list[Cache]:
    """Windows lists cores, packages and caches alike, as SYSTEM_LOGICAL_PROCESSOR_INFORMATION records."""
    records, length = ctypes.create_string_buffer(1 << 16), ctypes.c_uint32(1 << 16)
    kernel32 = ctypes.windll.kernel32  # type: ignore[attr-defined, unused-ignore]
    if not kernel32.GetLogicalProcessorInformation(records, ctypes.pointer(length)):
        return []
    a_cache, unified_or_data, fully_associative = 2, (0, 2), 0xFF
    fields = struct.iter_unpack("<Qi4xxBHIi4x", records.raw[: length.value])
    return [
        Cache(size, size // line if ways == fully_associative else ways, line)
        for processors, relation, ways, line, size, kind in fields
        if processors & 1 and relation == a_cache and kind in unified_or_data and ways and line
    ]


def _sysctl(key: str) -> str:
    return subprocess.run(["sysctl", "-n", key], capture_output=True, text=True, check=False).stdout.strip()
