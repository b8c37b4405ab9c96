"""What an iteration has spent, a line a request or session, and the caps on spending more."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from evallib.store.files import FORMAT
from evallib.store.records import Usage


class Billed(Protocol):
    usage: Usage


Result = TypeVar("Result", bound=Billed)


class Halted(Exception):
    """A cap was reached or the user interrupted, so this call was not made or not finished."""


def entries(folder: Path) -> list[Usage]:
    found = []
    with suppress(FileNotFoundError):
        for line in (folder / "spent.jsonl").read_bytes().splitlines():
            with suppress(ValueError):  # a kill can leave half a line
                found.append(Usage.model_validate_json(line))
    return found


class Ledger:
    """The caps apply to the entries from `since` on, and to the requests under way."""

    def __init__(
        self, folder: Path, since: int, max_calls: int | None, max_cost: float | None
    ) -> None:
        self.file = folder / "spent.jsonl"
        self.max_calls, self.max_cost = max_calls, max_cost
        spent = entries(folder)[since:]
        self.calls = sum(usage.requests for usage in spent)
        self.cost = sum(usage.cost_usd or 0 for usage in spent)
        self.dearest = max((usage.cost_usd or 0 for usage in spent), default=0)
        self.reserved: list[float] = []
        self.halt = threading.Event()
        self.capped: str | None = None
        self.closed = False
        self._changed = threading.Condition()

    def spend(self, model: str, estimate: float, request: Callable[[], Result]) -> Result:
        """Make a request if the caps allow it, and record it whether or not it succeeds."""
        reserved = self._admit(estimate)
        usage = Usage(requests=1)
        try:
            result = request()
            usage = result.usage
            return result
        finally:
            with self._changed:
                self.reserved.remove(reserved)
                self.cost += usage.cost_usd or 0
                self.dearest = max(self.dearest, usage.cost_usd or 0)
                self._changed.notify_all()
                line = json.dumps({"format": FORMAT, "model": model, **usage.model_dump()})
                with self.file.open("a", encoding="utf-8") as file:
                    file.write(f"{line}\n")

    def further(self) -> bool:
        """Count one more request of a session under way, if the caps allow it."""
        with self._changed:
            if self.max_calls is not None and self.calls >= self.max_calls:
                self.capped = f"the cap of {self.max_calls} calls was reached"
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

    def _admit(self, estimate: float) -> float:
        with self._changed:
            while not (self.halt.is_set() or self.closed):
                if self.max_calls is not None and self.calls >= self.max_calls:
                    self.capped = f"the cap of {self.max_calls} calls was reached"
                    break
                price = self.dearest or estimate
                fits = (
                    self.max_cost is None or self.cost + sum(self.reserved) + price <= self.max_cost
                )
                # Under a cost cap the first request goes alone, to learn what one really costs.
                if fits and (self.max_cost is None or self.dearest or not self.reserved):
                    self.calls += 1
                    self.reserved.append(price)
                    return price
                if not self.reserved:
                    self.capped = f"the cap of ${self.max_cost:g} was reached"
                    break
                self._changed.wait()
        raise Halted
