"""`labkit init`: a fresh lab folder."""

import argparse
import os
from pathlib import Path
from typing import Any

from labkit.inputs.files import atomic_write

PACKAGE = Path(__file__).parents[1]
GITIGNORE = b"""\
__pycache__/
.ipynb_checkpoints/
.venv/
/data/*
!/data/results/
"""


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("init", help="make a lab folder, overwriting nothing")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.set_defaults(command=_init)


def _init(options: argparse.Namespace) -> None:
    home = PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parent  # a wheel's, or the checkout's
    notebooks = sorted([*home.glob("notebooks/*.ipynb"), *home.glob("notebooks/beyond/*.ipynb")])
    if not notebooks:
        raise ValueError(f"{PACKAGE} was installed without its notebooks; install labkit again")
    files = {options.folder / path.relative_to(home): path.read_bytes() for path in notebooks}
    files[options.folder / ".gitignore"] = GITIGNORE
    kept = [path for path in files if os.path.lexists(path)]
    for path, contents in files.items():
        if path in kept:
            print(f"Kept {path}, which was already there.")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary:
            temporary.write_bytes(contents)
    print(
        f"Wrote {len(files) - len(kept)} of {len(files)} files in {options.folder}. There, run `labkit all`."
    )
