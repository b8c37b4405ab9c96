"""A whole catalogue: whose requests each skill takes, and what to fix first."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evallib.analyse.stats import wilson
from evallib.analyse.summary import QUERY_KEYS, records
from evallib.analyse.triggers import TRIGGERED_AT, chances, rate_table, trigger_metrics
from evallib.measure.gaps import describe, gaps
from evallib.store.files import FORMAT, relative, write_json
from evallib.store.iteration import Iteration
from evallib.store.records import Probe
from evallib.suite.listing import NEAREST_FROM, SMALL_BUDGET, shown
from evallib.suite.queries import Query
from evallib.suite.text import clip, plural, shared_and_missing

NO_SKILL, MAPPED = "(no skill)", 60
SKILL_COLUMNS = [
    "skill",
    "recall",
    "quiet",
    "missed",
    "false triggers",
    "steals",
    "listed",
    "characters",
]


class Catalogue:
    """A skill steals a request when it loads for another's positive that is not also its own."""

    def __init__(self, iteration: Iteration, probes: Mapping[str, Sequence[Probe]]) -> None:
        self.iteration = iteration
        asked = {query.key: probes[query.text] for query in iteration.queries}
        self.own: dict[str, dict[str, Query]] = defaultdict(dict)
        for query in iteration.suite.queries:
            self.own[query.skill or ""].setdefault(query.key, query)
        self.probes: dict[str, Mapping[str, Sequence[Probe]]] = {  # by owner, then by query
            owner: iteration.probes(iteration.probe_specs(own.values(), iteration.repeats))
            if iteration.manifest.neighbours
            else {query.text: asked[key] for key, query in own.items()}
            for owner, own in self.own.items()
        }
        self.loads = self._loads()
        self.thefts = self.loads[self.loads["stolen"]]
        self.results: list[dict[str, Any]] = []  # by skill and query, for the gate
        self.skills = self._skills()

    def _loads(self) -> pd.DataFrame:
        """A row for each measured positive and each skill that took it."""
        rows = []
        for owner, queries in self.own.items():
            for key, query in queries.items():
                probes = self.probes[owner][query.text]
                if query.expect != "trigger" or all(probe.error for probe in probes):
                    continue
                takers = [s for s, rate in chances(probes).items() if rate >= TRIGGERED_AT]
                for taker in takers or [NO_SKILL]:
                    claim = self.own.get(taker, {}).get(key)
                    stolen = taker != NO_SKILL and (claim is None or claim.expect == "skip")
                    rows.append((owner, taker, query.text, stolen))
        return pd.DataFrame(rows, columns=["owner", "taker", "query", "stolen"]).astype(
            {"stolen": bool}
        )

    def _skills(self) -> pd.DataFrame:
        manifest, rows = self.iteration.manifest, []
        steals = Counter(self.thefts["taker"])
        for entry in manifest.entries:
            rates = rate_table(
                list(self.own.get(entry.name, {}).values()),
                self.probes.get(entry.name, {}),
                entry.name,
                {},
            )
            self.results += [row | {"skill": entry.name} for row in records(rates[QUERY_KEYS])]
            metrics, outcomes = trigger_metrics(rates), Counter(rates["outcome"])
            listed = "whole" if manifest.listing[entry.name] else "name only"
            counts = (outcomes["miss"], outcomes["false trigger"], steals[entry.name])
            rows.append(
                (entry.name, metrics.recall, metrics.quiet, *counts, listed, len(entry.text))
            )
        return pd.DataFrame(rows, columns=SKILL_COLUMNS)

    @property
    def headline(self) -> str:
        manifest, asked = (
            self.iteration.manifest,
            len(self.loads.drop_duplicates(["owner", "query"])),
        )
        home = wilson(int((self.loads["owner"] == self.loads["taker"]).sum()), asked)
        untested = sum(entry.name not in self.own for entry in manifest.entries)
        missing = gaps(self.iteration, manifest.parts)
        how = "each with its nearest rivals" if manifest.neighbours else "together"
        return (
            f"{len(manifest.entries)} skills were listed {how} on {manifest.model}"
            f"{', a proxy for Claude' * (manifest.backend == 'local')}. "
            f"**{home}** of requests reached their own "
            "skill, and another skill took "
            f"{len(self.thefts.drop_duplicates(['owner', 'query']))}. "
            f"Skills with no queries: {untested}. {describe(missing) if missing else ''}"
        )

    @property
    def crowding(self) -> str:
        manifest = self.iteration.manifest
        lost = [
            name
            for name, text in shown(manifest.entries, manifest.listing_budget).items()
            if not text
        ]
        if manifest.neighbours:
            return (
                f"Installed all at once, **{len(lost)} of "
                f"{len(manifest.entries)}** would be listed "
                "by name alone. So each was measured among its nearest rivals, as many as fit."
            )
        small = sum(not text for text in shown(manifest.entries, SMALL_BUDGET).values())
        return (
            f"With a budget of {manifest.listing_budget:,} "
            f"characters, **{len(lost)} of {len(manifest.listing)}** "
            f"are listed by name alone{': ' * bool(lost)}{', '.join(lost)}. With a 200k context's "
            f"{SMALL_BUDGET:,}, it would be {small}."
        )

    def confusion(self) -> pd.DataFrame:
        """For each owner, the share of its positives that each skill took."""
        names = [entry.name for entry in self.iteration.manifest.entries]
        loads = self.loads
        if len(names) > NEAREST_FROM:  # a readable map has room only for the worst collisions
            pairs = self.thefts.value_counts(["owner", "taker"]).index
            worst = list(dict.fromkeys(name for pair in pairs.tolist() for name in pair))
            loads = loads[loads["owner"].isin(names := sorted(worst[:MAPPED]))]
        counts = pd.crosstab(loads["owner"], loads["taker"])
        asked = loads.groupby("owner")["query"].nunique()
        return counts.reindex(columns=[*names, NO_SKILL], fill_value=0).div(asked, axis=0)

    def collisions(self) -> pd.DataFrame:
        """Pairs of skills, by how many requests cross between them."""
        listing, pairs = self.iteration.manifest.listing, defaultdict(list)
        for theft in self.thefts.to_dict("records"):
            pairs[frozenset((theft["owner"], theft["taker"]))].append(theft)
        rows = []
        for pair, thefts in sorted(
            pairs.items(), key=lambda item: (-len(item[1]), sorted(item[0]))
        ):
            [(taker, taken)] = Counter(theft["taker"] for theft in thefts).most_common(1)
            [owner] = pair - {taker}
            example = next(theft["query"] for theft in thefts if theft["taker"] == taker)
            shared = ", ".join(shared_and_missing(listing[taker], listing[owner])[0][:6])
            rows.append((taker, owner, taken, len(thefts) - taken, shared, clip(example, 120)))
        return pd.DataFrame(
            rows, columns=["skill", "takes from", "takes", "loses back", "shared words", "example"]
        )

    def thieves(self) -> pd.DataFrame:
        rows = [
            (taker, group["query"].nunique(), ", ".join(group["owner"].value_counts().index))
            for taker, group in self.thefts.groupby("taker")
        ]
        table = pd.DataFrame(rows, columns=["skill", "requests taken", "from"])
        return table.sort_values("requests taken", ascending=False, kind="stable")

    def fixes(self) -> pd.DataFrame:
        """Skills ranked by the requests that go wrong because of them."""
        rows, unseen = [], self.skills[self.skills["listed"] != "whole"]
        if len(unseen):
            cure = "Shorten descriptions or install fewer skills: no wording of theirs can help."
            names = f"{plural(len(unseen), 'skill')} listed by name alone"
            wrong = int(unseen["missed"].sum() + unseen["false triggers"].sum())
            rows.append((names, wrong, f"{cure} They are {clip(', '.join(unseen['skill']), 400)}."))
        thefts = self.thefts[~self.thefts["owner"].isin(unseen["skill"])]
        for row in self.skills.drop(unseen.index).to_dict("records"):
            name, cures = row["skill"], []
            taken = thefts[thefts["taker"] == name]
            if len(taken):
                victim = taken["owner"].value_counts().index[0]
                cures.append(
                    f"It takes {plural(len(taken), 'request')} of others: "
                    f"exclude what {victim} does."
                )
            if row["missed"]:
                winners = thefts[thefts["owner"] == name]["taker"].value_counts().index
                cure = (
                    f"redraw its border with {winners[0]}"
                    if len(winners)
                    else "add its users' wording"
                )
                cures.append(f"It misses {row['missed']} of its {row['recall'].n}: {cure}.")
            if row["false triggers"]:
                cures.append(
                    f"It fires on {row['false triggers']} of its "
                    f"{row['quiet'].n} negatives: add an exclusion."
                )
            beyond_own = set(taken["query"]) - {q.text for q in self.own.get(name, {}).values()}
            if cures:
                rows.append(
                    (name, row["missed"] + row["false triggers"] + len(beyond_own), " ".join(cures))
                )
        table = pd.DataFrame(rows, columns=["skill", "wrong requests", "what to do"])
        return table.sort_values("wrong requests", ascending=False, kind="stable")

    def save(self, folder: Path) -> None:
        iteration, manifest = self.iteration, self.iteration.manifest
        skills: list[dict[str, Any]] = [
            row
            | {"recall": row["recall"].value, "quiet": row["quiet"].value}
            | {"positives": row["recall"].n, "negatives": row["quiet"].n}
            for row in records(self.skills)
        ]
        tables = {
            "skills": skills,
            "collisions": records(self.collisions()),
            "fixes": records(self.fixes()),
        }
        missing = gaps(iteration, manifest.parts)
        summary = {
            "format": FORMAT,
            "complete": not missing,
            "catalogue": manifest.skill,
            "skill": manifest.skill,
            "name": iteration.folder.name,
            "created": manifest.created,
            "deterministic": manifest.deterministic,
            "triggers": {
                "listing": manifest.listing,
                "descriptions": iteration.crowded_out(manifest.listing),
                "queries": self.results,
            },
            "backend": manifest.backend,
            "model": manifest.model,
            "iteration": relative(iteration.folder, folder),
            "report": "report.html",
            "queries": len(iteration.queries),
            **{
                name: [{k.replace(" ", "_"): v for k, v in row.items()} for row in rows]
                for name, rows in tables.items()
            },
            "not_measured": dict(missing),
            "usage": iteration.usage.model_dump(),
        }
        write_json(folder / "catalogue.json", summary)
