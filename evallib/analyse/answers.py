"""The first screen: each question that an author asks, answered in a sentence or two."""

from typing import NamedTuple

from evallib.analyse.results import Results
from evallib.analyse.score import MEANINGS, grade_of
from evallib.analyse.tasks import Delta
from evallib.measure.gaps import describe
from evallib.measure.opening import QUICK
from evallib.suite.text import plural

BASELINES = {"without_skill": "no skill", "old_skill": "the old version"}


class Answer(NamedTuple):
    question: str
    headline: str
    detail: str
    tone: str = "plain"  # or good, fair, bad


def answers(results: Results) -> list[Answer]:
    """The grade comes first."""
    return [one(results) for one in (_grade, _trigger, _followed, _better, _sure, _model)]


def _grade(results: Results) -> Answer:
    score, question = results.score, "What grade?"
    if not score.grade:
        return Answer(question, "No grade", "Nothing was measured that a score could rest on.")
    marks = ["partial"] * bool(score.missing) + ["provisional"] * results.provisional
    headline = (
        f"{score.grade} · {100 * (score.overall.value or 0):.1f} of 100"
        + f" ({', '.join(marks)})" * bool(marks)
    )
    ships = score.grade in "SA"
    detail = MEANINGS[score.grade]
    if ships and results.holds:
        detail = f"No advice to ship yet: {'; '.join(results.holds)}."
    if results.healthy is not None:
        whole = len(results.rates) == sum(QUICK.values()) and results.trials
        state = "passed" if results.healthy else "failed"
        short = ", on less than its five queries and a trial" * (not whole)
        detail = f"The health check {state}{short}. {detail}"
    tone = "good" if ships and not results.holds else "bad" if score.grade in "CD" else "fair"
    return Answer(question, headline, detail, tone)


def _trigger(results: Results) -> Answer:
    metrics, question = results.triggers, "Does it trigger?"
    if results.manifest.manual_only:
        return Answer(question, "Not applicable", "Only a user can invoke this skill.")
    if not metrics.score.n:
        return Answer(question, "Not measured", "No labelled query was probed.")
    hits, quiet = (round((rate.value or 0) * rate.n) for rate in (metrics.recall, metrics.quiet))
    false = metrics.quiet.n - quiet
    headline = f"On {hits} of {metrics.recall.n}, and wrongly on {false} of {metrics.quiet.n}"
    detail = f"Recall {metrics.recall}. Precision {metrics.precision}."
    return Answer(question, headline, detail, "bad" if results.missed_targets else "good")


def _followed(results: Results) -> Answer:
    rate, question = results.score.dimensions["compliance"], "Is it followed?"
    passed = sum(ruling.outcome == "pass" for _, ruling in results.rulings)
    documents = f"{passed} of {plural(len(results.rulings), 'behaviour case')} pass"
    if rate.value is None and results.rulings:
        tone = "good" if passed == len(results.rulings) else "bad"
        return Answer(question, documents, "No trace of the skill in use was graded.", tone)
    if rate.value is None:
        why = next(
            (f for one in results.conduct for f in one.findings),
            "No trace of the skill in use was graded.",
        )
        return Answer(question, "Not measured", why)
    paths = any(one.basis == "golden path" for one in results.conduct)
    basis = (
        "Against the golden path"
        if paths
        else "With no golden path, five judged questions stand in"
    )
    detail = f"{basis}: {rate}. Well executed: {results.execution}."
    lenient = results.manifest.judge_backend == "local"
    detail += " The local judge often calls poor work well executed." * lenient
    detail += f" {documents}." * bool(results.rulings)
    good = rate.value >= 0.8 and (paths or not lenient)
    tone = "good" if good else "fair" if rate.value >= 0.6 else "bad"
    return Answer(question, f"Compliance {100 * rate.value:.0f} of 100", detail, tone)


def _better(results: Results) -> Answer:
    delta = results.delta
    question = (
        "Is it better than "
        f"{BASELINES.get(delta.baseline, delta.baseline) if delta else 'no skill'}?"
    )
    if not delta or (gain := delta.pass_rate.value) is None:
        return Answer(question, "Not measured", "No case was graded in both arms.")
    tone = "fair" if not delta.clear and gain > 0 else "good" if gain > 0 else "bad"
    return Answer(question, f"{100 * gain:+.0f} points of pass rate", compare(results), tone)


def compare(results: Results) -> str:
    """The delta in words: the two rates, the interval and the cost."""
    delta = results.delta
    if not delta or delta.pass_rate.value is None:
        return "No case was graded in both arms, so there is nothing to compare."
    ours, theirs = (rate.value for rate in results.arms["pass_rate"][:2])
    rates = f"{delta.candidate} passes {ours:.0%} and {delta.baseline} {theirs:.0%}"
    cases = (
        f"Better on {delta.better} and worse on "
        f"{delta.worse} of {plural(delta.pass_rate.n, 'case')}"
    )
    low, high = (100 * (bound or 0) for bound in (delta.pass_rate.low, delta.pass_rate.high))
    sure = "too few to tell" if delta.too_few else f"95% interval {low:+.0f} to {high:+.0f}"
    return f"{rates}. {cases}: {sure}. {_cost(delta)}"


def _cost(delta: Delta) -> str:
    parts = [f"{delta.tokens:+z,.0f} tokens"] if delta.tokens is not None else []
    parts += [f"{delta.seconds:+z.0f} s"] if delta.seconds is not None else []
    return f"A trial takes {' and '.join(parts)}. {delta.worth}" if parts else delta.worth


def _sure(results: Results) -> Answer:
    overall, question = results.score.overall, "How sure is that?"
    queries = int((results.rates["measured"] > 0).sum())
    detail = f"It rests on {plural(queries, 'query')} and {plural(results.cases, 'case')}."
    if results.unreviewed:
        detail += f" A model labelled {len(results.unreviewed)} of the queries, unchecked."
    detail = f"{detail} {results.carried_over}".strip()
    if results.gaps:
        detail += f" {describe(results.gaps)}"
    if ungraded := int(results.table["ungraded"].sum()):
        detail += f" Ungraded verdicts, left out: {ungraded}."
    if overall.low is None or overall.high is None:
        return Answer(question, "Not measured", detail)
    worst, best = grade_of(overall.low), grade_of(overall.high)
    headline = f"Firmly {best}" if worst == best else f"Anywhere from {worst} to {best}"
    detail = f"The score could be {100 * overall.low:.0f} to {100 * overall.high:.0f}. {detail}"
    return Answer(
        question, headline, detail, "good" if worst == best and not results.gaps else "fair"
    )


def _model(results: Results) -> Answer:
    manifest = results.manifest
    how = {
        "local": (
            "An open model on the local backend: a proxy for Claude, which may behave otherwise."
        ),
        "anthropic": "Through the Messages API, with evallib's tool loop.",
        "claude-code": "In the real Claude Code client.",
    }.get(
        manifest.backend or "",
        "Another tool ran the trials. The figures are recomputed from its verdicts.",
    )
    how = "From a transcript of real use." if manifest.transcribed else how
    if manifest.base_url and not manifest.transcribed:
        how += " It was served from a custom address."
    judges = sorted(
        {t.grading.judge_model for t in results.trials if t.grading and t.grading.judge_model}
    )
    if judges:
        how += (
            " The same model judged."
            if judges == [manifest.model]
            else f" Judged by {', '.join(judges)}."
        )
    return Answer("Which model said so?", manifest.model or "Not recorded", how)
