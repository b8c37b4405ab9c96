"""What an iteration has spent, a line a request or session, and the caps on spending more."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from evallib.store.files import FORMAT, unwritable
from evallib.store.records import Usage


class Billed(Protocol):
    usage: Usage


Result = TypeVar("Result", bound=Billed)


class Halted(Exception):
    """A cap was reached or the user interrupted, so this call was not made or not finished."""


class Entry(Usage):
    model: str = ""
    stage: str = ""
    answered: bool = True


def entries(folder: Path) -> list[Entry]:
    found = []
    with suppress(FileNotFoundError):
        for line in (folder / "spent.jsonl").read_bytes().splitlines():
            with suppress(ValueError):  # a kill can leave half a line
                found.append(Entry.model_validate_json(line))
    return found


class Ledger:
    """The caps apply to the entries from `since` on (or from now), and to requests under way."""

    def __init__(
        self, folder: Path, since: int | None, max_calls: int | None, max_cost: float | None
    ) -> None:
        self.file = folder / "spent.jsonl"
        self.max_calls = max_calls
        self.max_cost = max_cost
        spent = [] if since is None else entries(folder)[since:]
        self.calls = sum(usage.requests for usage in spent)
        self.cost = sum(usage.cost_usd or 0 for usage in spent)
        self.dearest: dict[str, float] = {}  # request, by stage
        self.reserved: list[float] = []
        self.halt = threading.Event()
        self.capped: str | None = None
        self.closed = False
        self._changed, self._thread = threading.Condition(), threading.local()

    @property
    def stage(self) -> str:
        return getattr(self._thread, "stage", "")

    def at(self, stage: str) -> None:
        """Name what this thread spends on from now."""
        self._thread.stage = stage

    def spend(self, model: str, estimate: float, request: Callable[[], Result]) -> Result:
        """Make a request if the caps allow it, and record it whether or not it succeeds."""
        reserved = self._admit(estimate)
        entry = Entry(model=model, stage=self.stage, requests=1, answered=False)
        try:
            result = request()
            entry = Entry(model=model, stage=self.stage, **result.usage.model_dump())
            return result
        finally:
            with self._changed:
                self.reserved.remove(reserved)
                self._changed.notify_all()
                self.enter(entry)

    def enter(self, entry: Entry) -> None:
        with self._changed:
            self.cost += (cost := entry.cost_usd or 0)
            if entry.input_tokens:
                self.dearest[entry.stage] = max(self.dearest.get(entry.stage, 0), cost)
            try:
                with self.file.open("a", encoding="utf-8") as file:
                    line = json.dumps({"format": FORMAT, **entry.model_dump()})
                    file.write(f"\n{line}" if file.tell() else line)
            except OSError as fault:
                raise unwritable(self.file, fault) from None

    def further(self, cost: float = 0) -> bool:
        """Count a request that `spend` does not see, if the caps leave room for it and `cost`."""
        with self._changed:
            if self.closed or self._full() or (cost and self._too_dear(cost)):
                return False
            self.calls += 1
            return not self.halt.is_set()

    def refund(self, calls: int) -> None:
        """Take back those that were counted but not made."""
        with self._changed:
            self.calls -= calls

    def close(self, reason: str) -> None:
        """Admit nothing more: the provider has a limit of its own."""
        self.closed, self.capped = True, reason

    def _full(self) -> bool:
        if full := self.max_calls is not None and self.calls >= self.max_calls:
            self.capped = f"the cap of {self.max_calls} calls was reached"
        return full

    def _too_dear(self, cost: float) -> bool:
        over = self.max_cost is not None and self.cost + sum(self.reserved) + cost > self.max_cost
        if over and not self.reserved:
            self.capped = f"the cap of ${self.max_cost:g} was reached"
        return over

    def _admit(self, estimate: float) -> float:
        with self._changed:
            while not (self.halt.is_set() or self.closed or self._full()):
                price = max(self.dearest.get(self.stage, 0), estimate)
                # Under a cost cap a stage's first request goes alone, to learn what one costs.
                known = self.max_cost is None or self.stage in self.dearest
                if not self._too_dear(price) and (known or not self.reserved):
                    self.calls += 1
                    self.reserved.append(price)
                    return price
                if not self.reserved:
                    break
                self._changed.wait()
        raise Halted
