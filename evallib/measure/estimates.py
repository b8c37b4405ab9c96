"""Estimates the calls, cost and time of the work that is left, for `plan.py` to show.

Each kind of work has a usual `Effort` on each backend. Trials, which vary most, also get a range
(`ranges.py`), and go by the workspace's earlier ones where there are any (`earlier.py`).
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evallib.backends.base import Backend
from evallib.backends.models import Price
from evallib.measure import ranges
from evallib.measure.agent import can_start, may_be_waiting, missing_probes, pending, trial_spec
from evallib.measure.earlier import EarlierTrials
from evallib.measure.ranges import EXACT, Margins
from evallib.measure.run import Run, can_travel
from evallib.store.iteration import Iteration
from evallib.store.records import ProbeSpec, TrialSpec
from evallib.store.trials import Trial
from evallib.suite.conversation import in_words
from evallib.suite.listing import as_lines
from evallib.suite.rubric import EXECUTION
from evallib.suite.text import BYTES_A_TOKEN, plural, tokens

USUAL_ANSWERS = 3  # replies expected of a simulated user, the last of which says that it is done


@dataclass
class Work:
    """The estimate for one kind of work on one backend, such as "24 probes"."""

    what: str
    backend: Backend
    requests: float = 0
    read: float = 0  # the total of input tokens, less those that are reread
    reread: float = 0  # the tokens of conversations' earlier turns, which a cache may hold
    written: float = 0
    batched: bool = False  # it goes through the Batches API
    remote: bool = False  # it runs on a cluster
    network: bool = False  # its trials reach the network
    known_cost: float | None = None  # the cost, going by similar work that is already done
    earlier: int = 0  # the number of earlier trials that it goes by
    trials: float = 0  # the number of its trials, if their time is known as a whole
    trial_seconds: float = 0  # that time, for all of them
    cost_margins: Margins = EXACT
    time_margins: Margins = EXACT
    at_once: int | None = None  # the most calls that can run together, where some wait for others

    @property
    def cost(self) -> float | None:
        """The expected cost in US dollars, or None if the model has no listed price."""
        if not self.backend.price:
            return None
        if self.known_cost is not None:
            return self.known_cost
        cost = self.cost_at(self.backend.price)
        return cost * self.backend.batch_discount if self.batched else cost

    def cost_at(self, price: Price) -> float:
        if not self.reread:
            return price.of(self.read, self.written)
        counts = (*self.backend.billed_as(self.read, self.reread), self.written)
        return self.requests * price.of_request(*(count / self.requests for count in counts))

    def seconds(self, workers: int) -> float:
        """Estimate the wait for it, with so many calls or trials at a time."""
        workers = min(workers, self.at_once or workers)
        if self.trials:
            return ranges.elapsed(self.trial_seconds, self.trials, workers)
        return self.backend.seconds(self.requests, self.read, self.written, workers)

    def times(self, scale: float, what: str) -> "Work":
        """Give the estimate for more or less of the same work."""
        amounts = ("requests", "read", "reread", "written", "known_cost", "trials", "trial_seconds")
        scaled = {name: getattr(self, name) and scale * getattr(self, name) for name in amounts}
        return replace(self, what=what, **scaled)


def estimate(
    what: str, backend: Backend, counts: Mapping[str, float], text: float = 0, shared: float = 0
) -> list[Work]:
    """Estimate some work from the backend's usual effort for each kind of item in `counts`.

    `text` is the tokens of the first kind's items in all, and `shared` those of a prefix that each
    request repeats. The list has one entry, or none if there is nothing to do.
    """
    if not any(counts.values()):
        return []
    work = Work(what, backend, read=text * backend.efforts[next(iter(counts))].passes)
    for kind, count in counts.items():
        effort = backend.efforts[kind]
        work.requests += count * effort.requests
        work.read += count * effort.read
        work.written += count * effort.written
        if effort.reread:
            opening = text + count * backend.overhead
            work.read += count * backend.overhead
            work.reread += count * effort.reread + opening * (effort.requests - 1)
        elif effort.with_tools:
            shared += backend.overhead
        if effort.seconds:
            work.trials, work.trial_seconds = count, count * effort.seconds
            work.cost_margins = work.time_margins = ranges.unknown_suite({what: count})
    work.read += shared * backend.prefix_charges(shared, work.requests)
    return [work]


def in_batches(run: Run, work: list[Work]) -> list[Work]:
    """Mark the work that --batch will send at a lower price."""
    for one in work:
        one.batched = run.iteration.manifest.batch and one.backend.traits.batches
    return work


def probing(run: Run, specs: Sequence[ProbeSpec], lead: str = "") -> list[Work]:
    """Estimate the probes among `specs` that have no saved answer yet."""
    if not (todo := missing_probes(run.iteration, specs)):
        return []
    asked = sum(tokens(spec.query) for spec in todo)
    listing = tokens(as_lines(todo[0].listing))
    other_listings = len({tuple(spec.listing.values()) for spec in todo}) - 1
    what, counts = lead + plural(len(todo), "probe"), {"probe": len(todo)}
    work = estimate(what, run.agent, counts, asked + other_listings * listing, listing)
    work[0].remote = bool(run.settings.scheduler)
    return in_batches(run, work)


def _attempting(run: Run, iteration: Iteration, earlier: EarlierTrials) -> list[Work]:
    """Estimate the trials that are still to be made."""
    missing = pending(iteration.trials())
    todo = [trial for trial in missing if can_start(run, iteration, trial)]
    if not todo:  # the plan must still say why
        return [Work("no trial, as none can start", run.agent)] if missing else []
    specs = [trial_spec(run, trial) for trial in todo]
    work = [attempts(run.agent, specs, [(trial.case.key, trial.arm) for trial in todo], earlier)]
    work[0].network = run.require_network(spec.conditions for spec in specs)
    work[0].remote = bool(run.settings.scheduler) and all(map(can_travel, specs))
    if users := sum(bool(spec.conditions.user) for spec in specs):
        answers = USUAL_ANSWERS * users
        work += estimate(f"about {answers} answers of the user", run.judge, {"draft": answers})
    if played := sum(any(tool.played for tool in spec.conditions.tools) for spec in specs):
        answers = USUAL_ANSWERS * played
        work += estimate(f"about {answers} answers of mock tools", run.judge, {"draft": answers})
    return work


def attempts(
    agent: Backend,
    specs: Sequence[TrialSpec],
    todo: Sequence[ranges.CaseAndArm],
    earlier: EarlierTrials,
) -> Work:
    """Estimate some trials from the earlier ones, and what those do not tell from the usual."""
    usual = agent.efforts["trial"]
    files = (file for spec in specs for file in spec.inputs.values())
    size = sum(min(file.stat().st_size, usual.input_bytes) for file in files)
    instructions = (spec.skill / "SKILL.md" for spec in specs if spec.skill)
    size += sum(file.stat().st_size for file in instructions if file.exists())
    said = (in_words(spec.conditions.history) + spec.prompt for spec in specs)
    text = size / BYTES_A_TOKEN + sum(map(tokens, said))
    count = sum(min(1, (spec.conditions.max_turns or math.inf) / usual.requests) for spec in specs)
    [work] = estimate(plural(len(specs), "trial"), agent, {"trial": count}, text)

    work.earlier = earlier.count
    work.requests = earlier.total(todo, lambda trace: trace.usage.requests, work.requests).mean
    if not usual.seconds:  # its time follows from its tokens
        work.written = earlier.total(todo, lambda t: t.usage.output_tokens, work.written).mean
        return work
    time = earlier.total(todo, lambda trace: trace.seconds, work.trial_seconds)
    work.trials, work.trial_seconds, work.time_margins = len(specs), *time
    if agent.price and work.cost:
        cost = earlier.total(todo, lambda trace: trace.usage.cost_usd, work.cost)
        work.known_cost, work.cost_margins = cost
    return work


def _judging(
    run: Run, iteration: Iteration, earlier: EarlierTrials, *, again: bool = False
) -> list[Work]:
    """Estimate the judge's calls for the ungraded trials or, with `again`, for all of them."""
    manifest, second_looks, todo = iteration.manifest, 0, []
    sizes: list[int] = []  # the number of statements in each call
    for trial in iteration.trials():
        if (not trial.trace or trial.trace.error) and not can_start(run, iteration, trial):
            continue
        is_new = again or not trial.grading or trial.grading.error
        if is_new:
            own_sizes, own_looks = _calls_to_grade(iteration, trial)
            sizes += own_sizes * run.votes
            second_looks += own_looks
        todo.append((trial.case.key, trial.arm))
        is_compared = trial.grading and trial.grading.preference
        if manifest.compare and trial.arm == manifest.arms[0] and (is_new or not is_compared):
            sizes += [1, 1]  # in both orders
    counts = {"judgement": len(sizes) - sizes.count(0), "verdict": sum(sizes)}
    work = estimate(plural(sum(sizes), "judged verdict"), run.judge, counts)
    if work and run.judge.efforts["trial"].seconds:  # a small judge is shown little of any trial
        _size_by_trials(work[0], todo, earlier)
    what = f"at most {plural(second_looks, 'second look')} at a failure"
    work += estimate(what, run.judge, {"second look": second_looks})
    return in_batches(run, work)


def _size_by_trials(work: Work, todo: Sequence[ranges.CaseAndArm], earlier: EarlierTrials) -> None:
    """Give the judge's work a range, since what it reads is as long as the trials were."""
    if calls := earlier.judge_calls:
        work.read = work.requests * fmean(call.input_tokens for call in calls)
        work.written = work.requests * fmean(call.output_tokens for call in calls)
    lengths = earlier.means(lambda trace: trace.usage.output_tokens) if calls else {}
    work.cost_margins = work.time_margins = ranges.total(todo, lengths, work.read).margins


def _calls_to_grade(iteration: Iteration, trial: Trial) -> tuple[list[int], int]:
    """Give the number of statements in each of the judge's calls, and the most second looks.

    A second look confirms a failure, or asks whether the agent was left waiting for the user.
    """
    judge, rubric = iteration.manifest.judge.traits, iteration.suite.rubric
    checks = iteration.checks_for(trial).values()
    judged = [check for check in checks if check.type == "judge"]
    sizes = list(Counter(check.arm for check in judged).values())
    to_confirm = [any(check.must_pass for check in judged)]
    if trial.role.version and not trial.foreign:
        sizes.append(len(EXECUTION))
        to_confirm.append(
            any(not step.tool for step in rubric.forbidden)
            or any(check.must_pass and check.type == "judge" for check in rubric.compliance_checks)
        )
    second_looks = 0 if judge.deterministic else to_confirm.count(True)
    if checks and (judge.lenient or not any(sizes)) and may_be_waiting(iteration, trial):
        second_looks += 1
    return sizes, second_looks


def _behaviour(run: Run) -> list[Work]:
    """Estimate the behaviour cases that have no verdict yet."""
    iteration, manifest = run.as_begun("behaviour"), run.iteration.manifest
    if not (cases := [case for case, result in iteration.behaviour_results() if result.error]):
        return []
    counts, text = Counter[str](), 0.0
    for case in cases:
        mutations = len(case.checks) if manifest.mutate else 0
        counts.update(reading=1 + mutations, check=len(case.checks) + mutations)
        text += (1 + mutations) * tokens(case.model_dump_json())
    work = estimate(plural(len(cases), "behaviour case"), run.judge, counts, text)
    if manifest.live:
        turns = sum(role == "user" for case in cases for role, _ in case.turns)
        work += estimate("their conversations played", run.agent, {"trial": turns})
    return work


def _tasks(run: Run) -> list[Work]:
    iteration = run.as_begun("tasks")
    earlier = EarlierTrials.of(iteration, run.workspace)
    return _attempting(run, iteration, earlier) + _judging(run, iteration, earlier)


def _grading(run: Run) -> list[Work]:
    return _judging(run, run.iteration, EarlierTrials.of(run.iteration, run.workspace), again=True)


def trying(run: Run, count: int) -> list[Work]:
    """Estimate `count` trials with the skill and their grading, going by the suite's cases."""
    what = f"at most {plural(count, 'trial')}"
    if not (cases := run.iteration.suite.cases):
        return estimate(what, run.agent, {"trial": count})
    one_each = run.beside(run.iteration.but(arms=["with_skill"], trials=1))
    scale, work = count / len(cases), _tasks(one_each)
    return [one.times(scale, what if one is work[0] else "their grading") for one in work]


PARTS: dict[str, Callable[[Run], list[Work]]] = {
    "triggers": lambda run: probing(run, run.iteration.trigger_specs()),
    "tasks": _tasks,
    "behaviour": _behaviour,
    "grading": _grading,
}
