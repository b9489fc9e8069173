"""Reading and writing any file: errors that name it, and no partial output."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Turn a complaint about the contents of `path` into a one-line ValueError that names it.

    Decoders raise all sorts of exception on a damaged file. An OSError that names a file stays as it is.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path}: {cause}") from error


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that has contents, and blame it for whatever goes wrong."""
    with Path(path).open("rb") as file, blaming(path):
        if not file.peek():
            raise ValueError("the file is empty")
        if file.peek().startswith(b"version https://"):
            raise ValueError("this is a Git LFS pointer, not the data: run `git lfs pull` in its repository")
        yield file


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Give a hidden path to write to, with the same extension, which replaces `path` if all goes well."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(4)}-{Path(path).name[-50:]}")
    try:
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if str(error.filename or temporary) == str(temporary):
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)
