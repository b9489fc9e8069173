"""A graph for one batch size, as a stream of primitives whose tensors share one arena."""

from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.primitive import Primitive
from labkit.dnn.network.graph import Graph, Layer, Tensor
from labkit.dnn.wiring import packed
from labkit.runtime.memory import LINE
from labkit.tuned.packing import share

Packed: TypeAlias = WeakValueDictionary[tuple[Layer, str, MemoryDesc], Memory]


class Program:
    """`shared` holds the parameters in each format that some program still uses."""

    def __init__(self, graph: Graph, images: int, shared: Packed) -> None:
        self.graph, self.images, self._packed = graph, images, shared
        self._offsets, size = _allot(graph, images)
        self._arena = Memory(MemoryDesc((size,), "f32", "x"), graph.engine).buffer
        self.inputs = [self._memory(tensor).array for tensor in graph.inputs.values()]
        self.outputs = [self._memory(tensor).buffer for tensor in graph.outputs]
        self.primitives = [self._primitive(layer) for layer in graph.layers]

    def run(self) -> list[float]:
        """Turn `inputs`, which this may overwrite, into `outputs`. Return the seconds that each layer took."""
        return [primitive.execute() for primitive in self.primitives]

    def _primitive(self, layer: Layer) -> Primitive:
        plan, srcs = self.graph.plan(layer, self.images), [self._memory(src) for src in layer.srcs]
        parameters = {name: self._parameter(layer, name, plan.arguments[name]) for name in layer.parameters}
        src = srcs if hasattr(layer.op, "srcs") else srcs[0]
        return Primitive(plan, src=src, dst=self._memory(layer.dst), **parameters)

    def _memory(self, tensor: Tensor) -> Memory:
        desc, value = self.graph.sized(tensor.desc, self.images), tensor.base.value
        buffer = self._arena[self._offsets[tensor.base] :] if value is None else np.array(value).ravel()
        return Memory(desc, self.graph.engine, buffer)

    def _parameter(self, layer: Layer, name: str, desc: MemoryDesc) -> Memory:
        """A parameter in this format. The layer keeps only the newest, from which any other can be made."""
        memory = self._packed.get((layer, name, desc)) or packed(
            layer.parameters[name], desc, self.graph.engine
        )
        self._packed[layer, name, desc] = layer.parameters[name] = memory
        return memory


def _allot(graph: Graph, images: int) -> tuple[dict[Tensor, int], int]:
    """Each tensor's offset in the arena, and its size. A tensor's place is free once its last reader has run."""
    homes = {tensor: tensor for tensor in graph.inputs.values()}  # a sum lives where its addend did
    lives = {tensor: [-1, -1] for tensor in homes}
    for time, layer in enumerate(graph.layers):
        homes[layer.dst] = homes[layer.addend.base] if layer.addend else layer.dst
        for tensor in homes.keys() & {layer.dst, *layer.reads}:
            lives.setdefault(homes[tensor], [time, time])[1] = time
    for tensor in graph.outputs:
        lives[homes[tensor.base]][1] = len(graph.layers)

    places: dict[Tensor, tuple[int, int]] = {}
    for tensor in sorted(lives, key=lambda tensor: -tensor.desc.size):
        (birth, death), size, start = lives[tensor], graph.sized(tensor.desc, images).size, 0
        for low, high in sorted(places[t] for t in places if lives[t][0] <= death and birth <= lives[t][1]):
            if low < start + size:
                start = max(start, high)
        places[tensor] = start, start + share(size, 1, LINE // 4)
    return {tensor: places[home][0] for tensor, home in homes.items()}, max(end for _, end in places.values())
