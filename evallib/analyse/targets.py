"""Checks the targets of `gate --require`. One is met only if no missing result could undo it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evallib import stats, unknowns
from evallib.analyse.figures import Finding
from evallib.analyse.gate import GateLine
from evallib.analyse.regression import VERDICT_OF
from evallib.errors import InputError
from evallib.stats import Estimate
from evallib.store.results import total
from evallib.store.summary import QueryResult, Summary
from evallib.unknowns import Rate, whichever_way

RATES = ("recall", "precision", "f1", "pass_rate", "delta")
SCORES = ("trigger", "compliance", "quality", "overall")


def target_lines(run: Summary, require: Sequence[str]) -> list[GateLine]:
    """Returns the gate's line for each --require."""
    judge = _each_skill if run.catalogue else _target
    return [judge(run, *_required(wanted)) for wanted in require]


def _required(wanted: str) -> tuple[str, float]:
    """Parses `recall=0.8`, `recall=80%` or `overall=75` into a name and its least value."""
    given = re.fullmatch(r"([a-z_1]+)\s*>?=\s*(-?\d*\.?\d+)(%?)", wanted.strip().lower())
    if not given or given[1] not in RATES + SCORES:
        names = ", ".join(RATES + SCORES)
        raise InputError(f"--require {wanted}: write NAME=LEAST, with one of {names}.")
    name, least = given[1], float(given[2])
    if name in RATES and given[3]:
        least /= 100
    if name in RATES and abs(least) > 1:
        raise InputError(f"--require {wanted}: {name} runs from 0 to 1.")
    if name in SCORES and (0 < least <= 1 or least > 100):
        raise InputError(f"--require {wanted}: {name} runs from 0 to 100.")
    return name, least


def _target(run: Summary, name: str, least: float) -> GateLine:
    if run.is_narrowed:
        rate = _of_rows(run).get(name) or Rate()
    else:
        rate = run.with_unknowns.get(name) or Rate.of(run.headlines.get(name))
    title = f"target: {name}"
    if rate.seen is None:
        return GateLine(title, "inconclusive", [Finding("target.unmeasured", least=least)])
    is_met = whichever_way(lambda way: (rate.at(way.ours) or 0) >= least - 1e-9)
    detail = [Finding("target.value", value=rate.seen, least=least)]
    if is_met is None:
        detail.append(Finding("target.ends", rate=rate))
    return GateLine(title, VERDICT_OF[is_met], detail)


def _of_rows(run: Summary) -> dict[str, Rate | None]:
    """Works out the figures again, for a run of which --tag has kept only some rows."""
    of_queries = _of_queries(run.labelled_queries.values())
    found: dict[str, Rate | None] = {name: Rate.of(one.value) for name, one in of_queries.items()}
    found["pass_rate"] = _over_cases(run, "quality")
    scores = {"quality": total(run.own_trials, "quality")}
    scores["compliance"] = _over_cases(run, "compliance")
    return found | {name: rate and rate.times(100) for name, rate in scores.items()}


def _over_cases(run: Summary, dimension: str) -> Rate | None:
    """Returns the mean over the open cases of the mean of their trials."""
    cases = (trials for trials in run.trials_by_case.values() if not trials[0].held_out)
    rates = (filter(None, (trial.rate(dimension) for trial in trials)) for trials in cases)
    return unknowns.mean(filter(None, map(unknowns.mean, rates)))


def _of_queries(queries: Iterable[QueryResult]) -> dict[str, Estimate]:
    """Returns recall and, if some queries should not trigger, precision and F1."""
    count = Counter((query.expect, query.triggered) for query in queries)
    hits, misses, false = count["trigger", True], count["trigger", False], count["skip", True]
    figures = {"recall": stats.wilson(hits, hits + misses)}
    if false or count["skip", False]:
        figures["precision"] = stats.wilson(hits, hits + false)
        figures["f1"] = stats.f1(hits, false, misses)
    return figures


def _each_skill(run: Summary, name: str, least: float) -> GateLine:
    """Checks a target on a catalogue, where every skill that has the figure must meet it."""
    if name not in ("recall", "precision", "f1"):
        raise InputError(f"A catalogue has no {name}. Require recall, precision or f1.")
    by_skill = defaultdict(list)
    for query in run.labelled_queries.values():
        by_skill[query.skill].append(query)
    figures = {skill: _of_queries(some).get(name, Estimate()) for skill, some in by_skill.items()}
    rates = {skill: rate for skill, rate in figures.items() if rate.n}
    below = [
        Finding("target.skill", name=skill, value=rate.value)
        for skill, rate in rates.items()
        if rate.falls_short_of(least)
    ]
    verdict = "pass" if rates else "inconclusive"
    detail = [Finding("target.skills", count=len(below), of=len(rates), least=least)]
    return GateLine(f"target: {name}", "regression" if below else verdict, detail, below)
