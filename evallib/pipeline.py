"""Runs notebooks through papermill on one kernel, and makes the report from them."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evallib.bundled import NOTEBOOKS
from evallib.errors import Incomplete, InputError
from evallib.imports import preload
from evallib.measure.run import Run
from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.suite.text import clip

GRACE_SECONDS = 5  # after an interrupt, to save the calls under way
ANALYSIS = "06_analysis"
PASSED_ON = {"base_url", "concurrency", "max_cost", "max_calls", "apply", "accept_promising", "out"}
PASSED_ON |= {"unsafe_shell", "against", "timeout", "scheduler", "notebooks"}


def steps(iteration: Iteration) -> list[str]:
    """The notebooks that an iteration has data for, in the order they run."""
    manifest = iteration.manifest
    if manifest.job != "iteration":
        return [{"tuning": "03_description_tuning", "catalogue": "08_catalogue"}[manifest.job]]
    wanted = {
        "01_dataset_design": manifest.listed_as and not manifest.transcribed,
        "02_trigger_testing": "triggers" in manifest.parts,
        "04_grading": "tasks" in manifest.parts,
        "05_manual_review": "tasks" in manifest.parts,
        "07_behaviour": "behaviour" in manifest.parts,
        ANALYSIS: True,
    }
    return [name for name, needed in wanted.items() if needed]


def sources(names: Sequence[str], edited: Path | None) -> list[Path]:
    """The user's copy of each notebook where there is one, and else ours."""
    if edited and not any((edited / ours.name).exists() for ours in NOTEBOOKS.glob("*.ipynb")):
        raise InputError(f"{edited} holds none of evallib's notebooks. `evallib lab` makes copies.")
    files = [f"{name}.ipynb" for name in names]
    return [
        edited / file if edited and (edited / file).exists() else NOTEBOOKS / file for file in files
    ]


@contextmanager
def _kernel(modules: Sequence[str]) -> Iterator[Any]:
    """A kernel from this very Python, whatever kernels and IPython profiles the user has.

    It imports `modules` at once, while this process imports papermill.
    """
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    with tempfile.TemporaryDirectory(prefix="evallib-", ignore_cleanup_errors=True) as scratch:
        sockets = f"{scratch}/socket"
        local = (
            {"transport": "ipc", "ip": sockets} if os.name == "posix" and len(sockets) < 90 else {}
        )
        manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=f"{scratch}/kernel.json",
            client_class="jupyter_client.AsyncKernelClient",  # it notices a dead kernel
            **local,
        )
        ours = {
            "EVALLIB_HEADLESS": "terminal" if sys.stderr.isatty() else "log",
            "PYTHONUTF8": "1",
            "MALLOC_ARENA_MAX": "2",  # or each thread hoards what a local model has freed: 2 GB
            "IPYTHONDIR": scratch,
            "TMPDIR": scratch,
        }
        first = (
            f"--IPKernelApp.code_to_run=__import__('evallib.imports').imports.preload({modules})"
        )
        quiet = subprocess.DEVNULL
        manager.start_kernel(
            extra_arguments=[first], env=os.environ | ours, stdout=quiet, stderr=quiet
        )
        try:
            yield manager
        finally:
            if manager.has_kernel:
                manager.shutdown_kernel(now=True)


def _reset(kernel: Any) -> None:
    client = kernel.blocking_client()
    client.start_channels(iopub=False, stdin=False, hb=False, control=False)
    client.execute("%reset -f", store_history=False, reply=True, timeout=120)
    client.shell_channel.close()


def _execute(kernel: Any, source: Path, target: Path, parameters: Mapping[str, Any]) -> None:
    import papermill
    from nbclient.exceptions import DeadKernelError

    def literal(path: Path) -> str:
        return str(path).replace("{", "{{").replace("}", "}}")  # papermill formats its paths

    logging.getLogger("papermill").setLevel(logging.ERROR)
    write(target, b"")
    try:
        with warnings.catch_warnings(action="ignore"):
            papermill.execute_notebook(
                literal(source),
                literal(target),
                parameters=dict(parameters),
                km=kernel,
                kernel_name="python3",
                progress_bar=False,
                stderr_file=sys.stderr,
                request_save_on_cell_execute=False,
            )
    except DeadKernelError:
        raise KernelDied from None
    except papermill.PapermillExecutionError as fault:
        for stop in (InputError, Incomplete):
            if fault.ename == stop.__name__:
                raise stop(fault.evalue) from None
        if source.parent == NOTEBOOKS:
            raise
        place = f"{source}, in the cell that begins {clip(fault.source, 60)!r}"
        cure = "Finished work is kept: mend the cell, then use --resume or `evallib analyze`."
        raise InputError(f"{place}: {fault.ename}: {fault.evalue}. {cure}") from None
    except ValueError as fault:
        raise InputError(f"{source} is not a notebook that papermill can run: {fault}") from None


class KernelDied(Exception):
    """Usually the system killed it for want of memory."""


def _run_all(run: Run, measure: bool) -> list[Path]:
    given = run.settings.model_dump(mode="json", include=PASSED_ON, exclude_defaults=True)
    given |= {"skill": None, "iteration": str(run.iteration.folder)}
    manifest, executed = run.iteration.manifest, list[Path]()
    hosted = measure and "anthropic" in (manifest.backend, manifest.judge_backend)
    modules = ["evallib.notebook", "matplotlib.figure", *["anthropic"] * hosted]
    # papermill's event loop does not survive an interrupt, so it runs out of the signal's reach.
    with ThreadPoolExecutor(1) as worker, _kernel(modules) as kernel:
        preload(["papermill", "evallib.view.report"])
        for source in sources(steps(run.iteration), run.settings.notebooks):
            if executed:
                _reset(kernel)
            executed.append(run.out / "notebooks" / source.name)
            given["measure"] = measure and source.stem != ANALYSIS
            running = worker.submit(_execute, kernel, source, executed[-1], given)
            try:
                running.result()
            except KeyboardInterrupt:
                kernel.interrupt_kernel()
                wait([running], GRACE_SECONDS)
                raise
    return executed


def _left_out(run: Run) -> Iterator[str]:
    """The user's work that this report will lack. No stored path may choose the code that runs."""
    if edited := run.settings.notebooks:
        for file in sorted(edited.glob("*.ipynb")):
            if not (NOTEBOOKS / file.name).exists():
                yield f"{file.name} is not run. Put its cells in a copy of {ANALYSIS}.ipynb."
    elif any(b'"notebooks = ' in f.read_bytes() for f in run.out.glob("notebooks/*.ipynb")):
        yield "The last report came from edited notebooks. To keep your cells, add --notebooks."


def execute(run: Run, *, measure: bool) -> bool:
    """Says whether it was interrupted. Then, as after a dead kernel, what was saved is reported."""
    interrupted = False
    for warning in _left_out(run):
        print(f"Warning   {warning}", file=sys.stderr)
    try:
        executed = _run_all(run, measure)
    except (KeyboardInterrupt, KernelDied) as stop:
        interrupted = isinstance(stop, KeyboardInterrupt)
        cause = "Interrupted" if interrupted else "The kernel died (out of memory?)"
        print(f"\n{cause}. Making the report from the work that was saved.", file=sys.stderr)
        executed = _run_all(run, measure=False)
    from evallib.view.report import write_report

    manifest = run.iteration.manifest
    subtitle = " · ".join(filter(None, [run.iteration.folder.name, manifest.created[:10]]))
    write_report(executed[-1:] + executed[:-1], manifest.skill, subtitle, run.out)
    return interrupted
