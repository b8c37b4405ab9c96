"""Explains why a query loaded the wrong skill or none, and which kinds of query are missing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.figures import TOO_FEW_BELOW, Finding, RunAgreement
from evallib.errors import InputError
from evallib.store.iteration import Manifest
from evallib.store.summary import NOTABLE, Summary
from evallib.suite.lint import EXCLUSION, generic_verbs
from evallib.suite.listing import BUILT_IN, MAX_ENTRY, SMALL_BUDGET, ListingEntry, shown
from evallib.suite.queries import KINDS, SCENARIOS
from evallib.suite.text import clip, fold, language, sentences, shared_and_missing

STARTER_SET_SIZE = 5  # queries of each label
RIVAL_WINS_AT = 0.5  # a rival skill has taken a query if it loads at least this often
CLEAR_CHANGE = 0.5  # the change of rate that counts as depending on a sentence
NOT_LISTED = "description not listed"


def _own_entry(manifest: Manifest) -> ListingEntry:
    return next(entry for entry in manifest.entries if entry.name == manifest.listed_as)


def crowded_out(manifest: Manifest) -> Finding | None:
    """Give a finding if the host listed the skill by name alone, without its description."""
    if not manifest.listed_as or manifest.listing.get(manifest.listed_as):
        return None
    if not manifest.traits.shows_descriptions:
        return Finding("name-only")
    room = manifest.budget - BUILT_IN
    found = Finding("crowded-out", skills=len(manifest.entries), room=room)
    return found if _own_entry(manifest).text else None


def misfires(queries: pd.DataFrame, takers: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """List each miss and false trigger, with its likeliest cause, the evidence and a cure."""
    others = takers[(takers["taker"] != manifest.listed_as) & (takers["rate"] >= NOTABLE)]
    strongest = others.sort_values("rate", ascending=False, kind="stable").drop_duplicates("query")
    rivals = {row["query"]: row for row in strongest.to_dict("records")}
    rows = []
    for row in queries[queries["outcome"].isin(["miss", "false trigger"])].to_dict("records"):
        listed, rival = manifest.listing[manifest.listed_as], rivals.get(row["query"])
        shared, missing = shared_and_missing(row["query"], listed)
        evidence = [Finding("misfire.words", shared=shared[:6], missing=missing[:6])]
        if rival:
            evidence.append(Finding("misfire.rival", rival=rival["taker"], rate=rival["rate"]))
        if unseen := crowded_out(manifest):
            cure = Finding("cure.listing" if manifest.traits.shows_descriptions else "cure.name")
            cause, evidence = NOT_LISTED, [unseen]
        elif row["outcome"] == "miss":
            cause, cure = _cause_of_miss(row["query"], _own_entry(manifest), listed, rival)
        else:
            cause, cure = _cause_of_false_trigger(listed, shared)
        if manifest.traits.proxy and not unseen:
            cure = Finding("cure.on-host", cure=cure)
        rows.append((row["query"], row["outcome"], row["rate"], cause, evidence, cure))
    return pd.DataFrame(rows, columns=["query", "outcome", "rate", "cause", "evidence", "cure"])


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
    return cause, Finding("cure.wording", words=missing[:4])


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
    if manifest.quick:
        return [Finding("lacks.quick")]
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
    if short := [
        Finding(f"lacks.{k}", count=STARTER_SET_SIZE - n)
        for k, n in counts.items()
        if n < STARTER_SET_SIZE
    ]:
        yield Finding("lacks.starter", short=short)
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


# A whole catalogue


def collisions(thefts: pd.DataFrame, listing: Mapping[str, str]) -> pd.DataFrame:
    """Rank the pairs of skills in a catalogue by how many of each other's requests they take."""
    pairs = defaultdict(list)
    for theft in thefts.to_dict("records"):
        pairs[frozenset((theft["skill"], theft["taker"]))].append(theft)
    rows = []
    for pair, crossing in sorted(pairs.items(), key=lambda item: (-len(item[1]), sorted(item[0]))):
        [(taker, taken)] = Counter(theft["taker"] for theft in crossing).most_common(1)
        [owner] = pair - {taker}
        example = next(theft["query"] for theft in crossing if theft["taker"] == taker)
        shared, _ = shared_and_missing(listing.get(taker, ""), listing.get(owner, ""))
        rows.append(
            (taker, owner, taken, len(crossing) - taken, ", ".join(shared[:6]), clip(example, 120))
        )
    columns = ["skill", "takes from", "takes", "loses back", "shared words", "example"]
    return pd.DataFrame(rows, columns=columns)


def crowding(manifest: Manifest) -> Finding:
    """Give the finding on which skills the host's listing has no room to describe."""
    lost = [name for name, text in shown(manifest.entries, manifest.budget).items() if not text]
    counts = {"count": len(lost), "of": len(manifest.entries)}
    if manifest.neighbours:
        return Finding("crowding.neighbours", **counts)
    in_small = sum(not text for text in shown(manifest.entries, SMALL_BUDGET).values())
    budgets = {"budget": manifest.budget, "small_budget": SMALL_BUDGET}
    return Finding("crowding.together", names=lost, in_small=in_small, **counts, **budgets)


def fixes(skills: pd.DataFrame, thefts: pd.DataFrame, queries: pd.DataFrame) -> pd.DataFrame:
    """Rank a catalogue's skills by the requests that go wrong because of them, with cures."""
    rows: list[tuple[Any, int, list[Finding]]] = []
    unseen = skills[skills["listed"] != "whole"]
    if len(unseen):
        wrong = int(unseen["missed"].sum() + unseen["false triggers"].sum())
        cure = Finding("fix.listing", names=", ".join(unseen["skill"]))
        rows.append((Finding("fix.unlisted", count=len(unseen)), wrong, [cure]))
    taken, lost = defaultdict(list), defaultdict(list)
    for theft in thefts[~thefts["skill"].isin(unseen["skill"])].to_dict("records"):
        taken[theft["taker"]].append(theft)
        lost[theft["skill"]].append(theft)
    own = set(zip(queries["skill"], queries["query"], strict=True))
    for skill in skills.drop(unseen.index).to_dict("records"):
        name = skill["skill"]
        if cures := _cures_for_skill(skill, taken[name], lost[name]):
            of_others = {t["query"] for t in taken[name] if (name, t["query"]) not in own}
            rows.append((name, skill["missed"] + skill["false triggers"] + len(of_others), cures))
    table = pd.DataFrame(rows, columns=["skill", "wrong requests", "what to do"])
    return table.sort_values("wrong requests", ascending=False, kind="stable")


def _cures_for_skill(skill: Any, taken: list[Any], lost: list[Any]) -> list[Finding]:
    cures = []
    if taken:
        [(victim, _)] = Counter(theft["skill"] for theft in taken).most_common(1)
        cures.append(Finding("fix.takes", count=len(taken), victim=victim))
    misses = {"count": skill["missed"], "of": skill["recall"].n}
    if skill["missed"] and lost:
        [(winner, _)] = Counter(theft["taker"] for theft in lost).most_common(1)
        cures.append(Finding("fix.loses", winner=winner, **misses))
    elif skill["missed"]:
        cures.append(Finding("fix.misses", **misses))
    if false := skill["false triggers"]:
        cures.append(Finding("fix.fires", count=false, of=skill["true negative rate"].n))
    return cures
