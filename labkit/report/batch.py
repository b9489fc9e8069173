"""Running notebooks through papermill, one at a time, each in a kernel of its own."""

import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from labkit.report import text
from labkit.report.lab import EXPLORE, Notebook, conformed
from labkit.report.runs import Run


class Failure(Exception):
    """A notebook did not finish. The message names the cell and the error."""


def run_all(
    notebooks: Sequence[Notebook], settings: Mapping[str, Any], force: bool = True, timeout: int | None = None
) -> list[Notebook]:
    """Run each notebook with those of `settings` that it has, unless current. Return those that failed."""
    failed = []
    for position, notebook in enumerate(notebooks, 1):
        print(f"[{position}/{len(notebooks)}] {notebook.name}", flush=True)
        start = time.monotonic()
        try:
            overrides = {name: value for name, value in settings.items() if name in notebook.parameters}
            if not notebook.experiment or (not force and _is_current(notebook, overrides)):
                print("    up to date")
                continue
            run(notebook, overrides, timeout)
            print(f"    done in {time.monotonic() - start:.0f} s")
        except (Failure, ValueError, OSError) as error:
            print(f"labkit: {notebook.name} failed: {error}", file=sys.stderr, flush=True)
            failed.append(notebook)
    return failed


def run(notebook: Notebook, overrides: Mapping[str, Any], timeout: int | None = None) -> None:
    """Run a copy of the notebook, less its sliders. It saves its own results, if it gets that far."""
    node, before, watch = nbformat.read(notebook.path, as_version=4), _last_run(notebook), _Watch()
    for number, cell in enumerate(node.cells, 1):
        cell.metadata["number"] = number
    node.cells = [cell for cell in node.cells if EXPLORE not in cell.metadata.get("tags", [])]
    os.environ["JPY_SESSION_NAME"] = str(notebook.path)  # as JupyterLab tells a kernel
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            node,
            None,
            dict(overrides),
            kernel_name="python3",
            language="python",
            cwd=notebook.lab.root,
            progress_bar=False,
            stdout_file=watch,
            execution_timeout=timeout,
            kernel_manager_class=_ThisPython,
            shutdown_kernel="immediate",  # the polite way waits for compiled code to return
            on_cell_start=watch.starting,
        )
    except papermill.PapermillExecutionError as error:
        raise Failure(f"{watch.cell}: {error.ename}: {' '.join(error.evalue.split())[:500]}") from error
    except DeadKernelError as error:
        raise Failure(f"{watch.cell}: the kernel died, perhaps for lack of memory") from error
    except CellTimeoutError as error:
        raise Failure(f"{watch.cell}: it took more than {text.counted(timeout or 0, 'second')}") from error
    if _last_run(notebook) == before:
        raise Failure(f"it stopped at {watch.cell} without calling q.save(...)")


def _last_run(notebook: Notebook) -> Run | None:
    """A damaged record is no obstacle to making a new one."""
    try:
        return Run.read(notebook)
    except ValueError:
        return None


def _is_current(notebook: Notebook, overrides: Mapping[str, Any]) -> bool:
    last = _last_run(notebook)
    if last is None:
        return False
    return last.is_current(notebook, {k: conformed(v, last.defaults.get(k)) for k, v in overrides.items()})


class _ThisPython(AsyncKernelManager):
    """Ignores installed kernelspecs, among which the user's own "python3" could be another Python."""

    def __init__(self, **options: Any) -> None:
        specs = KernelSpecManager(kernel_dirs=[])
        super().__init__(**options, kernel_spec_manager=specs, transport_encryption="auto")


class _Watch:
    """Passes on what a notebook prints, and knows which cell it is in."""

    cell = "its start"

    def starting(self, cell: Any, cell_index: int) -> None:
        if cell.cell_type == "code" and cell.source.strip():
            self.cell = (
                f"cell {cell.metadata.get('number', 'of overrides')} ({cell.source.splitlines()[0][:60]})"
            )

    def write(self, output: str) -> None:
        print("".join(f"    {line}\n" for line in output.splitlines() if line), end="")

    def flush(self) -> None:
        sys.stdout.flush()
