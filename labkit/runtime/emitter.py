"""The LLVM instructions that operations on tiles and pointers are written in."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from labkit.runtime.native import call_by_name

INT = ir.IntType(32)
CONTRACT = ["contract"]  # lets a multiply and an add fuse


class Emitter:
    """Writes the LLVM instructions that tile operations are made of."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def rows(self, tile: Any) -> list[Any]:
        """A tile's vectors, in order: one for each row, if its width is a power of two."""
        return [self.builder.extract_value(tile, i) for i in range(tile.type.count)]

    def tile(self, rows: Iterable[Any]) -> Any:
        return cgutils.pack_array(self.builder, list(rows))

    def vector_type(self, dtype: Any, lanes: int) -> Any:
        return ir.VectorType(self.context.get_value_type(dtype), lanes)

    def addresses(self, kind: Any, memory: Any, at: Any, step: Any, count: int) -> list[Any]:
        """Pointers to memory[at + i * step] for i in range(count); `kind` is memory's Numba type."""
        if isinstance(kind, types.Array):
            memory = self.context.make_array(kind)(self.context, self.builder, memory).data
        first = self.builder.gep(memory, [at])
        if isinstance(step.type, ir.PointerType):
            first = self.hidden(first, "r")  # or a loop would advance a pointer for each row
            offsets = (self.builder.load(self.builder.gep(step, [INT(i)])) for i in range(count))
            return [self.builder.gep(first, [offset]) for offset in offsets]
        return [self.builder.gep(first, [self.builder.mul(step, step.type(i))]) for i in range(count)]

    def hidden(self, value: Any, register: str) -> Any:
        """The same value, in this class of register, with nothing that LLVM can see of where it came from."""
        return self.builder.asm(
            ir.FunctionType(value.type, [value.type]), "", f"={register},0", [value], False
        )

    def load(self, address: Any, vector: Any) -> Any:
        return self.builder.load(self.builder.bitcast(address, vector.as_pointer()), align=1)

    def store(self, row: Any, address: Any) -> Any:
        return self.builder.store(row, self.builder.bitcast(address, row.type.as_pointer()), align=1)

    def shuffle(self, x: Any, y: Any, lanes: Iterable[int]) -> Any:
        """The chosen lanes of x and y laid end to end."""
        chosen = list(lanes)
        return self.builder.shuffle_vector(x, y, ir.VectorType(INT, len(chosen))(chosen))

    def joined(self, rows: list[Any]) -> Any:
        """Vectors of one length, laid end to end in one."""
        lanes = len(rows) * rows[0].type.count
        while len(rows) > 1:
            pairs = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False)
            rows = [self.shuffle(x, y, range(2 * x.type.count)) for x, y in pairs]
        return self.shuffle(rows[0], rows[0], range(lanes))

    def splat(self, scalar: Any, lanes: int) -> Any:
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT(0))
        return self.shuffle(one, one, [0] * lanes)

    def first(self, count: Any, lanes: int) -> Any:
        """A mask of the first `count` lanes."""
        limit = self.splat(self.builder.trunc(count, INT), lanes)
        return self.builder.icmp_signed("<", limit.type(list(range(lanes))), limit)

    def llvm(self, name: str, result: Any, *values: Any) -> Any:
        """Call one of LLVM's intrinsics, whose overloads are told apart by `name`."""
        return call_by_name(self.builder, name, result, values)

    def convert(self, row: Any, source: Any, target: Any) -> Any:
        """Convert each lane between two Numba number types, as C would."""
        if self.context.get_value_type(target) == row.type.element:
            return row
        from_float, to_float = isinstance(source, types.Float), isinstance(target, types.Float)
        wider = target.bitwidth > source.bitwidth
        if from_float and to_float:
            instruction = "fpext" if wider else "fptrunc"
        elif from_float:
            instruction = "fptosi" if target.signed else "fptoui"
        elif to_float:
            instruction = "sitofp" if source.signed else "uitofp"
        else:
            instruction = ("sext" if source.signed else "zext") if wider else "trunc"
        return getattr(self.builder, instruction)(row, self.vector_type(target, row.type.count))

    def arithmetic(self, name: str, x: Any, y: Any) -> Any:
        """Lane by lane "add", "sub" or "mul". Integers wrap."""
        if isinstance(x.type.element, ir.IntType):
            return getattr(self.builder, name)(x, y)
        return getattr(self.builder, "f" + name)(x, y, flags=CONTRACT)

    def multiply_add(self, x: Any, y: Any, total: Any) -> Any:
        return self.arithmetic("add", total, self.arithmetic("mul", x, y))


def emits(body: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `body(emitter, *argument_values)` into the code generator that an intrinsic returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = body(Emitter(context, builder), *values)
        return context.get_dummy_value() if signature.return_type == types.void else result

    return generate


def spacing(step: Any) -> Any:
    """The Numba type that an intrinsic takes its `step` in."""
    return step if isinstance(step, types.CPointer) else types.intp
