"""Tuning one skill: the search and the decision, wired to a run's model and files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.diagnosis import unseen
from evallib.analyse.triggers import chances, is_triggered
from evallib.errors import InputError
from evallib.improve import rewrite
from evallib.improve.apply import apply
from evallib.improve.decision import FRESH, Decision, decide
from evallib.improve.search import Candidate, Search, Unmeasured, measured
from evallib.measure import plan
from evallib.measure.probes import missing, probe
from evallib.measure.run import Run
from evallib.store.files import FORMAT, relative, write_json
from evallib.suite.queries import Query
from evallib.suite.skill import skill_file
from evallib.suite.split import smallest_gain
from evallib.suite.text import clip, plural

COARSE = 25  # points: a set that confirms only larger gains deserves more queries
BODY, SMALL_BODY = 6_000, 800  # characters of the skill that the rewriter reads
DRAFT = "Draft more with `evallib init SKILL --draft`, or in 01_dataset_design."


class Tuning:
    """Making one refuses, before any call, a set or a listing that tuning cannot work with."""

    def __init__(self, run: Run) -> None:
        self.run, self.iteration = run, run.iteration
        self.original = self.iteration.entry.description
        self.sides: dict[str, list[Query]] = {"train": [], "validation": [], "test": []}
        for query in self.iteration.queries:
            if query.expect != "borderline":
                self.sides[self.iteration.manifest.sides[query.key]].append(query)
        self.held_out = self.sides["validation"] + self.sides["test"]
        self._refuse_if_hopeless()
        self.search = Search(
            self.sides["train"], self.sides["validation"], self._probe, self.iteration.repeats
        )
        self.decision = Decision("keep", "Nothing has been compared yet.")
        self.stolen: list[Query] = []
        self.errors: Counter[str] = Counter()
        self.applied = False

    def _refuse_if_hopeless(self) -> None:
        plan.require(self.iteration, ["triggers"])
        if self.iteration.manifest.manual_only:
            raise InputError(
                "This skill sets disable-model-invocation, so no description triggers it."
            )
        if reason := unseen(self.iteration):
            raise InputError(
                f"{reason} No rewrite can help. Shorten descriptions, or list fewer --rivals."
            )
        labels = Counter(query.expect for side in self.sides.values() for query in side)
        needs = []
        for label, wording in (("trigger", "should trigger"), ("skip", "should not")):
            lacking = sum(
                all(q.expect != label for q in self.sides[s]) for s in ("train", "validation")
            )
            needs += [f"{lacking} more that {wording}"] * bool(lacking)
        if needs:
            raise InputError(
                "The set is too small to split: "
                f"{labels['trigger']} should trigger and {labels['skip']} should "
                "not, train and validation each need both "
                "kinds, and near-duplicates stay on one side. "
                f"Add at least {' and '.join(needs)}. {DRAFT}"
            )

    @property
    def fresh(self) -> Sequence[int]:
        """A deterministic model would only repeat itself."""
        return self.iteration.repeats if self.iteration.manifest.deterministic else FRESH

    @property
    def power(self) -> str:
        """The smallest gain that this set can confirm."""
        gain, held_out = (
            smallest_gain(len(self.held_out)),
            plural(len(self.held_out), "held-out query"),
        )
        if not gain:
            return (
                f"With {held_out}, no gain can be confirmed: "
                f"the best outcome is “promising”. {DRAFT}"
            )
        return (
            f"With {held_out}, the smallest gain that can be confirmed is about {gain} points."
            + f" {DRAFT}" * (gain > COARSE)
        )

    def work(self) -> list[plan.Work]:
        """The most that tuning can take."""
        iteration, manifest = self.iteration, self.iteration.manifest
        rewrites = 0 if manifest.candidates else manifest.rounds * len(rewrite.ANGLES)
        texts = [
            self.original,
            *manifest.candidates,
            *(f"{self.original} {n}" for n in range(rewrites)),
        ]
        seen = self.sides["train"] + self.sides["validation"]
        specs = [
            spec for text in texts for spec in iteration.probe_specs(seen, iteration.repeats, text)
        ]
        for text in (texts[0], texts[-1]):
            specs += iteration.probe_specs(self.held_out, self.fresh, text)
        specs += iteration.probe_specs(iteration.suite.rivals_queries, iteration.repeats, texts[-1])
        specs = missing(iteration, list({spec.key: spec for spec in specs}.values()))
        work = plan.probing(self.run, specs, f"at most {plural(len(specs), 'probe')}")
        read, written = (400, 100) if self.run.agent.small else (3_000, 600)
        asks = plan.Work(
            plural(rewrites, "rewrite"),
            self.run.agent,
            rewrites,
            read * rewrites,
            written * rewrites,
        )
        return work + [asks] * bool(rewrites)

    def _probe(
        self, text: str, queries: Sequence[Query], repeats: Sequence[int]
    ) -> dict[str, float]:
        texts = [candidate.text for candidate in self.search.candidates]
        label = f"Candidate {texts.index(text)}" if text != self.original else "Original"
        probes = probe(self.run, self.iteration.probe_specs(queries, repeats, text), label)
        right = {}
        for query in queries:
            errors = [one.error for one in probes[query.text] if one.error]
            self.errors.update(f"probes: {error}" for error in errors)
            if len(errors) < len(repeats) and "not run" not in errors:
                rate = chances(probes[query.text]).get(self.iteration.manifest.listed_as, 0)
                rate = is_triggered(query, rate) if self.iteration.manifest.deterministic else rate
                right[query.text] = float(rate if query.expect == "trigger" else 1 - rate)
        return right

    def _rewrite(self, number: int, leader: Candidate) -> list[str]:
        if by_hand := self.iteration.manifest.candidates:
            return [" ".join(text.split()) for text in by_hand]
        skill, agent = self.iteration.skill(), self.run.agent
        body = rewrite.without(
            self.held_out, skill.body[: SMALL_BODY if agent.small else BODY] if skill else ""
        )
        rivals = [
            r.model_copy(update={"description": rewrite.without(self.held_out, r.description)})
            for r in self.iteration.rivals
        ]
        specs = rewrite.rewrite_specs(
            self.iteration.manifest.skill,
            body,
            rivals,
            self.sides["train"],
            leader,
            self.search.candidates,
            number,
        )
        replies = self.run.each("Rewriting", self.run.ask, specs, self.run.workers(agent))
        self.errors.update(f"rewrites: {reply.error}" for reply in replies if reply and reply.error)
        if not (texts := [reply.text for reply in replies if reply and not reply.error]):
            raise Unmeasured
        return [rewrite.description_in(text) for text in texts]

    def _fault(self, text: str) -> str:
        listed = self.iteration.listing(text)[self.iteration.manifest.listed_as]
        fault = rewrite.fault(text, self.original, self.iteration.queries)
        return fault or ("" if listed else "rejected: too long for the host's listing")

    def explore(self) -> pd.DataFrame:
        """Rewrite and probe, round by round. Gives a row for each description."""
        by_hand = bool(self.iteration.manifest.candidates)
        rounds = 1 if by_hand else self.iteration.manifest.rounds
        self.search.run(self.original, self._rewrite, rounds, self._fault, by_hand=by_hand)
        best = self.search.best
        rows = [
            (
                n,
                c.round,
                c.train,
                c.validation,
                c.fate or ("original" if not n else "chosen" * (c is best)),
                c.text,
            )
            for n, c in enumerate(self.search.candidates)
        ]
        table = pd.DataFrame(
            rows, columns=["number", "round", "train", "validation", "fate", "description"]
        )
        return table.astype({"train": float, "validation": float})

    def confirm(self) -> Decision:
        """Probe the winner and the original afresh, and see that the winner steals nothing."""
        try:
            if not self.search.complete:
                raise Unmeasured
            self.decision = decide(self.search, self.sides["test"], self._probe, self.fresh)
            if self.decision.verdict != "keep" and self.search.best:
                self.stolen = self._stolen(self.search.best.text)
        except Unmeasured:
            self.search.complete = False
            self.errors = self.errors or Counter(["probes: not run"])
            cause = self.run.ledger.capped or "calls failed or were not made"
            self.decision = Decision(
                "keep", f"No improvement was shown: {cause}. Carry on with --resume."
            )
        if self.stolen:
            first = self.stolen[0]
            self.decision.verdict, self.decision.more_queries = "keep", None
            self.decision.reason = (
                "The best rewrite is ahead on this skill's queries, "
                f"but it steals {len(self.stolen)} of its rivals', "
                f"such as “{clip(first.text, 60)}” from {first.rival}."
            )
        return self.decision

    def _stolen(self, text: str) -> list[Query]:
        """The rivals' positives that load the winner but not the original, on fresh probes."""
        theirs = self.iteration.suite.rivals_queries
        left = measured(self._probe, text, theirs, self.iteration.repeats)
        suspects = [query for query in theirs if left[query.text] <= 0.5]
        before, after = (
            measured(self._probe, one, suspects, self.fresh) for one in (self.original, text)
        )
        return [q for q in suspects if before[q.text] - after[q.text] >= 0.5 >= after[q.text]]

    @property
    def candidate(self) -> str | None:
        return self.search.best.text if self.search.best else None

    @property
    def stealing(self) -> str:
        theirs = len(self.iteration.suite.rivals_queries)
        if self.stolen:
            return "Yes: " + "; ".join(f"“{clip(q.text)}” from {q.rival}" for q in self.stolen)
        if self.decision.verdict == "keep":
            return "This was not checked, as there is no rewrite to adopt."
        return (
            f"No: it took none of the {theirs} requests of theirs that were tried."
            if theirs
            else "Unknown: no rival has queries of its own."
        )

    def figures(self) -> pd.DataFrame:
        """The share of queries that come out right on fresh probes. Test's is the one to report."""
        before, after = self.decision.before, self.decision.after
        rows = [
            (
                side,
                *(stats.mean_rate([rates[q.text] for q in queries]) for rates in (before, after)),
                note,
            )
            for side, note in (
                ("test", "never used to choose: report this"),
                ("validation", "chose the winner, so it may flatter"),
            )
            if before and (queries := self.sides[side])
        ]
        return pd.DataFrame(rows, columns=["side", "original", "rewrite", "note"])

    def flips(self) -> pd.DataFrame:
        """The queries that the winner fixed or broke."""
        best = self.search.best
        before = self.search.candidates[0].right | self.decision.before if best else {}
        after = best.right | self.decision.after if best else {}
        if best and not self.decision.before and self.search.complete:
            before, after = (
                rates | self._probe(text, self.sides["validation"], self.iteration.repeats)
                for rates, text in ((before, self.original), (after, best.text))
            )
        rows = [
            (
                "fixed" if after[q.text] > 0.5 else "broken",
                q.text,
                q.expect,
                side,
                before[q.text],
                after[q.text],
            )
            for side, queries in self.sides.items()
            for q in queries
            if q.text in after and (before[q.text] > 0.5) != (after[q.text] > 0.5)
        ]
        return pd.DataFrame(
            sorted(rows),
            columns=["change", "query", "expect", "side", "right before", "right after"],
        )

    def apply(self) -> str:
        """Write the rewrite into SKILL.md if the settings ask for it. Says what happened."""
        settings, verdict = self.run.settings, self.decision.verdict
        if verdict == "keep" or not self.candidate:
            return "SKILL.md is unchanged."
        if not (
            self.run.measuring
            and settings.apply
            and (verdict == "adopt" or settings.accept_promising)
        ):
            flags = "--resume --apply" + " --accept-promising" * (verdict == "promising")
            return (
                "SKILL.md is unchanged. "
                f"To write the rewrite into it, at no further cost, add {flags}."
            )
        source = self.iteration.source("skill")
        if not source or not (file := skill_file(source)):
            raise InputError("The skill's folder has moved. Paste the description in by hand.")
        apply(file, self.original, self.candidate, self.iteration.folder / "SKILL.before.md")
        self.applied = True
        return (
            "SKILL.md now has the new description. "
            "The old file is SKILL.before.md, beside this report."
        )

    def save(self, applying: str) -> None:
        decision, manifest = self.decision, self.iteration.manifest
        in_use = self.candidate if decision.verdict == "adopt" or self.applied else self.original
        figures = {
            row["side"]: {k: asdict(row[k]) for k in ("original", "rewrite")}
            for row in self.figures().to_dict("records")
        }
        summary = {
            "format": FORMAT,
            "complete": self.search.complete and not self.errors,
            "decision": decision.verdict,
            "description": in_use,
            "candidate": self.candidate,
            "original": self.original,
            "reason": decision.reason,
            "stopped": self.search.stopped,
            "applied": self.applied,
            "applying": applying,
            "p": decision.p,
            "more_queries": decision.more_queries,
            "figures": figures,
            "stolen": [{"query": query.text, "rival": query.rival} for query in self.stolen],
            "candidates": [
                {k: v for k, v in asdict(c).items() if k != "right"} for c in self.search.candidates
            ],
            "skill": manifest.skill,
            "backend": manifest.backend,
            "model": manifest.model,
            "iteration": relative(self.iteration.folder, self.run.out),
            "report": "report.html",
            "not_measured": dict(self.errors),
            "usage": self.iteration.usage.model_dump(),
        }
        write_json(self.run.out / "tuning.json", summary)
