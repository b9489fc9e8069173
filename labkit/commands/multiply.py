"""`labkit multiply`: the product of two matrix files, by the tuned kernel or a textbook one."""

import argparse
from typing import Any

import labkit as lk
from labkit.commands import kernels
from labkit.commands.arguments import add_input, add_output, inputs
from labkit.commands.matrix import as_dense, write
from labkit.inputs.files import blaming

# The kernels of textbook/gemm.py, with the rough nanoseconds of a multiply-add on large matrices.
TEXTBOOK = {
    **dict.fromkeys(["gustavson", "outer", "inner-preferred", "outer-preferred", "tiled-gustavson"], 0.25),
    **dict.fromkeys(["inner", "inner-nmk", "outer-knm", "gustavson-nkm"], 8),  # these walk down columns
    "tiled-inner": 1,
}


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("multiply", help="multiply a dense or sparse matrix file by a dense one")
    add_input(parser, "A", "the left matrix", "--input-a", "--input_a", "--bcsr", "-bcsr")
    add_input(parser, "B", "the right matrix", "--input-b", "--input_b", "--dense", "-dense")
    add_output(parser)
    kernels.add_options(parser, sorted(TEXTBOOK))
    parser.add_argument(
        "--dtype", choices=["int32", "int64", "float32", "float64"], help="convert both first"
    )
    parser.set_defaults(command=lambda options: write(options.output, lambda: _product(options)))


def _product(options: argparse.Namespace) -> Any:
    from labkit.inputs.checks import check_size

    kernels.check_options(options)
    paths = inputs(options, "A", "B")
    a, b = map(lk.read_matrix, paths)
    with blaming(" × ".join(paths)), kernels.interruptible():
        (m, k), (depth, n) = a.shape, b.shape
        if k != depth:
            raise ValueError(f"A ({m} × {k}) needs as many columns as B ({depth} × {n}) has rows")
        check_size((m, n), m * n)
        if options.kernel != "tuned":
            kernels.check_time(options, _values(a).size * n * TEXTBOOK[options.kernel])
        a, b = _in_one_type(a, as_dense(b), options.dtype)
        try:
            return _tuned(a, b, options.threads) if options.kernel == "tuned" else _textbook(a, b, options)
        except OverflowError:
            wider = "int64" if b.dtype == "int32" else "float64"
            raise ValueError(
                f"the product overflows {b.dtype}; use --dtype {wider}, and write .npy"
            ) from None


def _in_one_type(a: Any, b: Any, dtype: Any) -> tuple[Any, Any]:
    """The operands in `dtype`; by default in NumPy's common type, with integers widened to int32 or int64."""
    import numpy as np

    from labkit.inputs.checks import cast

    common = np.promote_types(a.dtype, b.dtype)
    dtype = dtype or (common if common.kind == "f" else "int32" if np.can_cast(common, "int32") else "int64")
    with np.errstate(over="raise"):
        return a.astype(dtype) if isinstance(a, lk.BSR) else cast(a, dtype), cast(b, dtype)


def _tuned(a: Any, b: Any, threads: int | None) -> Any:
    return (lk.spmm if isinstance(a, lk.BSR) else lk.matmul)(a, b, threads=threads)


def _textbook(a: Any, b: Any, options: argparse.Namespace) -> Any:
    """The product by the plain loops, which would wrap on overflow, and spread a NaN through a block."""
    import numpy as np

    from labkit.textbook import gemm, spmm

    name, sparse = options.kernel.replace("-", "_"), isinstance(a, lk.BSR)
    if sparse and name != "gustavson":
        raise ValueError(f"A is sparse, so --kernel must be tuned or gustavson, not {options.kernel}")
    if b.dtype.kind == "i" and len(b) * _largest(_values(a)) * _largest(b) > np.iinfo(b.dtype).max:
        _tuned(a, b, None)  # raises if the product really overflows
    b, c = np.ascontiguousarray(b), np.zeros((a.shape[0], b.shape[1]), b.dtype)
    if sparse:
        phases = spmm.plan(a, b, c, block=None if np.isfinite(b).all() else 1)
    elif name.endswith("preferred"):
        phases = getattr(gemm, f"plan_{name}")(np.ascontiguousarray(a), b, c)
    else:
        tile = [options.tile or kernels.TILE] if name.startswith("tiled") else []
        phases = {name: lk.Job(getattr(gemm, name), (np.ascontiguousarray(a), b, c, *tile), len(c), *tile)}
    kernels.run(phases, options)
    return c


def _values(m: Any) -> Any:
    return m.blocks if isinstance(m, lk.BSR) else m


def _largest(values: Any) -> int:
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))
