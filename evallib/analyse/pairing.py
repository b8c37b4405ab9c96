"""Pairs the queries, cases and checks of two runs, and lists those that the newer run lacks.

Two runs are compared only on what both measured, so adding a hard case is not a drop.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from evallib.analyse.figures import Finding
from evallib.analyse.regression import HELD_OUT, MARGIN, Dimension, Unit
from evallib.analyse.suspects import named
from evallib.store import migrate
from evallib.store.records import BehaviourCheckResult, BehaviourResult
from evallib.store.results import TrialResult, tallies
from evallib.store.summary import QueryResult, Summary
from evallib.suite.text import number_repeats
from evallib.unknowns import Rate

SIDES = {"trigger": "recall", "skip": "keeping out"}  # the score that each label counts in
COMPLIANCE = ""  # stands in for a check's name where people overruled a trial's compliance


def comparable_copies(old: Summary, new: Summary) -> tuple[Summary, Summary]:
    """Returns copies in which checks go by the same names, and verdicts have the same source.

    A person's verdict counts only on a check that people reviewed in both runs.
    """
    old, new = old.model_copy(), new.model_copy()
    for run in (old, new):
        run.tasks = run.tasks and run.tasks.model_copy(deep=True)
    trials = [*old.own_trials, *new.own_trials]
    migrate.name_checks_alike([trial.assertions for trial in trials])
    reviewed_in_both = _reviewed(old) & _reviewed(new)
    for trial in trials:
        _restore_judges_verdicts(trial, reviewed_in_both)
    return old, new


def _reviewed(run: Summary) -> set[tuple[str, str]]:
    """Returns the case and check of every verdict that a person gave."""
    overruled = (trial for trial in run.own_trials if trial.judged_compliance is not None)
    return run.checks_reviewed | {(trial.key, COMPLIANCE) for trial in overruled}


def _restore_judges_verdicts(trial: TrialResult, except_on: set[tuple[str, str]]) -> None:
    if trial.judged_compliance is not None and (trial.key, COMPLIANCE) not in except_on:
        trial.compliance = trial.judged_compliance
    for verdict in trial.assertions:
        if verdict.by == "person" and (trial.key, verdict.check) not in except_on:
            verdict.passed, verdict.by = verdict.judged, "model"


def cases_with_changed_inputs(old: Summary, new: Summary) -> set[str]:
    """Returns the cases whose files or rules of conduct differ. Only reruns can compare them."""
    return {key for key, inputs in new.inputs.items() if old.inputs.get(key, inputs) != inputs}


def dimensions(old: Summary, new: Summary) -> list[Dimension]:
    """Returns each score that both runs have, not yet judged."""
    found = list(_trigger_dimensions(old, new))
    for name in ("compliance", "quality"):
        units = list(_case_units(name, old, new))
        if held_out := _held_out_unit(name, old, new, units):
            units.append(held_out)
        if units:
            found.append(Dimension(name, units))
    return found


def _trigger_dimensions(old: Summary, new: Summary) -> Iterator[Dimension]:
    """Yields each skill's trigger score, and a side of it whose fall the other side hides."""
    earlier, by_skill = old.labelled_queries, defaultdict(list)
    for key, query in new.labelled_queries.items():
        if key in earlier:
            by_skill[query.skill].append((earlier[key], query))
    for skill, pairs in by_skill.items():
        sizes, units = Counter(query.expect for _, query in pairs), []
        for was, now in pairs:
            before, after = (_probe_rates(one, new.deterministic) for one in (was, now))
            units.append(Unit(now.query, now.query, 1 / sizes[now.expect], before, after, now))
        of_skill = f" of {skill}" if skill else ""
        whole = Dimension(f"trigger{of_skill}", units, skill)
        yield whole
        for label, name in SIDES.items():
            side = whole.of_queries_labelled(label, name + of_skill)
            if side and whole.drop <= MARGIN and side.drop > 2 * MARGIN:
                yield side


def _probe_rates(query: QueryResult, deterministic: bool) -> list[Rate]:
    """Returns 1 for each probe that came out right, and 0 for each other."""
    fired = [float(repeat < query.fired) for repeat in range(query.measured)]
    if deterministic:
        fired = [float(query.triggered)]
    return [Rate.of(one if query.expect == "trigger" else 1 - one) for one in fired]


def _case_units(dimension: str, old: Summary, new: Summary) -> Iterator[Unit]:
    earlier, changed = old.trials_by_case, cases_with_changed_inputs(old, new)
    for key, now in new.trials_by_case.items():
        was = earlier.get(key, [])
        # Both runs go by today's weights, since a new weight is no change in the skill.
        graded = _passes_by_check(was)
        weights = {trial.identity(one): one.weight for trial in now for one in trial.assertions}
        weights = {check: weight for check, weight in weights.items() if check in graded}
        before, after = (
            [rate for trial in trials if (rate := trial.rate(dimension, weights))]
            for trials in (was, now)
        )
        # If the agent was given the same and did the same, its unknown results are no change.
        if before == after and len({trial.attempt or id(trial) for trial in (*was, *now)}) == 1:
            before = after = [Rate.of(rate.seen) for rate in before if rate.seen is not None]
        unit = Unit(key, now[0].name, 1, before, after, cases=[key], check_weights=weights)
        unit.inputs_changed = key in changed
        if dimension == "quality":
            unit.weight, unit.details = sum(weights.values()), _moved_checks(was, now)
        else:
            added = [text for text in _departures(now) if text not in _departures(was)]
            unit.details = [Finding("as-is", text=text) for text in added]
        if unit.before and unit.after:
            yield unit


def _held_out_unit(dimension: str, old: Summary, new: Summary, others: list[Unit]) -> Unit | None:
    """Returns one unit for all held-out cases, where the older run has only their totals."""
    was, now = old.held_out, new.held_out
    if not (was and now) or was.trials or was.cases != now.cases:
        return None
    before, after = was.rates(dimension), now.rates(dimension)
    weight = len(now.cases) * fmean([unit.weight for unit in others] or [1])
    if not (before and after):
        return None
    return Unit(HELD_OUT, HELD_OUT, weight, before, after, cases=now.cases)


def _passes_by_check(trials: Sequence[TrialResult]) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for trial in trials:
        for verdict in trial.assertions:
            if verdict.passed is not None:
                found[trial.identity(verdict)].append(verdict.passed)
    return found


def _moved_checks(was: Sequence[TrialResult], now: Sequence[TrialResult]) -> list[Finding]:
    """Returns a finding for each check of an open case whose pass rate changed."""
    before, found = _passes_by_check(was), []
    open_trials = (trial for trial in now if not trial.held_out)
    texts = {trial.identity(one): one.text for trial in open_trials for one in trial.assertions}
    for check, after in _passes_by_check(now).items():
        if check in before and check in texts and fmean(after) != fmean(before[check]):
            counts = {"passed": sum(after), "of": len(after)}
            counts |= {"had_passed": sum(before[check]), "had": len(before[check])}
            has_risen = fmean(after) > fmean(before[check])
            found.append(Finding("moved.check", text=texts[check], has_risen=has_risen, **counts))
    return found


def _departures(trials: Sequence[TrialResult]) -> list[str]:
    """Returns each way in which these trials departed from the skill's instructions."""
    texts = (text for trial in trials if trial.conduct for text in trial.conduct.findings)
    return list(dict.fromkeys(texts))


def behaviour_checks(result: BehaviourResult) -> dict[str, BehaviourCheckResult]:
    """Returns a behaviour case's checks by their wording, which is how two runs match them."""
    wordings = number_repeats(check.text for check in result.checks)
    return dict(zip(wordings, result.checks, strict=True))


def missing_items(old: Summary, new: Summary) -> Iterator[Finding]:
    """Yields each query, case, check and rule that the older run measured and the newer did not."""
    asked, listed = new.labelled_queries, new.triggers.listing if new.triggers else {}
    for key, query in old.labelled_queries.items():
        if key in asked:
            continue
        if query.skill and query.skill not in listed:
            yield Finding("missing.skill", name=query.skill)
        else:
            yield Finding("missing.query", query=query.query)
    yield from _missing_cases(old, new)
    if old.all_own_trials:
        for kind, rules in old.rubric_rules.items():
            gone = (rule for rule in rules if rule not in new.rubric_rules.get(kind, ()))
            yield from (Finding("missing.rule", text=rule) for rule in gone)
    kept = {result.name: behaviour_checks(result) for result in new.behaviour_results}
    for result in old.behaviour_results:
        for wording, check in behaviour_checks(result).items():
            if wording not in kept.get(result.name, ()):
                yield Finding("missing.check", id=check.id, name=result.name)
    if count := _count_missing_held_out(old, new):
        yield Finding("missing.held-out", count=count)


def _missing_cases(old: Summary, new: Summary) -> Iterator[Finding]:
    cases = new.trials_by_case
    for key, before in old.trials_by_case.items():
        name = before[0].name
        if not (now := cases.get(key)):
            if not before[0].held_out:  # held-out cases are counted separately
                yield Finding("as-is", text=name)
            continue
        must_pass = {tally.check: tally.must_pass for tally in tallies(now)}
        is_graded = any(one.passed is not None for trial in now for one in trial.assertions)
        for was in tallies(before):
            is_gone = was.check not in must_pass or not (was.by_person or is_graded)
            is_weakened = was.must_pass and not must_pass.get(was.check)
            had_verdicts = was.dimension == "quality" and (was.passed or was.failed)
            if had_verdicts and (is_gone or is_weakened):
                yield Finding("missing.assertion", which=named(was))
        had_compliance = any(trial.compliance is not None for trial in before)
        if had_compliance and all(trial.compliance is None for trial in now):
            yield Finding("missing.compliance", name=name)


def _count_missing_held_out(old: Summary, new: Summary) -> int:
    """Count the held-out cases that the newer run lacks, leaving out any since revealed."""
    if not (was := old.held_out):
        return 0
    still_held = new.held_out.keys if new.held_out else set()
    revealed_since = len(new.held_out.burned) - len(was.burned) if new.held_out else 0
    cases = {*was.cases} - {*still_held, *new.trials_by_case}
    return len(cases) + max(0, len({*was.behaviours} - still_held) - revealed_since)
