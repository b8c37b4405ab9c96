"""What the work will take, shown and agreed before it starts."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evallib.backends import backends_at_hand
from evallib.backends.base import Backend
from evallib.backends.prices import BYTES_A_TOKEN, DEAREST, tokens
from evallib.errors import InputError, say
from evallib.forecast import FOUR_LOOKS, LOOKS, ONE_LOOK, smallest_gain
from evallib.measure import supplies
from evallib.measure.consent import confirm
from evallib.measure.probes import missing
from evallib.measure.run import Run, can_travel
from evallib.measure.trials import pending, trial_spec
from evallib.sandbox import packages
from evallib.store.iteration import Iteration
from evallib.store.records import ProbeSpec, Usage
from evallib.store.trials import Trial
from evallib.suite.inputs import script_checks
from evallib.suite.listing import as_lines
from evallib.suite.rubric import EXECUTION
from evallib.suite.text import plural

USUAL_ANSWERS = 3  # in a trial with a `user`, the last of which says that it is done
LONGEST_READ = 60_000  # bytes of one input file
SHELL_OFF = "off, as there is no sandbox. Install bubblewrap, or pass --unsafe-shell"
FATAL = {  # the lint rules that make a part meaningless
    "triggers": ("front-matter", "invalid-yaml", "no-description", "conflicting-labels"),
    "tasks": ("missing-input",),
}


@dataclass
class Work:
    what: str
    backend: Backend
    requests: float = 0
    read: float = 0  # tokens, in all
    written: float = 0
    batched: bool = False
    remote: bool = False
    network: bool = False  # its trials reach the network
    known_cost: float | None = None  # going by work like it that is done

    @property
    def cost(self) -> float | None:
        if not self.backend.price:
            return None
        if self.known_cost is not None:
            return self.known_cost
        cost = self.backend.price.of(self.read, self.written)
        return cost * self.backend.batch_discount if self.batched else cost


def estimate(
    what: str, backend: Backend, counts: Mapping[str, int], text: float = 0, shared: float = 0
) -> list[Work]:
    """The one estimate, from the backend's usual effort for each kind of item.

    `text` is the tokens of the first kind's items in all, and `shared` those of a prefix that
    each request repeats.
    """
    if not any(counts.values()):
        return []
    work = Work(what, backend, read=text * backend.efforts[next(iter(counts))].passes)
    for kind, count in counts.items():
        effort = backend.efforts[kind]
        work.requests += count * effort.requests
        work.read += count * effort.read
        work.written += count * effort.written
        shared += backend.overhead if effort.with_tools else 0
    work.read += shared * backend.readings(shared, work.requests)
    return [work]


def _routed(run: Run, work: list[Work], *, batch: bool, cluster: bool) -> list[Work]:
    """Mark what will go through the Batches API or to a cluster, of what can."""
    batched = batch and run.iteration.manifest.batch
    remote = cluster and bool(run.settings.scheduler)
    return [replace(w, batched=batched and w.backend.traits.batches, remote=remote) for w in work]


def probing(run: Run, specs: Sequence[ProbeSpec], lead: str = "") -> list[Work]:
    """Of those that are still missing."""
    if not (todo := missing(run.iteration, specs)):
        return []
    asked = sum(tokens(spec.query) for spec in todo)
    listing = tokens(as_lines(todo[0].listing))
    other_listings = len({tuple(spec.listing.values()) for spec in todo}) - 1
    what, counts = lead + plural(len(todo), "probe"), {"probe": len(todo)}
    work = estimate(what, run.agent, counts, asked + other_listings * listing, listing)
    return _routed(run, work, batch=True, cluster=True)


def _attempting(run: Run, iteration: Iteration) -> list[Work]:
    trials = iteration.trials()
    if not (specs := [trial_spec(run, trial) for trial in pending(trials)]):
        return []
    files = [file for spec in specs for file in spec.inputs.values()]
    files += [spec.skill / "SKILL.md" for spec in specs if spec.skill]
    text = sum(min(file.stat().st_size, LONGEST_READ) for file in files) / BYTES_A_TOKEN
    text += sum(tokens(spec.prompt) for spec in specs)
    work = estimate(plural(len(specs), "trial"), run.agent, {"trial": len(specs)}, text)
    work[0].network = supplies.require_network(run.settings, (spec.conditions for spec in specs))
    done = [t.trace.usage for t in trials if t.trace and t.trace.usage.requests and not t.problem]
    if done:
        spent, scale = Usage.total(done), len(specs) / len(done)
        work[0].requests, work[0].written = scale * spent.requests, scale * spent.output_tokens
        work[0].known_cost = spent.cost_usd and scale * spent.cost_usd
    if users := sum(bool(spec.ask_user) for spec in specs):
        answers = USUAL_ANSWERS * users
        work += estimate(f"about {answers} answers of the user", run.judge, {"draft": answers})
    return _routed(run, work, batch=False, cluster=all(map(can_travel, specs)))


def may_be_waiting(iteration: Iteration, trial: Trial) -> bool:
    """Whether it may end, or may have ended, on a question that nobody was there to answer."""
    if trial.foreign or trial.case.conditions.user or iteration.manifest.transcribed:
        return False
    if not trial.trace or trial.problem:
        return True
    return bool(trial.trace.reply.strip()) and not trial.trace.stopped


def _judging(run: Run, iteration: Iteration, *, again: bool = False) -> list[Work]:
    manifest, sizes = iteration.manifest, []  # the number of statements in each judgement
    looks = 0  # calls that confirm a failure, or ask whether the trial was left waiting
    rubric = iteration.suite.rubric
    confirms_conduct = any(not step.tool for step in rubric.forbidden) or any(
        check.must_pass and check.type == "judge" for check in rubric.compliance_checks
    )
    for trial in iteration.trials():
        is_new = again or not trial.grading or trial.grading.error
        if is_new:
            checks = iteration.checks_for(trial).values()
            sentences = [check for check in checks if check.type == "judge"]
            own = list(Counter(check.arm for check in sentences).values())
            if trial.arm != "without_skill" and not trial.foreign:
                own.append(len(EXECUTION))
                looks += confirms_conduct and not manifest.judge_traits.deterministic
            sizes += own * run.votes
            is_asked_apart = manifest.judge_traits.lenient or not any(own)
            if checks and is_asked_apart and may_be_waiting(iteration, trial):
                looks += 1
            if any(check.must_pass for check in sentences):
                looks += not manifest.judge_traits.deterministic
        is_compared = trial.grading and trial.grading.preference
        if manifest.compare and trial.arm == manifest.arms[0] and (is_new or not is_compared):
            sizes += [1, 1]  # in both orders
    counts = {"judgement": len(sizes) - sizes.count(0), "verdict": sum(sizes)}
    work = estimate(plural(sum(sizes), "judged verdict"), run.judge, counts)
    what = f"at most {plural(looks, 'second look')} at a failure"
    work += estimate(what, run.judge, {"second look": looks})
    return _routed(run, work, batch=True, cluster=False)


def _behaviour(run: Run) -> list[Work]:
    iteration, manifest = run.as_begun("behaviour"), run.iteration.manifest
    if not (cases := [case for case, ruling in iteration.rulings() if ruling.error]):
        return []
    counts, text = Counter[str](), 0.0
    for case in cases:
        mutations = len(case.checks) if manifest.mutate else 0
        counts.update(judgement=1 + mutations, check=len(case.checks) + mutations)
        text += (1 + mutations) * tokens(case.model_dump_json())
    work = estimate(plural(len(cases), "behaviour case"), run.judge, counts, text)
    if manifest.live:
        turns = sum(role == "user" for case in cases for role, _ in case.turns)
        work += estimate("their conversations played", run.agent, {"trial": turns})
    return work


def _tasks(run: Run) -> list[Work]:
    iteration = run.as_begun("tasks")
    return _attempting(run, iteration) + _judging(run, iteration)


def trying(run: Run, count: int) -> list[Work]:
    """At most so many trials with the skill and their grading, going by the suite's cases."""
    iteration = run.iteration
    one_each = iteration.manifest.model_copy(update={"arms": ["with_skill"], "trials": 1})
    if not iteration.suite.cases:
        return estimate(f"at most {plural(count, 'trial')}", run.agent, {"trial": count})
    scale, work = count / len(iteration.suite.cases), _tasks(run.beside(iteration.under(one_each)))
    for one in work:
        one.what = f"at most {plural(count, 'trial')}" if one is work[0] else "their grading"
        one.requests, one.read, one.written = (
            scale * n for n in (one.requests, one.read, one.written)
        )
    return work


PARTS: dict[str, Callable[[Run], list[Work]]] = {
    "triggers": lambda run: probing(run, run.iteration.trigger_specs()),
    "tasks": _tasks,
    "behaviour": _behaviour,
    "grading": lambda run: _judging(run, run.iteration, again=True),
}


def require(iteration: Iteration, parts: Sequence[str]) -> None:
    """Refuse, before anything is spent, the faults that would make these parts meaningless."""
    rules = {rule for part in parts for rule in FATAL.get(part, ())}
    for problem in iteration.manifest.lint if iteration.manifest.job != "catalogue" else ():
        if problem.rule in rules:
            source = iteration.source("evals" if problem.rule == "missing-input" else "skill")
            raise InputError(f"{source}: {problem.message}")


def announce(run: Run, *parts: str | Work) -> dict[str, Any]:
    """Show the model, calls, cost and time; raise InputError if the work may not start."""
    if not run.settings.measure:
        return {}
    require(run.iteration, [part for part in parts if isinstance(part, str)])
    work = []
    for part in parts:
        work += PARTS[part](run) if isinstance(part, str) else [part]
    plan = _plan(run, work)
    if "tasks" in parts:
        plan["shell"] = run.shell
    if run.agreed or not work:
        return plan
    is_trying = "tasks" in parts and bool(pending(run.as_begun("tasks").trials()))
    if is_trying:
        supplies.require(run.supplies, run.settings, run.shell)
    elif "grading" in parts and script_checks(run.iteration.suite, run.iteration.suite.cases):
        supplies.require(run.for_checks, run.settings, run.shell)
    here = {one.backend for one in work if not (one.remote or run.settings.dry_run)}
    _show(run, plan, work, downloads=[one for backend in here if (one := backend.check())])
    if is_trying:
        _say(_reach(run, plan))
        _say(notes := _notes(run))
        plan["lacking"] = [text for heading, text in notes if heading == "Lacking"]
    if run.measuring:
        _agree(run, work)
        if is_trying and run.supplies.packages and not packages.is_built(run.supplies.packages):
            run.provide()
            _say(one for one in _notes(run) if one[0] == "Lacking")
        for backend in here:
            backend.prepare()
    return plan


def _reach(run: Run, plan: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The size of gain that the trials could show, which also goes into the plan."""
    manifest, cases = run.iteration.manifest, len(run.iteration.suite.cases)
    if len(manifest.arms) < 2:
        return
    repeats = 1 if manifest.deterministic else manifest.trials
    goes_on = run.settings.until_sure and not manifest.deterministic and repeats < LOOKS[-1]
    if goes_on:
        repeats = LOOKS[-1]
        rounds = _tasks(
            run.beside(run.iteration.under(manifest.model_copy(update={"trials": repeats})))
        )
        most = _plan(run, rounds)
        yield (
            "At most",
            f"{', '.join(most['work'])}, if it stays unsure: {_price(most['cost_usd'], rounds)}",
        )
    gain = smallest_gain(cases, repeats, FOUR_LOOKS if manifest.looked else ONE_LOOK)
    plan["smallest_gain"] = gain and round(gain, 2)
    size = f"a gain of about {100 * gain:.0f} points or more" if gain else "hardly any gain"
    cure = (
        "--until-sure" if not (goes_on or manifest.deterministic) else "cases with `evallib grow`"
    )
    each = f"up to {repeats} trials" if goes_on else plural(repeats, "trial")
    basis = f"{plural(cases, 'case')} and {each} of each in each arm"
    yield "Can show", f"{size}, from {basis}. To show less, add {cure}."


def _notes(run: Run) -> list[tuple[str, str]]:
    return list(supplies.notes(run.supplies, run.as_begun("tasks"), run.shell))


def _say(notes: Iterable[tuple[str, str]]) -> None:
    for heading, text in notes:
        say(heading, text)


def _plan(run: Run, work: list[Work]) -> dict[str, Any]:
    costs = [one.cost for one in work]
    seconds: float = sum(backend.start_seconds() for backend in {one.backend for one in work})
    for one in work:
        workers = run.workers(one.backend)
        seconds += one.backend.seconds(one.requests, one.read, one.written, workers)
    plan = {
        "backend": run.iteration.manifest.backend,
        "model": run.iteration.manifest.model,
        "work": [one.what for one in work],
        "requests": math.ceil(sum(one.requests for one in work)),
        "cost_usd": None if None in costs else round(sum(cost or 0 for cost in costs), 4),
        "seconds": round(seconds),
    }
    if any(one.network for one in work):
        plan["network"] = True
    return plan | {"batch": True} if any(one.batched for one in work) else plan


def in_all(plans: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The calls and cost of several plans. One unknown cost makes the total unknown."""
    costs = [plan["cost_usd"] for plan in plans]
    requests = sum(plan["requests"] for plan in plans)
    return {"requests": requests, "cost_usd": None if None in costs else sum(costs)}


def _show(run: Run, plan: dict[str, Any], work: list[Work], downloads: list[str]) -> None:
    used = {seat: one for seat, one in run.backends.items() if one in [w.backend for w in work]}
    lines = []
    for seat, backend in used.items():
        role = ", a proxy for Claude" if backend.traits.proxy else ""
        lines.append(f"Model     {seat.model} ({seat.backend}{role})")
    if any(backend.traits.proxy for backend in used.values()) and (better := backends_at_hand()):
        lines.append(f"At hand   {' or '.join(better)} would give a truer answer")
    items = [what if n == 1 else f"{n} × {what}" for what, n in Counter(plan["work"]).items()]
    lines.append(f"Work      {', '.join(items)}: about {plural(plan['requests'], 'call')}")
    lines.append(f"Cost      {_price(plan['cost_usd'], work)}")
    lines += [f"Paid by   {backend.payer}" for backend in used.values() if backend.payer]
    if "shell" in plan:
        lines.append(f"Shell     {plan['shell'] or SHELL_OFF}")
    if "network" in plan:
        lines.append(
            "Network   open to the cases that ask for it, with this machine's own services"
        )
    time = f"{plan['seconds'] / 60:.0f} min" if plan["seconds"] > 90 else f"{plan['seconds']} s"
    lines.append(f"Time      about {time}")
    if "batch" in plan:
        lines.append("Batches   most end within an hour, and all within 24")
    lines += [f"Download  {download}" for download in downloads]
    caps = ((run.settings.max_cost, plan["cost_usd"]), (run.settings.max_calls, plan["requests"]))
    if any(cap is not None and (needed or 0) > cap for cap, needed in caps):
        lines.append("Warning   That is over the cap, so the run may end incomplete.")
    print("\n".join(dict.fromkeys(lines)), file=sys.stderr, flush=True)


def _price(cost: float | None, work: list[Work]) -> str:
    if cost is None:
        return "unknown: the model has no listed price"
    return f"about ${cost:.2f}" if any(one.cost or one.backend.payer for one in work) else "free"


def _agree(run: Run, work: list[Work]) -> None:
    unpriced = [one for one in work if one.cost is None]
    if unpriced and run.settings.max_cost is not None:
        cure = "Use --max-calls, or give its price in a file named by EVALLIB_PRICES."
        raise InputError(f"{unpriced[0].backend.model} has no listed price to cap. {cure}")
    cost = sum(one.cost or 0 for one in work)
    cost += sum(DEAREST.of(one.read, one.written) for one in unpriced if not one.backend.base_url)
    if confirm(run.settings, cost):
        run.settings, run.ledger.may_pass = run.settings.but(yes=True), None
