"""What a kernel's typed source tells: whether it can be traced, and whether its data steer it."""

import linecache
from collections.abc import Iterator
from operator import is_, is_not
from typing import Any

from numba import types
from numba.core import ir

# All that a kernel may do with an array, besides indexing it. Anything else could touch memory unseen.
OPERATIONS = {"build_tuple", "cast", "getiter", "iternext", "pair_first", "pair_second", "exhaust_iter"}
ATTRIBUTES = {"shape", "ndim", "size", "strides", "dtype", "itemsize", "nbytes", "T", "flat", "reshape"}
FUNCTIONS = {len, enumerate, zip, "array.reshape"}
INDEXING = {"getitem", "static_getitem"}
INDICES = (types.Integer, types.SliceType, types.EllipsisType, types.NoneType)
CONTAINERS = (types.List, types.Set, types.ListType, types.DictType, types.Generator, types.ClassInstanceType)


def check(function: Any, typemap: Any) -> None:
    """Raise ValueError, quoting the line, at the first statement whose accesses would go uncounted."""
    for statement in _statements(function):
        if construct := _unfollowed(statement, function, typemap):
            name, where = function.func_id.func.__name__, statement.loc
            source = linecache.getline(where.filename, where.line).strip()
            raise ValueError(
                f"the cache model cannot follow {construct} in {name}, line {where.line} (`{source}`): "
                "loop over the elements, and pass every array, scratch too, as an argument"
            )


def is_steered(function: Any, typemap: Any) -> bool:
    """Whether a value read from an array may reach a branch or an index. In a helper, we assume so."""
    values: set[str] = set()  # variables that hold, or depend on, elements
    steering: set[str] = set()
    known = -1
    while len(values) > known:
        known = len(values)
        for statement in _statements(function):
            inputs = {variable.name for variable in _inputs(statement)}
            operation = getattr(getattr(statement, "value", None), "op", None)
            arrays = any(_holds_array(typemap[name]) for name in inputs)
            if isinstance(statement, ir.Branch):
                steering |= inputs
            elif index := _index(statement):
                steering.add(index.name)
            to_helper = operation == "call" and _is_helper(typemap[statement.value.func.name])
            if to_helper and (arrays or inputs & values):
                return True
            if isinstance(statement, ir.Assign):
                reads = arrays and operation in (*INDEXING, "iternext", "exhaust_iter")
                if inputs & values or (reads and not isinstance(typemap[statement.target.name], types.Array)):
                    values.add(statement.target.name)
    return bool(values & steering)


def _unfollowed(statement: Any, function: Any, typemap: Any) -> str | None:
    """The name of the construct, if the statement is one that a traced twin cannot follow."""
    kinds = [typemap[variable.name] for variable in statement.list_vars()]
    value = statement.value if isinstance(statement, ir.Assign) else None
    if containers := [kind for kind in kinds if isinstance(kind, CONTAINERS)]:
        return f"a {type(containers[0]).__name__.removesuffix('Type').lower()}"
    if not any(map(_holds_array, kinds)):
        return None
    if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
        return "a global array"
    if index := _index(statement):
        kind = typemap[index.name]
        basic = all(
            isinstance(part, INDICES) for part in (kind if isinstance(kind, types.BaseTuple) else [kind])
        )
        return None if basic else "indexing by an array"
    if not isinstance(value, ir.Expr) or value.op in OPERATIONS | INDEXING:
        return None
    if value.op == "getattr":
        is_field = isinstance(typemap[value.value.name], types.BaseNamedTuple)
        return None if is_field or value.attr in ATTRIBUTES else f".{value.attr}"
    if value.op == "call":
        callee = typemap[value.func.name]
        key = getattr(callee, "typing_key", callee)
        followed = _is_helper(callee) or key in FUNCTIONS
        return None if followed else f"{getattr(key, '__name__', key)}()"
    return None if value.op == "binop" and value.fn in (is_, is_not) else "an operator on whole arrays"


def _statements(function: Any) -> Iterator[Any]:
    return (statement for block in function.blocks.values() for statement in block.body)


def _inputs(statement: Any) -> list[Any]:
    if not isinstance(statement, ir.Assign):
        return statement.list_vars()
    value = statement.value
    return value.list_vars() if isinstance(value, ir.Expr) else [value] * isinstance(value, ir.Var)


def _index(statement: Any) -> Any:
    """The variable between the brackets of x[...], read or assigned to."""
    node = statement.value if isinstance(statement, ir.Assign) else statement
    operation = getattr(node, "op", None)
    if isinstance(node, ir.SetItem) or operation == "getitem":
        return node.index
    return node.index_var if isinstance(node, ir.StaticSetItem) or operation == "static_getitem" else None


def _is_helper(callee: Any) -> bool:
    return type(callee) is types.Dispatcher


def _holds_array(kind: Any) -> bool:
    """Whether `kind` is an array, or a tuple, iterator or method that leads to one."""
    inner = ("array_type", "source_type", "first_type", "this", "type")
    parts = [*getattr(kind, "types", ()), *getattr(kind, "source_types", ())]
    parts += [getattr(kind, name) for name in inner if hasattr(kind, name)]
    return isinstance(kind, types.Buffer) or any(map(_holds_array, parts))
