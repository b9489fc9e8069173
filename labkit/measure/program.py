"""What the cache model runs: calls of kernels, on copies of their arrays at fixed addresses."""

import bisect
import contextlib
import ctypes
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numba.extending import is_jitted
from numpy.lib.array_utils import byte_bounds

from labkit.measure.candidate import Candidate, output_for
from labkit.runtime.jit import Array, Kernel
from labkit.runtime.memory import origin
from labkit.runtime.trace import trace

GAP = 5  # lines between buffers, so that arrays whose sizes are powers of two start in different sets


class Call(NamedTuple):
    kernel: Kernel
    args: tuple[Any, ...]


class Enough(Exception):
    """Raised by whatever consumes a trace, to end the run early."""


def calls_of(kernel: Kernel | Candidate, args: tuple[Any, ...], expect: Any) -> dict[str, Call]:
    """The calls that make up one run on one core, by phase."""
    options: dict[str, Any] = {}
    if isinstance(kernel, Candidate):
        if kernel.on_team:
            jobs = kernel.jobs(args, output_for(args, expect))
            return {name: Call(job.kernel, (*job.arguments, (0, job.count))) for name, job in jobs.items()}
        ready, _ = kernel.function(args, lambda: output_for(args, expect))
        kernel, args, options = cast(Kernel, ready.func), ready.args, ready.keywords
    if not is_jitted(kernel):
        raise TypeError(f"kernel must be a Numba function, or a Candidate made of them, not {kernel!r}")
    signature = inspect.signature(kernel)
    if list(signature.parameters)[len(args) :] == ["rows"] and not kernel.py_func.__defaults__:
        args = (*args, (0, _row_count(kernel, args)))
    try:
        return {"kernel": Call(kernel, signature.bind(*args, **options).args)}
    except TypeError as error:
        raise TypeError(f"{kernel.__name__}({', '.join(signature.parameters)}): {error}") from None


def _row_count(kernel: Kernel, args: tuple[Any, ...]) -> int:
    """How many rows there are: the first that does not exist is the first to index beyond an array."""
    program = Program({"": Call(kernel, args)}, 64)
    program.load()
    limit = max((side for array in program.arrays.values() for side in array.shape), default=0) + 1

    def overruns(row: int) -> bool:
        try:
            trace(kernel, (*program.calls[0].args, (row, row + 1)), lambda addresses, sites: None)
        except IndexError:
            return True
        return False

    count = bisect.bisect_left(range(limit), True, key=overruns)
    if not 0 < count < limit:
        raise TypeError(f"cannot tell how many rows {kernel.__name__} has: pass `rows` as (start, stop)")
    return count


class Program:
    """Calls whose arrays are copies in one block of memory. An address is an offset into that block.

    Buffers follow one another in the order of the parameters, each from the start of a line. Views of one
    buffer keep their places in it, and those that overlap make up one region.
    """

    def __init__(self, calls: dict[str, Call], line: int) -> None:
        self._originals: dict[str, Array] = {}
        for phase, call in calls.items():
            self._each_array(call, phase, len(calls), self._originals.setdefault)
        if not self._originals:
            raise ValueError("the cache model follows arrays, and there is none among the kernel's arguments")
        places, self.size = _places(self._originals, line)
        self._block = np.zeros(self.size, np.uint8)
        self._origin = self._block.ctypes.data
        # The copies do not own the block: a kernel that is ended early never lets go of its arguments.
        memory = memoryview((ctypes.c_char * self.size).from_address(self._origin))
        self.arrays = {
            name: np.ndarray(a.shape, a.dtype, memory, places[name], a.strides)
            for name, a in self._originals.items()
        }
        self.calls = [
            self._each_array(call, phase, len(calls), lambda name, _: self.arrays[name])
            for phase, call in calls.items()
        ]
        self.regions: dict[int, list[str]] = {}  # names of arrays, by the address where their region starts
        start = end = 0
        for name in sorted(self.arrays, key=self.bounds):
            low, high = self.bounds(name)
            start, end = start if low < end else low, max(end, high)
            self.regions.setdefault(start, []).append(name)

    def load(self) -> None:
        """Fill the copies, which start as zeros, with the originals' values."""
        for name, array in self.arrays.items():
            array[...] = self._originals[name]

    def run(self, call: Call, consume: Callable[[Array, Array], None]) -> bool:
        """Feed a call's addresses and sites to `consume`. Returns False if that had Enough before the end."""

        def relay(pointers: Array, sites: Array) -> None:
            addresses = pointers - self._origin
            if addresses.view(np.uint64).max(initial=0) >= self.size:
                raise ValueError(
                    f"the cache model cannot follow {call.kernel.__name__} outside its arrays, as into the "
                    "hidden copy made by an assignment between overlapping slices: loop over the elements"
                )
            consume(addresses, sites)

        with contextlib.suppress(Enough):
            trace(*call, relay)
            return True
        return False

    def bounds(self, name: str) -> tuple[int, int]:
        low, high = byte_bounds(self.arrays[name])
        return low - self._origin, high - self._origin

    def addresses(self, name: str) -> Array:
        """The address of each of an array's elements, in its shape."""
        array = self.arrays[name]
        steps = map(np.multiply, np.indices(array.shape, sparse=True), array.strides)
        return np.asarray(sum(steps, array.ctypes.data - self._origin))

    def lines(self, names: list[str], line: int) -> int:
        """How many lines hold an element of these arrays."""
        used = np.zeros(self.size // line + 1, bool)
        for name in names:
            low, high = self.bounds(name)
            dense = self.arrays[name].flags.forc
            used[slice(low // line, -(-high // line)) if dense else self.addresses(name) // line] = True
        return int(np.count_nonzero(used))

    @staticmethod
    def _each_array(call: Call, phase: str, phases: int, visit: Callable[[str, Array], Array]) -> Call:
        """The call with `visit(name, array)` in place of each array, those inside tuples too."""

        def visited(name: str, value: Any) -> Any:
            if isinstance(value, tuple):
                items = [visited(f"{name}[{i}]", item) for i, item in enumerate(value)]
                return getattr(value, "_make", tuple)(items)
            if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                return visit(f"{name} ({phase})" if phases > 1 else name, value)
            if value is None or np.isscalar(value) or is_jitted(value):
                return value
            raise TypeError(
                f"{name} must be a number, an array of numbers or a tuple of those, not {value!r:.60}"
            )

        names = inspect.signature(call.kernel).parameters
        spare = (f"argument {i + 1}" for i in range(len(names), len(call.args)))  # those that *args takes
        return Call(call.kernel, tuple(map(visited, [*names, *spare], call.args)))


def _places(arrays: dict[str, Array], line: int) -> tuple[dict[str, int], int]:
    """The address of each array's first element, and the size of the block that holds them all."""
    buffers: dict[int, list[str]] = {}
    for name, array in arrays.items():
        buffers.setdefault(id([*_bases(array)][-1]), []).append(name)
    places: dict[str, int] = {}
    size = 0
    for names in buffers.values():
        whole = [base for base in _bases(arrays[names[0]]) if isinstance(base, np.ndarray)][-1]
        lows, highs = zip(*(byte_bounds(arrays[name]) for name in names), strict=True)
        start = min(lows) - (min(lows) - origin(whole)) % line
        places |= {name: size + arrays[name].ctypes.data - start for name in names}
        size += (-(-(max(highs) - start) // line) + GAP) * line
    return places, size


def _bases(view: Any) -> Iterator[Any]:
    """`view`, then what it is a view of, and so on to the owner of the memory."""
    while view is not None:
        yield view
        view = view.obj if isinstance(view, memoryview) else getattr(view, "base", None)
