"""`labkit matrix`: create, transform and print matrix files, as the course's generator does."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import labkit as lk
from labkit.commands.arguments import add_input, add_output, check_output, inputs, whole
from labkit.inputs.files import blaming

SIDE, BLOCK, SEED = whole(1, 1 << 24), whole(1, 1 << 12), whole(0, (1 << 64) - 1)
BLOCKSIZE = "--blocksize", "--block", "-blocksize"


def add_commands(commands: Any) -> None:
    matrix = commands.add_parser("matrix", help="create, transform or print a matrix file")
    add = matrix.add_subparsers(required=True).add_parser
    dense = add("create-dense", help="random whole numbers from 1 to 10")
    sparse = add("create-csr", help="the same, scattered among zeros, in BCSR")
    transform = add("transform", help="change between dense and BCSR, block sizes, or formats")
    show = add("print", help="show every value")
    for parser in dense, sparse:
        parser.add_argument("--nrows", "--rows", "-nrows", type=SIDE, required=True, metavar="N")
        parser.add_argument("--ncols", "--cols", "-ncols", type=SIDE, required=True, metavar="N")
        parser.add_argument("--seed", "-seed", type=SEED, default=0, metavar="N", help="default: 0")
    for parser in transform, show:
        add_input(parser, "MATRIX", "a .bin, .npy, .npz, .mtx or .mtx.gz file", "--input", "-input")
    for parser in dense, sparse, transform:
        add_output(parser)
    sparse.add_argument("--density", "-density", type=float, required=True, metavar="SHARE", help="0 to 1")
    sparse.add_argument(*BLOCKSIZE, type=BLOCK, default=2, metavar="N", help="default: 2")
    form = transform.add_mutually_exclusive_group()
    form.add_argument(*BLOCKSIZE, type=BLOCK, metavar="N", help="to BCSR, in blocks of N × N")
    form.add_argument("--dense", "-dense", action="store_true", help="to dense")
    show.add_argument("--blocks", action="store_true", help="show a sparse matrix as it is stored")
    dense.set_defaults(command=_create, density=None)
    sparse.set_defaults(command=_create)
    transform.set_defaults(command=_transform)
    show.set_defaults(command=_print)


def write(path: str, make: Callable[[], Any]) -> None:
    """Write the matrix that `make()` gives, having first checked that `path` could take it."""
    from labkit.inputs.matrices import SUFFIXES

    check_output(path, SUFFIXES)
    lk.write_matrix(path, make())
    print(f"Wrote {path}.")


def as_dense(m: Any) -> Any:
    return m.to_dense() if isinstance(m, lk.BSR) else m


def _create(options: argparse.Namespace) -> None:
    from labkit.inputs import generate

    rows, cols, seed = options.nrows, options.ncols, options.seed
    shape = f"--nrows {rows} --ncols {cols}"

    def make() -> Any:
        if options.density is None:
            with blaming(shape):
                return generate.dense(rows, cols, seed=seed)
        with blaming(f"{shape} --density {options.density:g} --blocksize {options.blocksize}"):
            return generate.scattered(rows, cols, options.density, block=options.blocksize, seed=seed)

    write(options.output, make)


def _transform(options: argparse.Namespace) -> None:
    (path,) = inputs(options, "MATRIX")

    def make() -> Any:
        m = lk.read_matrix(path)
        with blaming(path):
            if options.blocksize:
                return lk.BSR.from_matrix(m, options.blocksize)
            if not options.dense and Path(path).suffix.lower() == Path(options.output).suffix.lower():
                raise ValueError("nothing would change: give --blocksize N, --dense, or another extension")
            return as_dense(m) if options.dense else m

    write(options.output, make)


def _print(options: argparse.Namespace) -> None:
    (path,) = inputs(options, "MATRIX")
    m = lk.read_matrix(path)
    sparse = isinstance(m, lk.BSR)
    title = f"# {repr(m).strip('<>')}" if sparse else f"# dense {len(m)}×{m.shape[1]} {m.dtype}"
    if sparse and options.blocks:
        _print_rows(f"{title}\n# row_ptr", m.row_ptr[None])
        _print_rows("# col_idx", m.col_idx[None])
        _print_rows("# blocks, one a line", m.blocks.reshape(-1, m.block[0] * m.block[1]))
    else:
        with blaming(f"{path} (try --blocks)"):
            values = as_dense(m)
        _print_rows(title, values)


def _print_rows(title: str, values: Any) -> None:
    """Every digit of every value, in columns as wide as the first values need."""
    width = max(map(len, values.flat[:10_000].astype(str)), default=0)
    print(title)
    for row in values:
        print(" ".join([text.rjust(width) for text in row.astype(str).tolist()]))
