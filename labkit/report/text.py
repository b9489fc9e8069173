"""Numbers, lists and users' words, as they appear in the report."""

import math
import re
from collections.abc import Iterable

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_MARKUP = re.compile(r"[\\`*\[\]<>|$#~&]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain


def escape(words: object) -> str:
    """Markdown that shows `words` as typed, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(words).splitlines()))


def number(value: float, digits: int = 3) -> str:
    """`value` to so many significant digits, without an exponent."""
    if value == 0:
        return "0"
    value = float(f"{value:.{digits}g}")
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def times(ratios: float | Iterable[float]) -> str:
    """A ratio such as "5.4×", or the range of several, such as "1.08–12×"."""
    values = sorted(ratios) if isinstance(ratios, Iterable) else [ratios]
    ends = [number(x, 3 if 1 <= x < 2 else 2) for x in (values[0], values[-1])]
    return "–".join(dict.fromkeys(ends)) + "×"


def percent(shares: float | Iterable[float]) -> str:
    """A share such as "34%", or the range of several."""
    values = sorted(shares) if isinstance(shares, Iterable) else [shares]
    ends = [number(100 * x, 1) if x < 0.01 else f"{100 * x:.0f}" for x in (values[0], values[-1])]
    return "–".join(dict.fromkeys(ends)) + "%"


def time_unit(seconds: float) -> str:
    """The largest unit of which `seconds` is at least one."""
    return next((unit for unit, length in TIME_UNITS.items() if seconds >= length), "ns")


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{number(seconds / 3600, 2)} hours" if seconds >= 7200 else f"{seconds / 60:.0f} minutes"
    unit = time_unit(seconds)
    return f"{number(seconds / TIME_UNITS[unit], 2)} {unit}"


def size(count: float) -> str:
    """A number of bytes, in binary units."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{float(number(count / 1024**power).replace(',', '')):g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def listed(words: Iterable[object], last: str = "and") -> str:
    """Words as "a, b and c"."""
    *rest, final = map(str, words)
    return f"{', '.join(rest)} {last} {final}" if rest else final


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def when(condition: object, words: str) -> str:
    return words if condition else ""


def joined(*parts: str, by: str = " ") -> str:
    """Those parts that are not empty."""
    return by.join(filter(None, parts))


def sentence(words: str) -> str:
    """`words` with a capital, which may follow the start of bold type, and a full stop."""
    return re.sub(r"^\**[a-z]", lambda start: start[0].upper(), words) + "."
