"""A variant is labelled by its kernel and the settings that vary: "blocked (tile 8, 2 threads)"."""

from collections.abc import Mapping
from typing import Any


def describe(setting: str, value: Any) -> str:
    """A setting in words."""
    if setting == "threads":
        return "1 thread" if value == 1 else f"{value:g} threads"
    if setting == "simd":
        return "SIMD" if value else "no SIMD"
    if setting == "schedule":
        return value
    return f"{setting} {value:g}" if isinstance(value, float) else f"{setting} {value}"


def label(kernel: str, settings: Mapping[str, Any]) -> str:
    words = [describe(setting, value) for setting, value in settings.items()]
    return f"{kernel} ({', '.join(words)})" if words else kernel


def settings_in(name: str, kernel: str) -> str:
    """Only the settings of one of a kernel's labels: "tile 8". Any other name stays as it is."""
    return name[len(kernel) + 2 : -1] if name.startswith(f"{kernel} (") else name


def without(name: str, setting: str, value: Any) -> str:
    """The label `name`, less one of its settings."""
    words = describe(setting, value)
    return name.replace(f" ({words})", "").replace(f"({words}, ", "(").replace(f", {words}", "")
