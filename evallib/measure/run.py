"""A run: an iteration, the settings of this sitting, and the backends that serve it."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from evallib.backends import BACKENDS, Backend
from evallib.backends.sandbox import UNSAFE, sandbox
from evallib.errors import InputError, Stop
from evallib.measure.cluster import Cluster
from evallib.settings import Settings
from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.ledger import Halted, Ledger
from evallib.store.records import AskSpec, Probe, ProbeSpec, Reply, Trace, TrialSpec
from evallib.suite.text import digest, plural

WARMING_SECONDS = 30
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Run:
    settings: Settings
    iteration: Iteration
    _backends: dict[tuple[str, str], Backend] = field(default_factory=dict, repr=False)

    @property
    def measuring(self) -> bool:
        """Whether models may be called."""
        return self.settings.measure and not self.settings.dry_run

    @property
    def out(self) -> Path:
        """Where summaries and reports go."""
        return self.settings.out or self.iteration.folder

    @property
    def shell(self) -> str | None:
        """The kind of shell that commands get. No stored file can turn the sandbox off."""
        return UNSAFE if self.settings.unsafe_shell else sandbox()

    @cached_property
    def ledger(self) -> Ledger:
        since = self.iteration.manifest.caps_since
        return Ledger(self.iteration.folder, since, self.settings.max_calls, self.settings.max_cost)

    @cached_property
    def agent(self) -> Backend:
        return self._backend(self.iteration.manifest.backend, self.iteration.manifest.model)

    @cached_property
    def judge(self) -> Backend:
        manifest = self.iteration.manifest
        return self._backend(manifest.judge_backend, manifest.judge_model)

    def beside(self, iteration: Iteration) -> "Run":
        """A run in another folder that spends from this one's ledger, within the same caps."""
        side = Run(self.settings, iteration, self._backends)
        side.ledger = self.ledger
        return side

    def by(self, backend: str | None, model: str | None) -> "Run":
        """The same run with another model as its agent, to write with and not to measure."""
        other, name = self.beside(self.iteration), backend or self.iteration.manifest.backend or ""
        usual = (
            self.iteration.manifest.model
            if name == self.iteration.manifest.backend
            else BACKENDS[name].default_model
        )
        other.agent = self._backend(name, model or usual)
        return other

    def _backend(self, name: str | None, model: str | None) -> Backend:
        if name not in BACKENDS or not model:
            raise InputError(f"{self.iteration.folder} names no known backend. Give --backend.")
        if (name, model) not in self._backends:
            backend = BACKENDS[name](model, self.settings.base_url, self.ledger)
            backend.timeout = self.settings.timeout or backend.timeout
            if self.iteration.manifest.batch and self.measuring:
                backend.use_batches()
            self._backends.setdefault((name, model), backend)
        return self._backends[name, model]

    @cached_property
    def cluster(self) -> Cluster | None:
        return (
            Cluster(self.settings.scheduler) if self.settings.scheduler and self.measuring else None
        )

    def begin(self, part: str) -> None:
        """From now on, the iteration is incomplete until this part is measured."""
        if (
            self.measuring
            and part in self.iteration.available
            and part not in self.iteration.manifest.parts
        ):
            self.iteration.manifest.parts.append(part)
            self.iteration.save()

    def workers(self, backend: Backend, *, batched: bool = True) -> int:
        """A local model takes choices in order, so that each finds the last one's prefix."""
        if self.cluster and backend is self.agent:
            return self.settings.concurrency or self.cluster.threads
        return 1 if backend.small and not batched else self.settings.concurrency or backend.workers

    def each(
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        workers: int,
        *,
        warm: bool = False,
    ) -> list[Result | None]:
        """Work through the items with a progress bar. One that a cap stopped gives None.

        With `warm` the first goes alone, so that the rest find their shared prefix cached.
        """
        results = self._once(label, work, items, workers, warm) if items else []
        while items and sum(backend.settle() for backend in list(self._backends.values())):
            results = self._once(label, work, items, workers, warm)
        return results

    def _once(
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        workers: int,
        warm: bool,
    ) -> list[Result | None]:
        def guarded(item: Item) -> Result | None:
            try:
                return work(item)
            except Halted:
                return None
            except Stop:
                self.ledger.halt.set()
                raise

        self.ledger.halt.clear()
        if self.ledger.max_calls is not None:  # a cap should not catch many items half done
            workers = max(1, min(workers, (self.ledger.max_calls - self.ledger.calls) // 4))
        before = self.ledger.calls
        with ThreadPoolExecutor(workers) as pool:
            try:
                futures = [pool.submit(guarded, items[0])]
                wait(futures, timeout=WARMING_SECONDS * warm)
                futures += [pool.submit(guarded, item) for item in items[1:]]
                self._watch(label, futures, before)
            except BaseException:
                self.ledger.halt.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def _watch(self, label: str, futures: Sequence[Future[Any]], before: int) -> None:
        """Wait for all. The clock and the count of calls move even while one item takes long."""
        form = "{desc}: {n_fmt}/{total_fmt} {bar:20} {elapsed}{postfix}"
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        every = 1 if watched and os.environ.get("EVALLIB_HEADLESS") != "log" else 10
        shown = {"file": sys.stderr, "bar_format": form, "mininterval": every, "miniters": 0}
        with tqdm(total=len(futures), desc=label, disable=not self.measuring, **shown) as bar:
            for future in futures:
                while True:
                    done = wait([future], timeout=2).done
                    bar.set_postfix_str(plural(self.ledger.calls - before, "call"), refresh=False)
                    bar.update(len(done))
                    if done:
                        future.result()
                        break

    def probe(self, spec: ProbeSpec) -> Probe:
        self.ledger.at("probes")
        return self._remote(spec) if self.cluster else self.agent.probe(spec)

    def attempt(self, spec: TrialSpec) -> Trace:
        self.ledger.at("trials")
        return self._remote(spec) if self.cluster else self.agent.attempt(spec)

    def _remote(self, spec: ProbeSpec | TrialSpec) -> Any:
        return self.cluster and self.cluster.send(self.agent, spec, self.workers(self.agent))

    def consult(self, spec: AskSpec) -> Reply:
        """Ask the judge."""
        return self._ask("judging", self.judge, spec)

    def ask(self, spec: AskSpec) -> Reply:
        """Ask the agent's model to write something."""
        return self._ask("writing", self.agent, spec)

    def _ask(self, stage: str, backend: Backend, spec: AskSpec) -> Reply:
        """The saved reply, or a new one. A failed call, or an empty reply, is asked again."""
        self.ledger.at(stage)
        file = self.iteration.folder / "replies" / f"{digest(backend.model, spec.key)}.json"
        reply = restore(file, Reply) or Reply(error="not asked")
        if (reply.error or not reply.text) and self.measuring:
            try:
                reply = backend.ask(spec)
            except Halted:
                return Reply(error=self.ledger.capped or "interrupted")
            save(file, reply)
        return reply
