"""What the work will take, shown and agreed before it starts."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evallib.backends import Backend
from evallib.backends.batches import DISCOUNT
from evallib.backends.prices import CACHE_READ, CACHE_WRITE, prices
from evallib.errors import InputError
from evallib.measure.probes import ablation_specs, missing, query_specs
from evallib.measure.run import Run
from evallib.measure.trials import pending, trial_spec
from evallib.settings import Settings
from evallib.store.iteration import Iteration
from evallib.store.records import ProbeSpec
from evallib.suite.listing import as_text
from evallib.suite.text import plural

ASK_ABOVE = 2.0  # US dollars
ALWAYS_CACHED = 4_096  # tokens of prefix, on every model
SHELL_OFF = "off, as there is no sandbox. Install bubblewrap, or pass --unsafe-shell"
LOSES_DESCRIPTION = ("front-matter", "invalid-yaml", "no-description")


@dataclass
class Work:
    """An estimate for one kind of call."""

    what: str
    backend: Backend
    requests: float
    read: float  # tokens, in all
    written: float
    batched: bool = False
    remote: bool = False

    @property
    def cost(self) -> float | None:
        share = DISCOUNT if self.batched and self.backend.name == "anthropic" else 1
        return (
            share * self.backend.price.of(self.read, self.written) if self.backend.price else None
        )


def tokens(text: str) -> float:
    return len(text.encode()) / 3.5


def probing(run: Run, specs: Sequence[ProbeSpec], what: str = "") -> list[Work]:
    if not specs:
        return []
    count, listing = len(specs), tokens(as_text(specs[0].listing))
    asked = sum(tokens(spec.query) for spec in specs)
    what = what or plural(count, "probe")
    listings = len({tuple(spec.listing.values()) for spec in specs})
    if run.agent.small:
        return [Work(what, run.agent, count, listings * listing + asked + 40 * count, 0)]
    turns, prefix = 1.5 * count, listing + run.agent.overhead
    cached = (
        run.agent.name == "anthropic"
        and prefix >= ALWAYS_CACHED
        and not run.iteration.manifest.batch
    )
    readings = CACHE_WRITE * listings + CACHE_READ * turns if cached else turns
    return [Work(what, run.agent, turns, readings * prefix + asked, 200 * turns)]


def _triggers(run: Run) -> list[Work]:
    ablations = [spec for specs in ablation_specs(run.iteration).values() for spec in specs]
    return probing(run, missing(run.iteration, query_specs(run.iteration) + ablations))


def _as_if_begun(iteration: Iteration) -> Iteration:
    return replace(iteration, manifest=iteration.manifest.model_copy(update={"parts": list(PARTS)}))


def _trials(run: Run) -> list[Work]:
    iteration = _as_if_begun(run.iteration)
    specs = [trial_spec(run, trial) for trial in pending(iteration.trials())]
    if not specs:
        return []
    files = [
        f for s in specs for f in (*s.inputs.values(), *([s.skill / "SKILL.md"] if s.skill else []))
    ]
    read = sum(min(f.stat().st_size, 60_000) / 3.5 for f in files) + sum(
        tokens(s.prompt) for s in specs
    )
    what, count = plural(len(specs), "trial"), len(specs)
    if run.agent.small:
        return [Work(what, run.agent, 3 * count, read + 250 * count, 150 * count)]
    return [
        Work(
            what,
            run.agent,
            4 * count,
            4 * (read + (run.agent.overhead + 1_000) * count),
            1500 * count,
        )
    ]


def _judging(run: Run, *, again: bool = False) -> list[Work]:
    iteration = _as_if_begun(run.iteration)
    shared = iteration.suite.rubric.quality_checks
    sets = []
    for trial in iteration.trials():
        if again or not trial.grading or trial.grading.error:
            checks = trial.case.assertions + shared
            judged = sum(check.type == "judge" for check in checks)
            sets.append(judged + bool(trial.case.expected_output and not trial.case.assertions))
            sets.append(
                5 if trial.arm in ("with_skill", "skill_listed") and not trial.foreign else 0
            )
    votes = 1 if run.judge.small else iteration.manifest.votes
    pairs = len(iteration.suite.cases) * iteration.manifest.trials * iteration.manifest.compare
    sets = sets * votes + [1] * 2 * pairs * bool(sets)
    asked, count = sum(sets), sum(map(bool, sets))
    if not asked:
        return []
    what = plural(asked, "judged verdict")
    if run.judge.small:
        return [Work(what, run.judge, 1.3 * asked, 300 * count + 60 * asked, 0)]
    return [Work(what, run.judge, count, 4_000 * count, 300 * count + 120 * asked)]


def _behaviour(run: Run) -> list[Work]:
    manifest = run.iteration.manifest
    cases = [case for case, ruling in _as_if_begun(run.iteration).rulings() if ruling.error]
    if not cases:
        return []
    checks, what = sum(len(case.checks) for case in cases), plural(len(cases), "behaviour case")
    sizes = [tokens(case.model_dump_json()) + 500 for case in cases]
    again = sum(size * len(case.checks) for size, case in zip(sizes, cases, strict=True))
    asks, read = len(cases) + checks * manifest.mutate, sum(sizes) + again * manifest.mutate
    if run.judge.small:
        asks, read = (n * checks * (1 + manifest.mutate) for n in (2, 400))
    work = [Work(what, run.judge, asks, read, 0 if run.judge.small else 200 * checks + 300 * asks)]
    turns = 4 * sum(role == "user" for case in cases for role, _ in case.turns) * manifest.live
    reading, writing = (300, 100) if run.agent.small else (run.agent.overhead + 4_000, 500)
    played = Work("their conversations played", run.agent, turns, turns * reading, turns * writing)
    return work + [played] * bool(turns)


def _routed(
    run: Run, work: list[Work], *, batched: bool = False, remote: bool = False
) -> list[Work]:
    """Mark what will go through the Batches API or to a cluster."""
    batched, remote = (
        batched and run.iteration.manifest.batch,
        remote and bool(run.settings.scheduler),
    )
    return [replace(one, batched=batched, remote=remote) for one in work]


PARTS: dict[str, Callable[[Run], list[Work]]] = {
    "triggers": lambda run: _routed(run, _triggers(run), batched=True, remote=True),
    "tasks": lambda run: (
        _routed(run, _trials(run), remote=True) + _routed(run, _judging(run), batched=True)
    ),
    "behaviour": _behaviour,
    "grading": lambda run: _routed(run, _judging(run, again=True), batched=True),
}


def require(iteration: Iteration, parts: list[str]) -> None:
    """Refuse, before anything is spent, the faults that would make these parts meaningless."""
    fatal = {"triggers": (*LOSES_DESCRIPTION, "conflicting-labels"), "tasks": ("missing-input",)}
    rules = {rule for part in parts for rule in fatal.get(part, ())}
    for problem in iteration.manifest.lint if iteration.manifest.job != "catalogue" else ():
        if problem.rule in rules:
            source = iteration.source("evals" if problem.rule == "missing-input" else "skill")
            raise InputError(f"{source}: {problem.message}")


def announce(run: Run, *parts: str | Work) -> dict[str, Any]:
    """Show the model, calls, cost and time; raise InputError if the work may not start."""
    if not run.settings.measure:
        return {}
    require(run.iteration, [part for part in parts if isinstance(part, str)])
    work = [w for part in parts for w in (PARTS[part](run) if isinstance(part, str) else [part])]
    costs = [one.cost for one in work]
    plan: dict[str, Any] = {
        "backend": run.iteration.manifest.backend,
        "model": run.iteration.manifest.model,
        "work": [one.what for one in work],
        "requests": math.ceil(sum(one.requests for one in work)),
        "cost_usd": None if None in costs else round(sum(cost or 0 for cost in costs), 4),
        "seconds": round(
            sum(
                w.backend.seconds(w.requests, w.read, w.written, run.workers(w.backend))
                for w in work
            )
        ),
    }
    plan["seconds"] += sum({w.backend: w.backend.start_seconds() for w in work}.values())
    if any(one.batched for one in work):
        plan["batch"] = True
    if "tasks" in parts:
        plan["shell"] = run.shell
    if not work or os.environ.get("EVALLIB_HEADLESS"):  # the command has shown and agreed it
        return plan
    backends = list(dict.fromkeys(one.backend for one in work))
    here = {one.backend for one in work if not (one.remote or run.settings.dry_run)}
    downloads = [backend.check() for backend in here]
    _show(plan, backends, [download for download in downloads if download])
    caps = ((run.settings.max_cost, plan["cost_usd"]), (run.settings.max_calls, plan["requests"]))
    if any(cap is not None and (needed or 0) > cap for cap, needed in caps):
        print("Warning   That is over the cap, so the run may end incomplete.", file=sys.stderr)
    if run.measuring:
        _agree(run, work)
        for backend in here:
            backend.prepare()
    return plan


def _show(plan: dict[str, Any], backends: list[Backend], downloads: list[str]) -> None:
    cost, seconds = plan["cost_usd"], plan["seconds"]
    price = "free" if all(backend.small for backend in backends) else f"about ${cost or 0:.2f}"
    lines = [f"Model     {b.model} ({b.name}{', a proxy for Claude' * b.small})" for b in backends]
    lines += [
        f"Work      {', '.join(plan['work'])}: about {plural(plan['requests'], 'call')}",
        f"Cost      {'unknown: the model has no listed price' if cost is None else price}",
        *dict.fromkeys(f"Paid by   {backend.payer}" for backend in backends if backend.payer),
        *[f"Shell     {plan['shell'] or SHELL_OFF}" for _ in plan.keys() & {"shell"}],
        f"Time      about {f'{seconds / 60:.0f} min' if seconds > 90 else f'{seconds} s'}",
        *["Batches   most end within an hour, and all within 24"] * ("batch" in plan),
        *(f"Download  {download}" for download in downloads),
    ]
    print("\n".join(lines), file=sys.stderr, flush=True)


def _agree(run: Run, work: list[Work]) -> None:
    settings = run.settings
    unpriced = [one for one in work if one.cost is None]
    if unpriced and settings.max_cost is not None:
        cure = "Use --max-calls, or give its price in a file named by EVALLIB_PRICES."
        raise InputError(f"{unpriced[0].backend.model} has no listed price to cap. {cure}")
    dearest = max(prices().values(), key=lambda price: price.output)
    cost = sum(one.cost or 0 for one in work)
    cost += sum(dearest.of(one.read, one.written) for one in unpriced if not one.backend.base_url)
    confirm(settings, cost)


def confirm(settings: Settings, cost: float) -> None:
    """Raise InputError unless the cost is small, capped or agreed to."""
    if cost <= ASK_ABOVE or settings.yes or (settings.max_cost, settings.max_calls) != (None, None):
        return
    if sys.stdin and sys.stdin.isatty():
        print(f"This may cost ${cost:.2f}. Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    cure = "Pass --yes, --max-cost or --max-calls (in a notebook: yes, max_cost or max_calls)."
    raise InputError(f"This may cost ${cost:.2f}, which is over ${ASK_ABOVE:.0f}. {cure}")
