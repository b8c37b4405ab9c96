"""The seam: ask, probe and attempt."""

from abc import ABC, abstractmethod
from typing import ClassVar

from evallib.backends.prices import Price
from evallib.backends.stage import Stage, stage
from evallib.store.ledger import Ledger
from evallib.store.records import AskSpec, CallFailed, Probe, ProbeSpec, Reply, Trace, TrialSpec
from evallib.suite.listing import LARGE_BUDGET

PROBE_TURNS = 3


class Backend(ABC):
    name: ClassVar[str]
    default_model: ClassVar[str]
    small: ClassVar[bool] = False  # deterministic, and best asked one short question at a time
    workers: ClassVar[int] = 8
    trial_turns: ClassVar[int] = 30
    overhead: ClassVar[int] = 1_000  # tokens of tools and rules that go with each turn
    price: Price | None = None
    timeout: float = 600  # seconds, for one request
    payer: str = ""  # where there is a choice

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        self.model, self.base_url, self.ledger = model, base_url, ledger

    @classmethod
    def listing_budget(cls, model: str) -> int:
        return LARGE_BUDGET

    @abstractmethod
    def check(self) -> str | None:
        """Raise InputError for what would stop any call; return what must be downloaded first."""

    def prepare(self) -> None:  # noqa: B027
        """Download what `check` announced."""

    def start_seconds(self) -> int:
        """A rough time until it can answer."""
        return 0

    def use_batches(self) -> None:  # noqa: B027
        """From now on, put off probes and asks until `settle`, if this backend can."""

    def settle(self) -> bool:
        """Make the calls that were put off. Says whether the work should be gone through again."""
        return False

    @abstractmethod
    def seconds(self, requests: float, read: float, written: float, workers: int) -> float:
        """A rough time for so many requests and tokens."""

    @abstractmethod
    def ask(self, spec: AskSpec) -> Reply: ...

    @abstractmethod
    def probe(self, spec: ProbeSpec) -> Probe: ...

    def attempt(self, spec: TrialSpec) -> Trace:
        """Every arm gets the same folder, request and rules. Only the skill differs."""
        inputs = "".join(f"\n- {name}" for name in spec.inputs)
        prompt = f"{spec.prompt}\n\nInput files, to read first:{inputs}" if inputs else spec.prompt
        trace = Trace(prompt=prompt, skill_available=bool(spec.skill), shell=spec.shell)
        with stage(spec.shell, network=spec.conditions.network, hidden=spec.hidden) as folder:
            try:
                folder.arrange(spec)
                try:
                    self.work(spec, folder, trace)
                finally:
                    trace.files = folder.collect()
            except CallFailed as fault:
                trace.error = str(fault)
        trace.skill_used = bool(spec.skill and spec.skill.name in trace.loaded)
        return trace

    @abstractmethod
    def work(self, spec: TrialSpec, folder: Stage, trace: Trace) -> None:
        """Have the agent do the task, filling in the trace. Raises CallFailed."""
