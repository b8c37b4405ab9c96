"""Compares the runs of one skill on several models: which does better, and which needs it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from math import comb
from typing import NamedTuple

import pandas as pd

from evallib.analyse.decision import DO_NOT_SHIP
from evallib.analyse.figures import Finding
from evallib.analyse.gains import WITH, WITHOUT, Gain, arm_rate, gain
from evallib.forecast import ONE_LOOK, SAME_WITHIN
from evallib.store.records import share_passed
from evallib.store.summary import ArmSummary, Summary

ByModel = Mapping[str, Summary]
COLUMNS = {"case": object, "pass_rate": float, "graded_share": float, "hindered": bool}


class Comparison(NamedTuple):
    skill: str
    best: str | None  # the model that is shown to do better than each of the others
    findings: list[Finding]


def model_names(runs: Sequence[Summary]) -> list[str]:
    """Name each run's model, with its backend or its server where the name alone is shared."""
    ways: list[Callable[[Summary], str]] = [
        lambda run: f"{run.model}",
        lambda run: f"{run.model} ({run.backend})",
        lambda run: f"{run.model} ({run.backend}, server {(run.agent_key or '')[:6]})",
    ]
    return max(([*map(way, runs)] for way in ways), key=lambda names: len(set(names)))


def across_models(runs: Sequence[Summary]) -> list[Comparison]:
    """Compare the models of each skill that ran on more than one."""
    by_skill: dict[tuple[str, str | None], dict[str, Summary]] = defaultdict(dict)
    for run, model in zip(runs, model_names(runs), strict=True):
        by_skill[run.skill, run.digests.get("skill")][model] = run
    return [_compare(skill, alike) for (skill, _), alike in by_skill.items() if len(alike) > 1]


def _compare(skill: str, runs: ByModel) -> Comparison:
    has_cases = any(run.tasks for run in runs.values())
    results = {name: _trials(run, WITH) if has_cases else _loads(run) for name, run in runs.items()}
    leader, *others = sorted(runs, key=lambda name: -(arm_rate(results[name]).seen or 0))
    quantile = 1 - (1 - ONE_LOOK) / comb(len(runs), 2)  # among many pairs, one differs by luck
    by_answer = defaultdict(list)
    for other in others:
        is_exact = runs[leader].deterministic and runs[other].deterministic
        answer = _lead(results[leader], results[other], is_exact, quantile).answer
        by_answer[answer if answer in ("better", "same") else "unsure"].append(other)

    task = Finding("models.work" if has_cases else "models.loading", skill=skill)
    findings = [
        Finding(f"models.{answer}", task=task, leader=leader, others=by_answer[answer])
        for answer in ("better", "same", "unsure")
        if by_answer[answer]
    ]
    if by_answer["better"] and runs[leader].decision.verdict == DO_NOT_SHIP:
        findings.append(Finding("models.still-not", leader=leader))
    if len({run.judge_model for run in runs.values() if _was_judged(run)}) > 1:
        findings.append(Finding("models.judges"))
    beside_no_skill = {name: run for name, run in runs.items() if _answer(run)}
    findings += [*_who_needs_it(beside_no_skill), *_cheaper_models(beside_no_skill)]
    return Comparison(skill, leader if by_answer["better"] == others else None, findings)


def _lead(
    ours: pd.DataFrame, theirs: pd.DataFrame, is_exact: bool, quantile: float = ONE_LOOK
) -> Gain:
    both = pd.concat([ours.assign(arm="ours"), theirs.assign(arm="theirs")], ignore_index=True)
    return gain(both, ["ours", "theirs"], deterministic=is_exact, quantile=quantile)


def _who_needs_it(runs: ByModel) -> Iterator[Finding]:
    helped = [name for name, run in runs.items() if _answer(run) == "better" and _may_ship(run)]
    for name, run in runs.items() if helped else ():
        values = {"model": name, "helped": helped[0]}
        alone, with_help = _arm(run, WITHOUT).pass_rate, _arm(runs[helped[0]], WITH).pass_rate
        if alone is None or with_help is None:
            continue
        if _answer(run) in ("same", "worse"):
            is_good_alone = alone >= with_help - SAME_WITHIN
            yield Finding("models.unneeded" if is_good_alone else "models.no-help", **values)
        elif _answer(run) == "unsure" and alone >= (_arm(run, WITH).pass_rate or 0) >= with_help:
            yield Finding("models.maybe-unneeded", **values)


def _cheaper_models(runs: ByModel) -> Iterator[Finding]:
    """Find where the skill lets a cheap model match a dear one that has no skill."""
    for (cheap_name, cheap), (dear_name, dear) in permutations(runs.items(), 2):
        price, dear_price = _arm(cheap, WITH).cost_usd, _arm(dear, WITHOUT).cost_usd
        if price is None or not dear_price or price >= dear_price or not _may_ship(cheap):
            continue
        is_exact = cheap.deterministic and dear.deterministic
        least = _lead(_trials(cheap, WITH), _trials(dear, WITHOUT), is_exact).least
        if least.value is not None and least.value >= -SAME_WITHIN:
            code = "models.matches" if (least.low or 0) >= -SAME_WITHIN else "models.may-match"
            yield Finding(code, cheap=cheap_name, dear=dear_name, share=price / dear_price)


def _may_ship(run: Summary) -> bool:
    return run.decision.verdict != DO_NOT_SHIP


def _was_judged(run: Summary) -> bool:
    return any(check.by == "model" for trial in run.own_trials for check in trial.assertions)


def _answer(run: Summary) -> str | None:
    """Give a run's stored answer against no skill, if that is what it was compared with."""
    delta = run.tasks and run.tasks.delta
    return delta.answer if delta and delta.baseline == WITHOUT else None


def _arm(run: Summary, arm: str) -> ArmSummary:
    return run.tasks.arms.get(arm, ArmSummary()) if run.tasks else ArmSummary()


def _trials(run: Summary, arm: str) -> pd.DataFrame:
    """Give one arm's trials from a summary, in the form that `gain` takes."""
    rows: list[tuple[str, float | None, float, bool]] = []
    for trial in (one for part in (run.tasks, run.held_out) if part for one in part.trials):
        checks = [one for one in trial.assertions if not one.skill_only]
        weight = sum(one.weight for one in checks)
        if trial.arm == arm and trial.not_measured:
            rows.append((trial.key, None, 0.0, False))
        elif trial.arm == arm and weight:
            graded = sum(one.weight for one in checks if one.passed is not None)
            rows.append((trial.key, share_passed(checks), graded / weight, trial.hindered))
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _loads(run: Summary) -> pd.DataFrame:
    """Give each asking of a request as a trial, which passes if it went as its label says."""
    rows: list[tuple[str, float | None, float, bool]] = []
    for one in run.triggers.queries if run.triggers else ():
        if one.expect != "borderline":
            right = one.fired if one.expect == "trigger" else one.measured - one.fired
            rows += [(one.query, float(n < right), 1.0, False) for n in range(one.measured)]
            rows += [(one.query, None, 0.0, False)] * one.errors
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
