"""`load_onnx`, and the network that it returns."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from labkit.dnn.core import verbose
from labkit.dnn.core.checks import whole
from labkit.dnn.core.engine import Engine
from labkit.dnn.network.fusion import fuse
from labkit.dnn.network.graph import Graph
from labkit.dnn.network.program import Packed, Program
from labkit.dnn.network.reading import read
from labkit.dnn.network.tracing import ACCEPTED, blaming, trace
from labkit.runtime.jit import Array
from labkit.tuned.arguments import empty, numbers

MOST_IMAGES = 32  # run at once; a larger batch goes in turns
MOST_PROGRAMS = 4  # batch sizes whose primitives and buffers are kept


def load_onnx(path: str | os.PathLike[str], threads: int | None = None) -> "Network":
    """The convolutional network in an ONNX file. Whatever in it cannot be run is refused now, by name."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of an ONNX file, not {type(path).__name__}")
    engine, path = Engine("cpu", threads), Path(path)
    with blaming(str(path)), np.errstate(all="ignore"):  # constants may overflow, as tensors may
        graph = trace(read(path, ACCEPTED), engine)
        fuse(graph)
    return Network(graph)


class Network:
    """Call it on an array for each input. Calls from several Python threads take turns."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._lock = graph, threading.Lock()
        self._programs: dict[int, Program] = {}  # the one used last comes last
        self._packed = Packed()

    @property
    def inputs(self) -> dict[str, tuple[int | None, ...]]:
        """The name and shape of each input. A batch size of None is free."""
        is_fixed = self._graph.fixed_by
        return {name: x.shape if is_fixed else (None, *x.shape[1:]) for name, x in self._graph.inputs.items()}

    @property
    def weight_bytes(self) -> int:
        """The memory that packed weights take now. They are packed by the first call."""
        with self._lock:
            return sum(memory.desc.nbytes for memory in self._packed.values())

    def __call__(self, *inputs: Any) -> Any:
        """The output, as a new float32 array; or a tuple of them, if the model has several."""
        arrays, graph = self._checked(inputs), self._graph
        images = len(arrays[0])
        results = [empty(graph.sized(y.desc, images).shape, np.float32) for y in graph.outputs]
        with self._lock:
            for program, first in self._turns(arrays):
                program.run()
                for result, output in zip(results, program.outputs, strict=True):
                    result.reshape(-1)[first * result.size // images :][: len(output)] = output
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, *inputs: Any, repeats: int = 5) -> Any:
        """A DataFrame with a row for each layer: its ONNX nodes, verbose mode's columns, and its median time."""
        arrays = self._checked(inputs)
        if whole(repeats, "repeats") < 1 or not len(arrays[0]):
            raise ValueError(f"a profile needs images and repeats, not {len(arrays[0])} and {repeats}")
        with self._lock:
            turns = [program.primitives for program, _ in self._turns(arrays)]
            runs = [np.sum([program.run() for program, _ in self._turns(arrays)], 0) for _ in range(repeats)]
        events = (
            verbose.Event.of("exec", parts[0].plan, seconds)._replace(flops=sum(p.plan.flops for p in parts))
            for seconds, *parts in zip(np.median(runs, 0), *turns, strict=True)
        )
        table = verbose.table(events).drop(columns=["event", "prop"])
        table.insert(0, "nodes", [", ".join(dict.fromkeys(layer.nodes)) for layer in self._graph.layers])
        return table

    def _turns(self, arrays: list[Array]) -> Iterator[tuple[Program, int]]:
        """For each part of the batch, a program that holds its inputs, and the number of its first image."""
        images = len(arrays[0])
        step = images if self._graph.mixes_images else MOST_IMAGES
        for first in range(0, images, step):
            program = self._program(min(step, images - first))
            for array, memory in zip(arrays, program.inputs, strict=True):
                memory[...] = array[first : first + len(memory)]
            yield program, first

    def _program(self, images: int) -> Program:
        program = self._programs.pop(images, None) or Program(self._graph, images, self._packed)
        self._programs[images] = program
        if len(self._programs) > MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        return program

    def _checked(self, inputs: tuple[Any, ...]) -> list[Array]:
        shapes, fixed_by = self.inputs, self._graph.fixed_by
        if len(inputs) != len(shapes):
            raise TypeError(
                f"the model takes an array for each of {list(shapes)}, but was given {len(inputs)}"
            )
        arrays = [numbers(value, f"input {name!r}") for name, value in zip(shapes, inputs, strict=True)]
        for (name, shape), array in zip(shapes.items(), arrays, strict=True):
            if array.ndim != len(shape) or array.shape[1:] != shape[1:]:
                wanted = str(shape).replace("None", "batch")
                raise ValueError(f"input {name!r} must have shape {wanted}, not {array.shape}")
            if fixed_by and len(array) != shape[0]:
                raise ValueError(
                    f"input {name!r} has a batch of {len(array)}, but the model fixes the batch size at "
                    f"{shape[0]} by {fixed_by}: export it with a dynamic batch axis"
                )
            if not fixed_by and len(array) != len(arrays[0]):
                raise ValueError(
                    f"input {name!r} has a batch of {len(array)}, but the first has {len(arrays[0])}"
                )
        return arrays

    def __repr__(self) -> str:
        return f"Network(inputs={self.inputs}, layers={len(self._graph.layers)})"
