"""Runs notebooks through papermill on one kernel, and makes the report from them."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from evallib.backends import listed_backend
from evallib.bundled import NOTEBOOKS, is_edited, values_set_in
from evallib.errors import Incomplete, InputError, warn
from evallib.imports import preload
from evallib.measure import consent
from evallib.measure.pool import GRACE_SECONDS
from evallib.measure.probes import probe_ablations, probe_queries
from evallib.measure.run import Run
from evallib.settings import ORDERS, Orders, Settings
from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.store.published import may_replace, reserve
from evallib.store.summary import SUMMARY_FILES
from evallib.suite.text import clip

ANALYSIS = "06_analysis"
ALONE = {"tuning": "03_description_tuning", "catalogue": "08_catalogue", "body": "09_body_tuning"}


def steps(iteration: Iteration) -> list[str]:
    """The notebooks that an iteration has data for, in the order they run."""
    manifest = iteration.manifest
    if manifest.job != "iteration":
        return [ALONE[manifest.job]]
    wanted = {
        "01_dataset_design": manifest.listed_as and not manifest.transcribed,
        "02_trigger_testing": "triggers" in manifest.parts,
        "04_grading": "tasks" in manifest.parts,
        "05_manual_review": "tasks" in manifest.parts,
        "07_behaviour": "behaviour" in manifest.parts,
        ANALYSIS: True,
    }
    return [name for name, needed in wanted.items() if needed]


def _sources(run: Run) -> list[Path]:
    """The user's copy of each notebook where there is one, and else ours."""
    files, copies = [f"{name}.ipynb" for name in steps(run.iteration)], run.settings.notebooks
    return [copies / f if copies and (copies / f).exists() else NOTEBOOKS / f for f in files]


def check(run: Run) -> None:
    """Refuse, before anything changes, notebooks that cannot run and files that are not ours."""
    copies = run.settings.notebooks
    if copies and not any((copies / ours.name).exists() for ours in NOTEBOOKS.glob("*.ipynb")):
        raise InputError(f"{copies} holds none of evallib's notebooks. `evallib lab` makes copies.")
    for source in _sources(run):
        try:
            is_edited(source)
        except (ValueError, LookupError, TypeError, AttributeError):
            cure = "Restore it, or delete it to use evallib's own."
            raise InputError(f"{source} is not a notebook that can be read. {cure}") from None
    executed = [f"notebooks/{source.name}" for source in _sources(run)]
    summary = SUMMARY_FILES[run.iteration.manifest.job]
    reserve(run.out, [summary, "report.md", "report.html", *executed])


@contextmanager
def _kernel(modules: Sequence[str]) -> Iterator[tuple[Any, Path]]:
    """A kernel from this very Python, whatever kernels and IPython profiles the user has.

    It imports `modules` at once, while this process imports papermill. Beside it comes the file
    from which it takes its orders.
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
            consent.TERMINAL: consent.terminal(),
            "PYTHONUTF8": "1",
            "MALLOC_ARENA_MAX": "2",  # or each thread hoards what a local model has freed: 2 GB
            "IPYTHONDIR": scratch,
            "TMPDIR": scratch,
            ORDERS: f"{scratch}/orders.json",
        }
        first = (
            f"--IPKernelApp.code_to_run=__import__('evallib.imports').imports.preload({modules})"
        )
        quiet = subprocess.DEVNULL
        manager.start_kernel(
            extra_arguments=[first], env=os.environ | ours, stdout=quiet, stderr=quiet
        )
        try:
            yield manager, Path(ours[ORDERS])
        finally:
            if manager.has_kernel:
                manager.shutdown_kernel(now=True)


def _reset(kernel: Any) -> None:
    if not kernel.is_alive():
        raise KernelDied
    client = kernel.blocking_client()
    client.start_channels(iopub=False, stdin=False, hb=False, control=False)
    client.execute("%reset -f", store_history=False, reply=True, timeout=120)
    client.shell_channel.close()


def _execute(kernel: Any, source: Path, target: Path, parameters: Mapping[str, Any]) -> None:
    import papermill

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
    except RuntimeError:  # nbclient's word for a kernel that died, in a cell or while it started
        if kernel.is_alive():
            raise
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


def _can_probe_ahead(run: Run, edited: list[str]) -> bool:
    """Whether the only calls are probes of a server, and the first notebook reads none of them."""
    is_all_probes = steps(run.iteration) == ["01_dataset_design", "02_trigger_testing", ANALYSIS]
    return is_all_probes and run.iteration.manifest.traits.served and not edited


def _run_all(run: Run, edited: list[str], *, measure: bool) -> list[Path]:
    ahead = measure and _can_probe_ahead(run, edited)
    modules = ["evallib.runner.start", "matplotlib.figure"]
    backend_modules = listed_backend(run.iteration.manifest.backend).imports
    if measure and not ahead:
        modules += backend_modules
    for stale in filter(may_replace, run.out.glob("figures/*.json")):
        stale.unlink()
    sources = _sources(run)
    # papermill's event loop does not survive an interrupt, so it runs out of the signal's reach.
    with ThreadPoolExecutor(1) as worker, _kernel(modules) as (kernel, orders_file):

        def start(source: Path) -> Future[None]:
            is_measuring = measure and not ahead and source.stem != ANALYSIS
            parameters = _give_orders(orders_file, run, source, edited, measure=is_measuring)
            target = run.out / "notebooks" / source.name
            return worker.submit(_execute, kernel, source, target, parameters)

        preload(backend_modules if ahead else ["papermill", "evallib.view.report"])
        for source in sources:
            if source != sources[0]:
                _reset(kernel)
            running = start(source)
            try:
                if ahead and source == sources[0]:  # the kernel starts meanwhile
                    worker.submit(import_module, "evallib.view.report")
                    probe_queries(run)
                    probe_ablations(run)
                running.result()
            except KeyboardInterrupt:
                kernel.interrupt_kernel()
                wait([running], GRACE_SECONDS)
                raise
    return [run.out / "notebooks" / source.name for source in sources]


def _give_orders(
    file: Path, run: Run, source: Path, edited: list[str], *, measure: bool
) -> dict[str, Any]:
    """Write a notebook's orders, and give the parameters for its own cells."""
    settings = run.settings.but(iteration=run.iteration.folder, measure=measure)
    given = settings.model_dump(mode="json", exclude_unset=True)
    orders = Orders(settings=given, caps_since=run.caps_since, notebook=source.stem, edited=edited)
    write(file, orders.model_dump_json())
    left_over = values_set_in(source) & Settings.model_fields.keys()
    return (
        dict.fromkeys(left_over) | given | {"base_url": None, "judge_base_url": None}
    )  # for their logins


def _left_out(run: Run) -> Iterator[str]:
    """The user's work that this report will lack. No stored path may choose the code that runs."""
    if not (copies := run.settings.notebooks):
        if any(b'"notebooks = \\"' in f.read_bytes() for f in run.out.glob("notebooks/*.ipynb")):
            yield "The last report came from your own notebooks. To keep them, add --notebooks."
        return
    for file in sorted(copies.glob("*.ipynb")):
        if not (NOTEBOOKS / file.name).exists():
            yield f"{file.name} is not run. Put its cells in a copy of {ANALYSIS}.ipynb."
    for source in _sources(run):
        if names := sorted(values_set_in(source) & Settings.model_fields.keys()):
            yield f"{source.name} sets {', '.join(names)}. The command's flags decide instead."


def execute(run: Run, *, measure: bool) -> bool:
    """Says whether it was interrupted. Then, as after a dead kernel, what was saved is reported."""
    for warning in _left_out(run):
        warn(warning)
    edited, interrupted = [source.stem for source in _sources(run) if is_edited(source)], False
    try:
        executed = _run_all(run, edited, measure=measure)
    except (KeyboardInterrupt, KernelDied) as stop:
        interrupted = isinstance(stop, KeyboardInterrupt)
        cause = "Interrupted" if interrupted else "The kernel died (out of memory?)"
        print(f"\n{cause}. Making the report from the work that was saved.", file=sys.stderr)
        executed = _run_all(run, edited, measure=False)
    from evallib.view.report import write_report

    write_report(executed[-1:] + executed[:-1], run.iteration, edited=bool(edited))
    return interrupted
