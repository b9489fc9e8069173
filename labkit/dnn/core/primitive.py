"""Primitives: a plan bound to its memory, ready to run."""

import itertools
import operator
import time
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.core import verbose
from labkit.dnn.core.checks import checked, whole
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.operation import bound
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.runtime.jit import Array
from labkit.runtime.memory import KEPT, scratch

EFFORT: Any = 100_000  # for NumPy to spend on telling whether two views meet


class Output(NamedTuple):
    """One output of a primitive, as another's input. Memory is its own output, and has no producer."""

    producer: "Primitive | None"
    memory: Memory


class Primitive:
    """`plan` on the given arguments, whose names are those of `plan.arguments`. Making one may compile.

    An output is a Memory. An input is a Memory, a `primitive_at`, or a Primitive, for its first output. A
    list stands for numbered arguments: `src=[a, b]` is `src0=a, src1=b`.
    """

    def __init__(self, plan: PrimitiveDesc, **arguments: Any) -> None:
        began = time.perf_counter()
        self.plan: PrimitiveDesc = checked(plan, PrimitiveDesc, "plan")
        given = _named(plan, arguments)
        sources = {name: source(given[name], name) for name in plan.inputs if name in given}
        self.producers = [producer for producer, _ in sources.values() if producer]
        self.inputs = {name: memory for name, (_, memory) in sources.items()}
        self.outputs = {name: checked(given[name], Memory, name) for name in plan.outputs if name in given}
        self.has_run = False
        self._prepare()
        verbose.note("create", plan, time.perf_counter() - began)

    def _prepare(self) -> None:
        plan = self.plan
        self._pad: Array | None = None  # the scratch that the run is bound to, along with the buffers
        for name, memory in (self.inputs | self.outputs).items():
            if memory.desc != plan.arguments[name]:
                raise ValueError(f"{name} is {memory.desc}, but the plan takes {plan.arguments[name]}")
        self._owners = [memory.owner for memory in (self.inputs | self.outputs).values()]
        self._bind()
        self._run, pad = plan.run, scratch(plan.scratch_bytes)
        self._scratch = pad if plan.scratch_bytes > KEPT else None  # a smaller one is shared by all

    def execute(self) -> float:
        """Run now, as a stream does, and return the seconds that it took."""
        if not all(map(operator.is_, self._bound, map(_BUFFER, self._owners))):
            self._bind()
        plan, began = self.plan, time.perf_counter()
        pad = scratch(plan.scratch_bytes) if self._scratch is None else self._scratch
        if pad is not self._pad:
            self._call, self._pad = bound(self._run, pad, self._buffers), pad
        self._call(plan.engine.team(plan.flops, plan.traffic))
        seconds, self.has_run = time.perf_counter() - began, True
        verbose.note("exec", plan, seconds)
        return seconds

    def _bind(self) -> None:
        """Take the buffers that the arguments have now, if they are safe to use together."""
        memories = self.inputs | self.outputs
        buffers = {name: memory.buffer for name, memory in memories.items()}
        for name, memory in self.outputs.items():
            if not buffers[name].flags.writeable:
                raise ValueError(f"{name} is read-only")
            if memory.desc.overlaps_itself:
                raise ValueError(f"{name} has strides that put two elements in one place")
        for first, second in itertools.combinations(memories, 2):
            if second in self.outputs and np.may_share_memory(buffers[first], buffers[second]):
                self._check_overlap(first, second, memories[first], memories[second])
        self._buffers, self._bound = buffers, list(map(_BUFFER, self._owners))
        self._pad = None

    def _check_overlap(self, first: str, second: str, one: Memory, other: Memory) -> None:
        plan = self.plan
        if first in self.inputs and (first in plan.staged or second in plan.staged):
            return
        is_same = one.desc == other.desc and one.buffer.ctypes.data == other.buffer.ctypes.data
        if not (is_same and (first, second) in plan.chosen.in_place) and _meet(one.array, other.array):
            raise ValueError(f"{second} overlaps {first}, which this {plan.op.kind} does not allow")

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds itself to its own memory: it must not inherit views of the original's."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prepare()

    def __repr__(self) -> str:
        return f"Primitive({self.plan.op.kind}, {self.plan.op.prop}, {self.plan.op.problem})"


_BUFFER = operator.attrgetter("_flat")


def primitive_at(primitive: Primitive | Memory, index: int = 0) -> Output:
    """Output `index` of a primitive, counted in the order of `plan.outputs`. Memory has only output 0."""
    if isinstance(primitive, Memory):
        producer, outputs = None, [primitive]
    else:
        producer, outputs = primitive, list(checked(primitive, Primitive, "primitive").outputs.values())
    if not 0 <= whole(index, "index") < len(outputs):
        raise ValueError(f"{primitive} has outputs 0 to {len(outputs) - 1}, and no output {index}")
    return Output(producer, outputs[index])


def source(value: Any, name: str) -> Output:
    """Whatever may be given as an input, as an Output."""
    if not isinstance(value, Memory | Primitive | Output):
        raise TypeError(f"{name} must be a Memory, a Primitive or a primitive_at, not {type(value).__name__}")
    return value if isinstance(value, Output) else primitive_at(value)


def numbered(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that are not None, with each item of a list under a name of its own."""
    given: dict[str, Any] = {}
    for name, value in arguments.items():
        if type(value) in (list, tuple):
            given |= {f"{name}{i}": item for i, item in enumerate(value)}
        elif value is not None:
            given[name] = value
    return given


def _named(plan: PrimitiveDesc, arguments: dict[str, Any]) -> dict[str, Any]:
    given = numbered(arguments)
    missing = plan.arguments.keys() - given.keys() - set(plan.chosen.optional)
    for names, fault in (given.keys() - plan.arguments.keys(), "takes no"), (missing, "needs"):
        if names:
            listed, known = ", ".join(sorted(names)), ", ".join(plan.arguments)
            raise TypeError(f"this {plan.op.kind} {fault} {listed}; its arguments are {known}")
    return given


def _meet(one: Array, other: Array) -> bool:
    try:
        return np.shares_memory(one, other, max_work=EFFORT)
    except np.exceptions.TooHardError:
        return True
