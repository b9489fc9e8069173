import ctypes
from ctypes import c_int32, c_uint8, c_uint16, c_uint32, c_uint64
from types import SimpleNamespace

import pytest

from labkit.runtime import cpu
from labkit.runtime.cpu import Cache

KIB, MIB = 1 << 10, 1 << 20
CORE, CACHE = 0, 2
UNIFIED, INSTRUCTION, DATA = range(3)


class Descriptor(ctypes.Structure):
    """Windows' CACHE_DESCRIPTOR."""

    _fields_ = (
        ("level", c_uint8),
        ("ways", c_uint8),
        ("line", c_uint16),
        ("size", c_uint32),
        ("type", c_int32),
    )


class Details(ctypes.Union):
    _fields_ = (("cache", Descriptor), ("reserved", c_uint64 * 2))


class Record(ctypes.Structure):
    """Windows' SYSTEM_LOGICAL_PROCESSOR_INFORMATION."""

    _fields_ = (("processors", c_uint64), ("relation", c_int32), ("details", Details))


@pytest.fixture
def caches_on(monkeypatch):
    monkeypatch.setattr(cpu, "reported_caches", cpu.reported_caches.__wrapped__)

    def caches(platform):
        monkeypatch.setattr(cpu, "sys", SimpleNamespace(platform=platform))
        return cpu.caches()

    return caches


def mock_windows(monkeypatch, function):
    kernel32 = SimpleNamespace(GetLogicalProcessorInformation=function)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)


def test_windows_gives_the_first_cores_data_caches(caches_on, monkeypatch):
    listed = [
        (0b0011, CORE, (1, 1, 1, 1, UNIFIED)),
        (0b1111, CACHE, (3, 0xFF, 64, 16 * MIB, UNIFIED)),
        (0b0011, CACHE, (1, 12, 64, 48 * KIB, DATA)),
        (0b0011, CACHE, (1, 8, 64, 32 * KIB, INSTRUCTION)),
        (0b0011, CACHE, (2, 10, 128, 1280 * KIB, UNIFIED)),
        (0b1100, CACHE, (1, 8, 64, 32 * KIB, DATA)),
    ]
    data = b"".join(bytes(Record(mask, relation, Details(cache))) for mask, relation, cache in listed)

    def fill(buffer, length):
        buffer[: len(data)], length[0] = data, len(data)
        return 1

    mock_windows(monkeypatch, fill)
    assert caches_on("win32") == (Cache(48 * KIB, 12), Cache(1280 * KIB, 10, 128), Cache(16 * MIB, 1 << 18))


def test_a_failed_call_gives_typical_caches(caches_on, monkeypatch):
    mock_windows(monkeypatch, lambda buffer, length: 0)
    assert caches_on("win32") == cpu.TYPICAL_CACHES


def test_macos_gives_the_performance_cores_caches(caches_on, monkeypatch):
    facts = {
        "hw.cachelinesize": 128,
        "hw.l1dcachesize": 64 * KIB,
        "hw.perflevel0.l1dcachesize": 128 * KIB,
        "hw.l2cachesize": 4 * MIB,
    }
    monkeypatch.setattr(cpu, "_sysctl", lambda key: str(facts.get(key, "")))
    assert caches_on("darwin") == (Cache(128 * KIB, 8, 128), Cache(4 * MIB, 8, 128))


def test_cores_are_counted_without_affinity(monkeypatch):
    monkeypatch.setattr(cpu, "os", SimpleNamespace(cpu_count=lambda: 6))
    assert cpu.cores.__wrapped__() == 6
