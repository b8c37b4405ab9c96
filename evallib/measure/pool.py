"""Works through items on threads, within the caps, and tells the user how far it has come."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TextIO, TypeVar

from tqdm import tqdm

from evallib.errors import Stop
from evallib.settings import KernelSettings, is_interactive_notebook
from evallib.store.ledger import Halted, Ledger
from evallib.suite.text import plural

WARMING_SECONDS = 30
GRACE_SECONDS = 5  # after an interrupt, to save the calls under way
BAR = "{desc}: {n_fmt}/{total_fmt} {bar:20} {elapsed}{postfix}"
Item = TypeVar("Item")
Result = TypeVar("Result")


def progress_stream() -> TextIO:
    """Give stderr, except in JupyterLab, which would show plans and progress as errors, in red."""
    return sys.stdout if is_interactive_notebook() else sys.stderr


def say(heading: str, text: str) -> None:
    """Print a line of the plan or of progress."""
    print(f"{heading:<10}{text}", file=progress_stream(), flush=True)


def work_through(
    label: str,
    work: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int,
    ledger: Ledger,
    *,
    warm: bool,
) -> list[Result | None]:
    """Do `work` on each item, on so many threads. An item that a cap stopped gives None.

    With `warm` the first goes alone, so that the rest find their shared prefix cached.
    """

    def guarded(item: Item) -> Result:
        try:
            return work(item)
        except Stop:
            ledger.halt.set()
            raise

    ledger.halt.clear()
    if ledger.max_calls is not None and not ledger.open_rounds:
        # A cap should not catch many items half done.
        workers = max(1, min(workers, (ledger.max_calls - ledger.calls) // 4))
    calls_before, was_capped = ledger.calls, ledger.capped
    pool, futures = ThreadPoolExecutor(workers), []
    try:
        futures.append(pool.submit(guarded, items[0]))
        if warm:
            wait(futures, timeout=WARMING_SECONDS)
        futures += [pool.submit(guarded, item) for item in items[1:]]
        _watch(label, futures, lambda: _spending(ledger, calls_before))
    except BaseException as stop:
        ledger.halt.set()
        # A kernel lives on, and must not have calls of the last cell running under the next.
        is_leaving = isinstance(stop, KeyboardInterrupt) and not _in_kernel()
        pool.shutdown(wait=not is_leaving, cancel_futures=True)
        wait(filter(Future.running, futures), GRACE_SECONDS)
        raise
    pool.shutdown()
    if ledger.capped and not was_capped:
        print(f"Stopped   {ledger.capped}. Carry on with --resume.", file=sys.stderr)
    return [None if _was_halted(future) else future.result() for future in futures]


def _was_halted(future: Future[Any]) -> bool:
    return isinstance(future.exception(), Halted)


def _spending(ledger: Ledger, calls_before: int) -> str:
    """Word the calls and cost so far, with a new estimate once some trials have ended."""
    said = plural(ledger.calls - calls_before, "call")
    if ledger.cost:
        said += f", ${ledger.cost:.2f}"
    if ledger.cost and (ended := ledger.ended_rounds) and not ledger.capped:
        each = sum(one.cost for one in ended) / sum(one.trials for one in ended)
        rest = sum(max(0, each * one.trials - one.cost) for one in list(ledger.open_rounds))
        said += f" of about ${ledger.cost + rest:.2f}"
    return said


def _in_kernel() -> bool:
    return "ipykernel.kernelapp" in sys.modules


def _watch(label: str, futures: Sequence[Future[Any]], spending: Callable[[], str]) -> None:
    """Show a progress bar until all are done. It moves even while one item takes long."""
    watched = sys.stderr.isatty() or _in_kernel()
    every = 1 if watched and not KernelSettings.received().logs_progress else 10
    looks = {"file": progress_stream(), "bar_format": BAR, "mininterval": every, "miniters": 0}
    with tqdm(total=len(futures), desc=label, **looks) as bar:
        for future in futures:
            while not wait([future], timeout=2).done:
                bar.set_postfix_str(spending(), refresh=False)
                bar.update(0)
            bar.set_postfix_str(spending(), refresh=False)
            if not _was_halted(future):
                future.result()
                bar.update(1)
