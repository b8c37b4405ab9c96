"""Why a query misfired: the likeliest cause, the evidence for it, and a cure."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from evallib.analyse.triggers import query_rates
from evallib.store.iteration import Iteration
from evallib.store.records import Probe
from evallib.suite.lint_skill import EXCLUSION, generic_verbs
from evallib.suite.listing import BUILT_IN, MAX_ENTRY
from evallib.suite.text import language, sentences, shared_and_missing

SHOWN_WORDS = 6
MOVED = 0.5  # the change of rate that counts as depending on a sentence


def _some(words: Sequence[str]) -> str:
    return ", ".join(f"“{word}”" for word in words[:SHOWN_WORDS]) or "none"


def unseen(iteration: Iteration) -> str | None:
    """Why the agent did not see the description, if it did not."""
    manifest = iteration.manifest
    if (
        not manifest.listed_as
        or manifest.listing.get(manifest.listed_as)
        or not iteration.entry.text
    ):
        return None
    return (
        f"The description was not seen: {len(manifest.entries)} skills overflow the "
        f"{manifest.listing_budget - BUILT_IN:,} characters that the host's listing has for them, "
        "so this one was listed by name alone."
    )


def diagnose(iteration: Iteration, rates: pd.DataFrame) -> pd.DataFrame:
    """One row for each miss and false trigger."""
    rows = []
    for row in rates[rates["outcome"].isin(["miss", "false trigger"])].to_dict("records"):
        seen = iteration.manifest.listing[iteration.manifest.listed_as]
        shared, missing = shared_and_missing(row["query"], seen)
        evidence = f"Shared words: {_some(shared)}. Missing: {_some(missing)}."
        if row["rival"]:
            evidence += f" {row['rival']} loaded at {row['rival_rate']:.0%}."
        if reason := unseen(iteration):
            cause, evidence = "description not listed", reason
            cure = "Shorten the descriptions or install fewer skills. Rewording will not help."
        elif row["outcome"] == "miss":
            cause, cure = _miss(iteration, row, seen, shared, missing)
        else:
            cause, cure = _false_trigger(seen, shared)
        rows.append((row["query"], row["outcome"], row["rate"], cause, evidence, cure))
    return pd.DataFrame(rows, columns=["query", "outcome", "rate", "cause", "evidence", "cure"])


def _miss(
    iteration: Iteration, row: dict[Any, Any], seen: str, shared: list[str], missing: list[str]
) -> tuple[str, str]:
    entry, tongue = iteration.entry, row["language"]
    whole = f"{entry.description} {entry.when_to_use}"
    if len(whole) > MAX_ENTRY and len(shared_and_missing(row["query"], whole)[0]) > len(shared):
        return "description cut", f"Move its words into the first {MAX_ENTRY:,} characters."
    if row["rival_rate"] >= 0.5:
        border = f"Redraw the border with {row['rival']}: say that requests about"
        return (
            "a rival won",
            f"{border} {_some(missing[:3] or shared)} belong here, or relabel the query.",
        )
    if tongue not in {language(sentence) for sentence in sentences(seen)} | {"other"}:
        return (
            "another language",
            f"Add a sentence in {tongue}, with words such as {_some(missing[:3])}.",
        )
    if not missing:
        return "no clear cause", "The words are there. Say outright when to use the skill."
    cause = "few shared words" if shared else "no shared words"
    return cause, f"Add the users' wording to the description: {_some(missing[:4])}."


def _false_trigger(seen: str, shared: list[str]) -> tuple[str, str]:
    exclusion = "Add one exclusion for this kind of request."
    if verbs := generic_verbs(" ".join(shared)):
        return "generic verb", f"Name the input and the output beside {verbs[0]!r}. {exclusion}"
    if not EXCLUSION.search(seen):
        return "no exclusion", exclusion
    if shared:
        return "shared keywords", f"Say what the skill does with {_some(shared[:3])}. {exclusion}"
    return "no clear cause", f"Name the input and the output more narrowly. {exclusion}"


def dependence(
    iteration: Iteration,
    rates: pd.DataFrame,
    ablations: Mapping[str, Mapping[str, Sequence[Probe]]],
) -> pd.DataFrame:
    """For each sentence of the description, the queries whose result changes without it."""
    rows = []
    for sentence, probes in ablations.items():
        without = query_rates(iteration, probes)
        measured = (without["measured"] > 0) & (rates["measured"] > 0)
        clear = iteration.manifest.deterministic | (
            (without["rate"] - rates["rate"]).abs() >= MOVED
        )
        flipped = measured & clear & (without["triggered"] != rates["triggered"])
        for at in rates.index[flipped]:
            effect = {"pass": "needs it", "borderline": "moves"}.get(
                rates["outcome"][at], "is harmed by it"
            )
            rows.append(
                (sentence, rates["query"][at], effect, rates["rate"][at], without["rate"][at])
            )
        if not flipped.any():
            rows.append(
                (sentence, "no query" if measured.all() else "not fully measured", "", None, None)
            )
    columns = ["sentence", "query", "effect", "rate with it", "rate without"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[3:], float))
