"""One skill on several models: which of them needs it?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

from evallib import stats
from evallib.analyse.figures import Finding
from evallib.forecast import SAME_WITHIN
from evallib.store.records import share_passed
from evallib.store.summary import Summary

WITH, WITHOUT = "with_skill", "without_skill"


def across_models(runs: Sequence[Summary]) -> list[Finding]:
    by_skill = defaultdict(list)
    for run in runs:
        if run.tasks and run.tasks.delta and run.tasks.delta.get("baseline") == WITHOUT:
            by_skill[run.skill].append(run)
    return [finding for alike in by_skill.values() for finding in _of_one_skill(alike)]


def _of_one_skill(runs: Sequence[Summary]) -> Iterator[Finding]:
    helped = [run for run in runs if _answer(run) == "better"]
    for run in runs:
        for other in helped[:1] if _answer(run) != "better" else ():
            values = {"skill": run.skill, "model": run.model, "helped": other.model}
            if _answer(run) in ("same", "worse"):
                is_good_alone = _mean(run, WITHOUT) >= _mean(other, WITH) - SAME_WITHIN
                yield Finding("models.unneeded" if is_good_alone else "models.no-help", **values)
            elif _mean(run, WITHOUT) >= _mean(run, WITH) >= _mean(other, WITH):
                yield Finding("models.maybe-unneeded", **values)
    for cheap, dear in permutations(runs, 2):
        price, dear_price = _cost(cheap, WITH), _cost(dear, WITHOUT)
        if price is not None and dear_price and price < dear_price:
            yield from _matches(cheap, dear, price / dear_price)


def _matches(cheap: Summary, dear: Summary, share: float) -> Iterator[Finding]:
    ours, theirs = _rates(cheap, WITH), _rates(dear, WITHOUT)
    cases = sorted(ours.keys() & theirs.keys())
    is_exact = cheap.deterministic and dear.deterministic
    gain = stats.on_these_cases(
        map(ours.get, cases), map(theirs.get, cases), deterministic=is_exact
    )
    if gain.value is not None and gain.value >= -SAME_WITHIN:
        code = "matches" if (gain.low or 0) >= -SAME_WITHIN else "may-match"
        models = {"cheap": cheap.model, "dear": dear.model}
        yield Finding(f"models.{code}", skill=cheap.skill, share=share, gain=gain.value, **models)


def _answer(run: Summary) -> str:
    return str(run.tasks and run.tasks.delta and run.tasks.delta.get("answer"))


def _cost(run: Summary, arm: str) -> float | None:
    return run.tasks.arms.get(arm, {}).get("cost_usd") if run.tasks else None


def _rates(run: Summary, arm: str) -> dict[str, list[float]]:
    """The pass rate of each trial, by case."""
    rates = defaultdict(list)
    for trial in run.tasks.trials if run.tasks else ():
        rate = share_passed(verdict for verdict in trial.assertions if not verdict.skill_only)
        if rate is not None and trial.arm == arm:
            rates[trial.key].append(rate)
    return rates


def _mean(run: Summary, arm: str) -> float:
    return (run.tasks.arms[arm]["pass_rate"] or 0) if run.tasks else 0
