"""Explains why a query loaded the wrong skill or none, and which kinds of query are missing."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.figures import TOO_FEW_BELOW, Finding, RunAgreement
from evallib.errors import InputError
from evallib.store.iteration import Manifest
from evallib.store.summary import NOTABLE, Summary
from evallib.suite.lint import EXCLUSION, generic_verbs
from evallib.suite.listing import BUILT_IN, MAX_ENTRY, SMALL_BUDGET, ListingEntry, as_lines, shown
from evallib.suite.queries import KINDS, SCENARIOS
from evallib.suite.text import first_few, fold, language, sentences, shared_and_missing

STARTER_SET_SIZE = 5  # queries of each label
RIVAL_WINS_AT = 0.5  # a rival skill has taken a query if it loads at least this often
CLEAR_CHANGE = 0.5  # the change of rate that counts as depending on a sentence
WORDS_IN_A_CURE = 4
NOT_LISTED = "description not listed"


def _own_entry(manifest: Manifest) -> ListingEntry:
    return next(entry for entry in manifest.entries if entry.name == manifest.listed_as)


def crowded_out(manifest: Manifest) -> Finding | None:
    """Give a finding if the host listed the skill by name alone, without its description."""
    if not manifest.listed_as or manifest.listing.get(manifest.listed_as):
        return None
    if not manifest.traits.shows_descriptions:
        return Finding("name-only")
    room = max(manifest.budget - BUILT_IN, 0)
    found = Finding("crowded-out", skills=len(manifest.entries), room=room)
    return found if _own_entry(manifest).text else None


def crowding(manifest: Manifest) -> Finding | None:
    """Say how many descriptions the agent's list has no room for, on this model or a smaller."""
    entries = manifest.entries
    described = [entry for entry in entries if entry.text]
    needed = len(as_lines({entry.name: entry.text for entry in entries})) + 1
    for code, budget in (("here", manifest.budget), ("smaller", SMALL_BUDGET)):
        listing = shown(entries, budget)
        if lost := [entry.name for entry in described if not listing[entry.name]]:
            room = {"budget": budget, "reserved": BUILT_IN, "left": max(budget - BUILT_IN, 0)}
            sums = Finding("crowding.sums", of=len(entries), needed=needed, **room)
            code = "neighbours" if manifest.neighbours else code
            return Finding(f"crowding.{code}", sums=sums, count=len(lost), names=first_few(lost))
    return None


def misfires(queries: pd.DataFrame, takers: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """List each miss and false trigger, with its likeliest cause, the evidence and a cure."""
    others = takers[(takers["taker"] != manifest.listed_as) & (takers["rate"] >= NOTABLE)]
    strongest = others.sort_values("rate", ascending=False, kind="stable").drop_duplicates("query")
    rivals = {row["query"]: row for row in strongest.to_dict("records")}
    rows = []
    for row in queries[queries["outcome"].isin(["miss", "false trigger"])].to_dict("records"):
        listed, rival = manifest.listing[manifest.listed_as], rivals.get(row["query"])
        shared, missing = shared_and_missing(row["query"], listed)
        evidence = [Finding("misfire.shared", words=shared[:6])]
        if missing and row["outcome"] == "miss":
            evidence.append(Finding("misfire.missing", words=missing[:6]))
        if rival:
            evidence.append(Finding("misfire.rival", rival=rival["taker"], rate=rival["rate"]))
        if unseen := crowded_out(manifest):
            cure = Finding("cure.listing" if manifest.traits.shows_descriptions else "cure.name")
            cause, evidence = NOT_LISTED, [unseen]
        elif row["outcome"] == "miss":
            cause, cure = _cause_of_miss(row["query"], _own_entry(manifest), listed, rival)
        else:
            cause, cure = _cause_of_false_trigger(listed, shared)
        taker = rival["taker"] if rival else ""
        rows.append((row["query"], row["outcome"], row["rate"], taker, cause, evidence, cure))
    columns = ["query", "outcome", "rate", "rival", "cause", "evidence", "cure"]
    return pd.DataFrame(rows, columns=columns)


def by_cure(misfires: pd.DataFrame) -> list[tuple[Finding, pd.DataFrame]]:
    """Group the misfires whose cures differ only in their words, the largest group first."""

    def without_words(cure: Finding) -> str:
        return repr([cure.code, {k: v for k, v in cure.values.items() if k != "words"}])

    groups = []
    for _, rows in misfires.groupby(misfires["cure"].map(without_words), sort=False):
        first = rows["cure"].iloc[0]
        words = Counter(word for cure in rows["cure"] for word in cure.values.get("words", ()))
        commonest = [word for word, _ in words.most_common(WORDS_IN_A_CURE)]
        groups.append((Finding(first.code, **first.values | {"words": commonest}), rows))
    return sorted(groups, key=lambda group: -len(group[1]))


def _cause_of_miss(query: str, entry: ListingEntry, listed: str, rival: Any) -> tuple[str, Finding]:
    shared, missing = shared_and_missing(query, listed)
    whole = f"{entry.description} {entry.when_to_use}"
    if len(whole) > MAX_ENTRY and len(shared_and_missing(query, whole)[0]) > len(shared):
        return "description cut", Finding("cure.cut", room=MAX_ENTRY)
    if rival and rival["rate"] >= RIVAL_WINS_AT:
        words = missing[:3] or shared[:6]
        return "a rival won", Finding("cure.rival", rival=rival["taker"], words=words)
    if language(query) not in {*map(language, sentences(listed)), "other"}:
        cure = Finding("cure.language", language=language(query), words=missing[:3])
        return "another language", cure
    if not missing:
        return "no clear cause", Finding("cure.outright")
    cause = "few shared words" if shared else "no shared words"
    return cause, Finding("cure.wording", words=missing[:WORDS_IN_A_CURE])


def _cause_of_false_trigger(listed: str, shared: list[str]) -> tuple[str, Finding]:
    if verbs := generic_verbs(" ".join(shared)):
        return "generic verb", Finding("cure.verb", verb=verbs[0])
    if not EXCLUSION.search(listed):
        return "no exclusion", Finding("cure.exclusion")
    if shared:
        return "shared keywords", Finding("cure.keywords", words=shared[:3])
    return "no clear cause", Finding("cure.narrow")


def sentence_effects(
    queries: pd.DataFrame,
    ablation_rows: pd.DataFrame,
    manifest: Manifest,
    threshold: float = stats.TRIGGERED_AT,
) -> pd.DataFrame:
    """List, for each sentence of the description, the queries whose result changes without it."""
    effects, rows = {"pass": "needs it", "borderline": "moves"}, []
    for sentence, probes in ablation_rows.groupby("sentence", sort=False):
        without = queries["query"].map(probes.groupby("query")["chance"].mean())
        measured = without.notna() & queries["rate"].notna()
        triggered = stats.triggered(without, queries["threshold"].fillna(threshold))
        is_clear = manifest.deterministic | ((without - queries["rate"]).abs() >= CLEAR_CHANGE)
        flipped = queries.assign(without=without)[
            measured & is_clear & (triggered != queries["triggered"])
        ]
        for row in flipped.to_dict("records"):
            effect = effects.get(row["outcome"], "is harmed by it")
            rows.append((sentence, row["query"], effect, row["rate"], row["without"]))
        if flipped.empty:
            nothing = "no query" if measured.all() else "not fully measured"
            rows.append((sentence, nothing, "", None, None))
    rates = ["rate with it", "rate without"]
    frame = pd.DataFrame(rows, columns=["sentence", "query", "effect", *rates])
    return frame.astype(dict.fromkeys(rates, float))


def set_beside(
    queries: pd.DataFrame, other: Summary | None, manifest: Manifest
) -> RunAgreement | None:
    """Measure how far another run of the suite agrees with this one."""
    if not other:
        return None
    theirs = {fold(q.query): q for q in (other.triggers.queries if other.triggers else [])}
    rows = [
        (row["query"], row["expect"], row["rate"], twin.rate, row["triggered"], twin.triggered)
        for row in queries.to_dict("records")
        if row["measured"] and (twin := theirs.get(fold(row["query"]))) and twin.measured
    ]
    if not rows:
        cure = "Give --against a run of this suite."
        raise InputError(f"{other.name} measured none of this run's queries. {cure}")
    shown = ["query", "expect", "rate here", "rate there"]
    both = pd.DataFrame(rows, columns=[*shown, "here", "there"])
    return RunAgreement(
        other=f"{other.model} ({other.backend})",
        agreement=stats.agreement(both["here"], both["there"]),
        disagreements=both.loc[both["here"] != both["there"], shown],
        changed=other.digests.get("skill") != manifest.digests.get("skill"),
    )


def suite_lacks(queries: pd.DataFrame, cases: pd.DataFrame, manifest: Manifest) -> list[Finding]:
    """List what a good suite has and this one does not, such as enough cases."""
    if manifest.quick or manifest.tag:
        return [Finding("lacks.part")]
    found = [] if manifest.manual_only else list(_what_queries_lack(queries, _own_entry(manifest)))
    if (count := len(cases) + len(manifest.holdout.held)) < TOO_FEW_BELOW:
        found.append(Finding("lacks.cases", count=TOO_FEW_BELOW - count))
    if unchecked := int((cases["assertions"] == 0).sum()):
        found.append(Finding("lacks.assertions", count=unchecked))
    if len(cases) and not cases["has_path"].any():
        found.append(Finding("lacks.path"))
    return found


def _what_queries_lack(queries: pd.DataFrame, entry: ListingEntry) -> Iterator[Finding]:
    counts = (
        queries["expect"].value_counts().reindex(["trigger", "skip", "borderline"], fill_value=0)
    )
    for label, count in counts[counts < STARTER_SET_SIZE].items():
        yield Finding(f"lacks.{label}", count=STARTER_SET_SIZE - count, least=STARTER_SET_SIZE)
    labelled = queries[queries["expect"] != "borderline"]
    if labelled.empty:
        return
    if not 0.5 <= counts["trigger"] / max(counts["skip"], 1) <= 2:
        yield Finding("lacks.balance", positives=counts["trigger"], negatives=counts["skip"])
    present = set(labelled["kind"])
    if absent := [kind for some in KINDS.values() for kind in some if kind not in present]:
        yield Finding("lacks.kinds", kinds=absent)
    for scenario, aim in SCENARIOS.items():
        if (share := (labelled["scenario"] == scenario).mean()) < aim / 2:
            yield Finding("lacks.scenario", scenario=scenario, share=share, aim=aim)
    written_in = set(map(language, sentences(entry.description))) - {"other"}
    for tongue in sorted(written_in - set(labelled["language"])):
        yield Finding("lacks.language", language=tongue)
    if drafted := int((queries["labelled_by"] == "model").sum()):
        yield Finding("lacks.review", count=drafted)
