"""Where a question's operands come from: the user's files, and seeded matrices kept in data/."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from labkit.inputs import generate, images, matrices
from labkit.inputs.bsr import BSR
from labkit.report import text
from labkit.runtime.jit import Matrix

DENSE, SPARSE, IMAGE = "dense", "sparse", "image"
PARTNER_COLUMNS = 128
MAX_SECONDS, MAX_BYTES = 600, 1 << 30  # for one case
SECONDS_PER_WORK = (
    30 / 1e9
)  # a question makes about 30 calls, and the slower loops do 10⁹ multiply-adds a second


@dataclass
class Supply:
    """The files named by `inputs`, and a note of what became of each. With no `root`, nothing is stored."""

    root: Path | None = None
    inputs: Sequence[str] = ()
    quick: bool = False
    notes: dict[str, dict[str, str]] = field(default_factory=dict)  # by name: "what", and "used" or "skipped"

    def files(self, kind: str) -> Iterator[tuple[str, Any]]:
        """The name and contents of each usable file of one kind."""
        for name, path in find(self.root or Path(), self.inputs).items():
            if _is_image(path) != (kind == IMAGE):
                continue
            try:
                found, contents = read(path)
            except ValueError as error:
                self.skip(name, str(error))
                continue
            if found == kind:
                what = f"{kind}, {' × '.join(map(str, contents.shape))}"
                self.notes.setdefault(name, {})["what"] = (
                    what if kind == IMAGE else f"{what}, {contents.dtype}"
                )
                yield name, contents

    def use(self, name: str) -> None:
        if name in self.notes:
            self.notes[name]["used"] = "yes"

    def skip(self, name: str, reason: str) -> None:
        self.notes.setdefault(name, {})["skipped"] = reason

    def affords(self, name: str, work: int, footprint: int) -> bool:
        """Whether a case is within the limits of time and memory. If not, it is skipped with the reason."""
        seconds = work * SECONDS_PER_WORK
        if seconds > MAX_SECONDS:
            self.skip(name, f"the textbook loops would take about {text.duration(seconds)}")
        elif footprint > MAX_BYTES:
            self.skip(name, f"its operands would take {text.size(footprint)}, over {text.size(MAX_BYTES)}")
        return seconds <= MAX_SECONDS and footprint <= MAX_BYTES

    def partner(self, a: Matrix | BSR, choices: Sequence[Matrix]) -> Matrix:
        """The first finite choice that A can multiply, or else a seeded matrix."""
        for b in choices:
            if len(b) == a.shape[1] and np.isfinite(b).all():
                return b
        return self.generated(generate.dense, a.shape[1], min(*a.shape, PARTNER_COLUMNS), seed=1)

    def generated(self, make: Callable[..., Any], *args: Any, seed: int = 0) -> Any:
        """`make(*args, seed=seed)`, by way of a file in data/generated/ that the course's tools can read."""
        if self.root is None:
            return make(*args, seed=seed)
        stem = "_".join(map(str, (make.__name__, *args, f"seed{seed}")))
        suffix = ".npz" if len(args) > 2 and (args[0] % 2 or args[1] % 2) else ".bin"  # BCSR cannot be ragged
        path = self.root / "data" / "generated" / (stem + suffix)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            matrices.write_matrix(path, make(*args, seed=seed))
        return matrices.read_matrix(path)


def find(root: Path, inputs: Sequence[str]) -> dict[str, Path]:
    """The given files and those in the given folders, by short names. Hidden files and results are left out."""
    paths: dict[Path, Path] = {}
    outputs = {(root / "data" / name).resolve() for name in ("results", "generated")}
    for given in inputs:
        top = root / Path(given).expanduser()
        if not top.exists():
            raise ValueError(f"{given}: no such file or folder")
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            hidden = any(part.startswith(".") for part in path.relative_to(top).parts)
            ours = path != top and not outputs.isdisjoint(path.resolve().parents)
            if path.is_file() and not hidden and not ours:
                paths.setdefault(path.resolve(), path.absolute())
    named: dict[str, Path] = {}
    depth, left = 1, list(paths.values())
    while left:
        names = {path: "/".join(path.parts[-depth:]) for path in left}
        counts = Counter(names.values())
        named |= {name: path for path, name in names.items() if counts[name] == 1}
        depth, left = depth + 1, [path for path in left if counts[names[path]] > 1]
    return named


def read(path: Path) -> tuple[str, Any]:
    """A file's kind and contents, or a ValueError with the reason, and no path, why it cannot be used."""
    if not _is_readable(path):
        raise ValueError("not a matrix or image format that labkit reads")
    try:
        contents = images.read_image(path) if _is_image(path) else matrices.read_matrix(path)
    except OSError as error:
        raise ValueError(error.strerror) from error
    except ValueError as error:
        raise ValueError(str(error).removeprefix(f"{path}: ")) from error
    if 0 in contents.shape:
        raise ValueError("the matrix has no elements")
    return IMAGE if _is_image(path) else SPARSE if isinstance(contents, BSR) else DENSE, contents


def survey(root: Path, inputs: Sequence[str]) -> dict[str, str]:
    """Why each unusable file in the given folders is so. An input with nothing usable is a ValueError."""
    reasons: dict[str, str] = {}
    for given in inputs:
        found, unusable = find(root, [given]), {}
        for name, path in found.items():
            try:
                read(path)
            except ValueError as error:
                unusable[name] = str(error)
        if len(unusable) == len(found):
            first = next(iter(unusable.items()), ("it", "is empty"))
            is_file = (root / Path(given).expanduser()).is_file()
            raise ValueError(f"{given}: " + (first[1] if is_file else f"nothing usable ({': '.join(first)})"))
        reasons |= unusable
    return reasons


def fingerprints(root: Path, inputs: Sequence[str]) -> dict[str, str] | None:
    """A hash of each matrix and image among the inputs, or None if any input has gone."""
    try:
        return {name: hashed(path) for name, path in find(root, inputs).items() if _is_readable(path)}
    except ValueError:
        return None


def hashed(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return str(error.strerror)


def _is_readable(path: Path) -> bool:
    return _is_image(path) or path.name.lower().endswith(matrices.SUFFIXES)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in images.SUFFIXES
