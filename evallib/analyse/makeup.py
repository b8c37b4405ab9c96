"""What a suite is made of, against what the method asks for."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from evallib.analyse.stats import wilson
from evallib.analyse.tasks import TOO_FEW_BELOW
from evallib.store.iteration import Iteration
from evallib.suite.queries import KINDS, SCENARIOS, Query
from evallib.suite.split import smallest_gain
from evallib.suite.text import language, plural, sentences
from evallib.suite.transcripts import Request

STARTER = 5  # queries of each label
LABELS = {"trigger": "should trigger", "skip": "should not", "borderline": "borderline"}


def _scenario(query: Query) -> str:
    """As stated. Otherwise a near miss is a failure scenario, and the rest are representative."""
    return query.scenario or (
        "failure" if query.kind in ("similar", "boundary") else "representative"
    )


def queries(iteration: Iteration) -> pd.DataFrame:
    rows = [
        {
            "query": query.text,
            "label": LABELS[query.expect],
            "kind": query.kind or "unstated",
            "scenario": "undecided" if query.expect == "borderline" else _scenario(query),
            "language": language(query.text),
            "side": iteration.manifest.sides.get(query.key, ""),
            "labelled by": query.labelled_by or "author",
        }
        for query in iteration.queries
    ]
    return pd.DataFrame(rows)


def cases(iteration: Iteration) -> pd.DataFrame:
    rows = [
        {
            "case": case.title,
            "prompt": case.prompt,
            "input files": len(case.files),
            "script checks": sum(
                a.type not in ("judge", "manual", "unsupported") for a in case.assertions
            ),
            "judged": sum(a.type == "judge" for a in case.assertions),
        }
        for case in iteration.suite.cases
        if not case.held_out
    ]
    return pd.DataFrame(rows)


def lacks(iteration: Iteration) -> list[str]:
    if iteration.manifest.quick:
        return ["A health check sees only a part of the suite. A full run says what it lacks."]
    suite = iteration.suite
    found = [] if iteration.manifest.manual_only else list(_query_lacks(iteration))
    if len(suite.cases) < TOO_FEW_BELOW:
        found.append(
            f"{plural(TOO_FEW_BELOW - len(suite.cases), 'more case')}, to tell a gain from noise."
        )
    if bare := sum(not case.assertions for case in suite.cases):
        found.append(
            f"Assertions for {plural(bare, 'case')}. Write them after reading the first outputs."
        )
    if suite.cases and not suite.rubric.golden_path and not any(c.golden_path for c in suite.cases):
        found.append(
            "A golden path. Until there is one, five judged questions stand in for compliance."
        )
    return found


def _query_lacks(iteration: Iteration) -> Iterator[str]:
    labels = Counter[str](query.expect for query in iteration.queries)
    if short := [
        f"{STARTER - labels[k]} more ({name})" for k, name in LABELS.items() if labels[k] < STARTER
    ]:
        yield f"Queries for a starter set of five with each label: {', '.join(short)}."
    labelled = [query for query in iteration.queries if query.expect != "borderline"]
    if not labelled:
        return
    if not 0.5 <= labels["trigger"] / max(labels["skip"], 1) <= 2:
        yield (
            f"Balance: {labels['trigger']} positives to "
            f"{labels['skip']} negatives, where 1:1 is the aim."
        )
    kinds = {query.kind for query in labelled}
    if absent := [kind for some in KINDS.values() for kind in some if kind not in kinds]:
        yield f"Queries of these kinds, or a `kind` on those that are: {', '.join(absent)}."
    shares = Counter(map(_scenario, labelled))
    for scenario, aim in SCENARIOS.items():
        if (share := shares[scenario] / len(labelled)) < aim / 2:
            yield f"More {scenario} scenarios: {share:.0%} of the set, where {aim:.0%} is the aim."
    spoken = {language(query.text) for query in labelled} | {"other"}
    for tongue in sorted(
        {language(part) for part in sentences(iteration.entry.description)} - spoken
    ):
        yield f"Queries in {tongue}, which the description is written in."
    if drafted := sum(query.labelled_by == "model" for query in labelled):
        yield f"A person's review of {plural(drafted, 'model-labelled query')}."


def resolution(iteration: Iteration) -> str:
    """How small a change a set of this size can detect."""
    if iteration.manifest.quick:
        return "These are the few queries that the health check took."
    labelled = [query for query in iteration.queries if query.expect != "borderline"]
    if not (gain := smallest_gain(len(labelled))):
        return f"With {plural(len(labelled), 'labelled query')}, no change can be told from chance."
    positives = sum(query.expect == "trigger" for query in labelled)
    recall = wilson(0.8 * positives, positives)
    held_out = sum(iteration.manifest.sides.get(query.key) != "train" for query in labelled)
    tuning = f"a gain of {smallest_gain(held_out)} points" if smallest_gain(held_out) else "nothing"
    return (
        f"With {len(labelled)} labelled queries, a change "
        f"must be at least **{gain} points** to be told "
        f"from chance. Tuning confirms on the {held_out} "
        f"outside train, which can confirm {tuning}. "
    ) + (f"A recall of 80% would be reported as {recall}." if positives else "")


def problems(iteration: Iteration) -> pd.DataFrame:
    found = sorted(iteration.manifest.lint, key=lambda problem: problem.severity)
    return pd.DataFrame([problem.model_dump() for problem in found])


def suggestions(drafts: Sequence[Query], mined: Sequence[Request]) -> pd.DataFrame:
    """Queries that are not in the suite yet."""
    rows = [(query.text, LABELS[query.expect], "model-labelled draft") for query in drafts]
    rows += [
        (one.text, "", f"transcript: {'fired' if one.fired else 'did not fire'}") for one in mined
    ]
    return pd.DataFrame(rows, columns=["query", "label", "source"])
