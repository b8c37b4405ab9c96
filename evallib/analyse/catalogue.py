"""A whole catalogue: which skills collide, and what to fix first."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from evallib.analyse.figures import Finding
from evallib.store.iteration import Manifest
from evallib.suite.listing import SMALL_BUDGET, shown
from evallib.suite.text import clip, shared_and_missing


def collisions(thefts: pd.DataFrame, listing: Mapping[str, str]) -> pd.DataFrame:
    """Pairs of skills, by how many requests cross between them."""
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
    """Which skills the host's listing has no room to describe."""
    lost = [name for name, text in shown(manifest.entries, manifest.budget).items() if not text]
    counts = {"count": len(lost), "of": len(manifest.entries)}
    if manifest.neighbours:
        return Finding("crowding.neighbours", **counts)
    in_small = sum(not text for text in shown(manifest.entries, SMALL_BUDGET).values())
    budgets = {"budget": manifest.budget, "small_budget": SMALL_BUDGET}
    return Finding("crowding.together", names=lost, in_small=in_small, **counts, **budgets)


def fixes(skills: pd.DataFrame, thefts: pd.DataFrame, queries: pd.DataFrame) -> pd.DataFrame:
    """Skills ranked by the requests that go wrong because of them."""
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
        if cures := _cures(skill, taken[name], lost[name]):
            of_others = {t["query"] for t in taken[name] if (name, t["query"]) not in own}
            rows.append((name, skill["missed"] + skill["false triggers"] + len(of_others), cures))
    table = pd.DataFrame(rows, columns=["skill", "wrong requests", "what to do"])
    return table.sort_values("wrong requests", ascending=False, kind="stable")


def _cures(skill: Any, taken: list[Any], lost: list[Any]) -> list[Finding]:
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
