"""The search for one skill's description, wired to a run's model and files."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from evallib.analyse.figures import Finding
from evallib.analyse.queries import crowded_out
from evallib.errors import Incomplete, InputError
from evallib.improve import growing, rewrite
from evallib.improve.apply import apply
from evallib.improve.search import BaseSearch, Candidate
from evallib.measure import consent, plan
from evallib.measure.probes import probe
from evallib.measure.run import Run
from evallib.runner.cells import replayed
from evallib.store.drafts import Drafts
from evallib.store.files import restore, save
from evallib.store.records import NOT_RUN
from evallib.store.summary import SUMMARY_FILES, QueryResult
from evallib.store.workspace import Shared
from evallib.suite.names import Label
from evallib.suite.queries import Query
from evallib.suite.skill import skill_file
from evallib.suite.split import smallest_gain, split
from evallib.suite.text import clip, plural

COARSE = 25  # points: a set that confirms only larger gains deserves more queries
GROWN = 80  # labelled queries; fewer often fail to confirm a gain of 25 points
LABELS = "labels.json"
TYPED: dict[str, Label] = {"y": "trigger", "n": "skip", "?": "borderline"}
BODY = 6_000  # characters of the skill that the rewriter reads


class _Earlier(BaseModel):
    candidate: str | None = None


class _Labels(BaseModel):
    labels: dict[str, Label] = {}


class Search(BaseSearch):
    """Making one refuses, before any call, a set or a listing that tuning cannot work with."""

    def __init__(self, run: Run) -> None:
        self.run = run
        iteration, manifest = run.iteration, run.iteration.manifest
        rounds = 0 if manifest.candidate else manifest.rounds
        super().__init__(iteration.entry.description, self._sides(), iteration.repeats, rounds)
        if manifest.deterministic:  # it would only repeat itself
            self.fresh_repeats = iteration.repeats
        self.own_candidates = [" ".join(text.split()) for text in manifest.candidate]
        self.rivals_queries = iteration.suite.rivals_queries
        self.errors: Counter[str] = Counter()
        self.applied = False
        self._refuse_if_hopeless()

    def _sides(self) -> dict[str, list[Query]]:
        sides: dict[str, list[Query]] = {"train": [], "validation": [], "test": []}
        for query in self.run.iteration.queries:
            if query.expect != "borderline":
                sides[self.run.iteration.manifest.sides[query.key]].append(query)
        return sides

    @property
    def unseen(self) -> list[Query]:
        return [*self.sides["validation"], *self.sides["test"]]

    @property
    def to_draft(self) -> int:
        """How many queries --grow has still to add."""
        manifest, have = self.run.iteration.manifest, sum(map(len, self.sides.values()))
        return max(0, GROWN - have) if manifest.grow and not manifest.grown else 0

    def _grow(self) -> None:
        iteration = self.run.iteration
        try:
            new = growing.grow(self.run, queries=self.to_draft, labelled=True).queries
        except Incomplete:
            self.errors[f"drafts: {self.stopped_by}"] += 1
            return
        iteration.suite.queries += new
        with Shared.editing(growing.workspace_of(self.run)) as shared:
            shared.sides = split(iteration.suite.queries, shared.sides | iteration.manifest.sides)
            iteration.manifest.sides = {q.key: shared.sides[q.key] for q in iteration.suite.queries}
        iteration.manifest.grown, self.sides = True, self._sides()
        self._refuse_if_hopeless()

    def _refuse_if_hopeless(self) -> None:
        manifest = self.run.iteration.manifest
        plan.require(self.run.iteration, ["triggers"])
        if folders := [text for text in self.own_candidates if os.path.isdir(text)]:
            raise InputError(
                f"--candidate {folders[0]} is a folder. To compare its body, add --body."
            )
        if manifest.manual_only:
            raise InputError(
                "This skill sets disable-model-invocation, so no description loads it."
            )
        if not manifest.traits.shows_descriptions:
            raise InputError(
                f"{manifest.backend} shows its model only a skill's name, so no description can "
                "change what loads. Tune on another --backend."
            )
        if crowded_out(manifest):
            raise InputError(
                f"With {len(manifest.entries)} skills the host's listing is full, and this one is "
                "listed by name alone. No rewrite can help: shorten descriptions, or list fewer "
                "--rivals."
            )
        needs = []
        for label, wording in (("trigger", "should trigger"), ("skip", "should not")):
            labels = [{q.expect for q in self.sides[side]} for side in ("train", "validation")]
            if lacking := sum(label not in present for present in labels):
                needs.append(f"{lacking} more that {wording}")
        if needs and not self.to_draft:
            raise InputError(
                "The set is too small to split: train and validation each need both kinds of "
                f"query, and near-duplicates stay on one side. Add at least "
                f"{' and '.join(needs)}, or add --grow to have them drafted."
            )

    @property
    def power(self) -> list[Finding]:
        """The smallest gain that this set can confirm."""
        count = len(self.unseen) + self.to_draft // 2
        gain = smallest_gain(count)
        found = Finding("tuning.power" if gain else "tuning.no-power", count=count, gain=gain)
        return [found] if gain and gain <= COARSE else [found, Finding("tuning.draft-more")]

    def work(self) -> list[plan.Work]:
        """The most that tuning can still take."""
        if not replayed(Search, self.run, "03_description_tuning").gaps:
            return []
        specs_of, rewrites = self.run.iteration.probe_specs, self.rounds * len(rewrite.ANGLES)
        stand_ins = [f"{self.original} {number}" for number in range(rewrites)]
        texts = [self.original, *self.own_candidates, *stand_ins]
        to_come = [Query(text=f"{'word ' * 20}{n}", expect="skip") for n in range(self.to_draft)]
        seen = [*self.sides["train"], *self.sides["validation"], *to_come[len(to_come) // 5 :]]
        specs = [spec for text in texts for spec in specs_of(seen, self.repeats, text)]
        for text in (texts[0], texts[-1]):
            specs += specs_of([*self.unseen, *to_come[::2]], self.fresh_repeats, text)
        specs += specs_of(self.rivals_queries, self.repeats, texts[-1])
        writing = plan.estimate(plural(rewrites, "rewrite"), self.run.writer, {"rewrite": rewrites})
        drafting = growing.work(self.run, self.to_draft, 0)
        return drafting + plan.probing(self.run, specs, "at most ") + writing

    def announce(self) -> None:
        if self.run.settings.measure and not self.run.agreed:
            plan.announce(self.run, *self.work())
        if self.run.measuring and self.to_draft:
            self._grow()
        if self.run.measuring:
            self.run.iteration.save()

    def right(
        self, text: str, queries: Sequence[Query], repeats: Sequence[int]
    ) -> dict[str, float]:
        iteration, manifest = self.run.iteration, self.run.iteration.manifest
        if self.to_draft:
            raise Incomplete
        number = [candidate.text for candidate in self.candidates].index(text)
        specs = iteration.probe_specs(queries, repeats, text)
        probe(self.run, specs, f"Candidate {number}" if number else "Original")
        probes, right = iteration.probes(specs), {}
        for query in queries:
            errors = [one.error for one in probes[query.text] if one.error]
            self.errors.update(f"probes: {error}" for error in errors)
            result = QueryResult.of(query, probes[query.text], manifest.listed_as)
            if result.rate is not None and NOT_RUN not in errors:
                rate = float(result.triggered) if manifest.deterministic else result.rate
                right[query.text] = rate if query.expect == "trigger" else 1 - rate
        if len(right) < len(queries):
            raise Incomplete
        return right

    def rewrite(self, leader: Candidate, failures: Sequence[Query], number: int) -> list[str]:
        run, skill = self.run, self.run.iteration.skill()
        room = run.iteration.manifest.traits.room(BODY, 1 / 15)
        body = rewrite.without(self.unseen, skill.body[:room] if skill else "")
        rivals = [
            rival.model_copy(
                update={"description": rewrite.without(self.unseen, rival.description)}
            )
            for rival in run.iteration.rivals
        ]
        name = run.iteration.manifest.skill
        specs = rewrite.rewrite_specs(name, body, rivals, failures, leader, self.candidates, number)
        workers = run.workers(run.writer) if run.measuring else 1
        replies = [reply for reply in run.each("Rewriting", run.ask, specs, workers) if reply]
        self.errors.update(f"rewrites: {reply.error}" for reply in replies if reply.error)
        if not (texts := [reply.text for reply in replies if not reply.error]):
            raise Incomplete
        return [rewrite.description_in(text) for text in texts]

    def persons_labels(self, queries: Sequence[Query]) -> dict[str, Label]:
        """Those that were given before, and those that somebody at the terminal gives now."""
        known = (restore(self.run.iteration.folder / LABELS, _Labels) or _Labels()).labels
        unasked = [query for query in queries if query.text not in known]
        for number, query in enumerate(unasked if self.run.measuring else (), 1):
            text = "".join(filter(str.isprintable, clip(query.text, 500)))
            question = f"\nThe decision rests on this drafted request ({number} of {len(unasked)}):"
            said = consent.ask(
                f"{question}\n  {text}\nShould it load the skill? [y/n/?, or Enter to skip]"
            )
            if label := TYPED.get((said or "")[:1]):
                known = self.label({query.text: label})
        return known

    def label(self, labels: Mapping[str, Label]) -> dict[str, Label]:
        """Keep a person's labels, for this tuning and in the drafts that wait. Gives all so far."""
        file = self.run.iteration.folder / LABELS
        known = (restore(file, _Labels) or _Labels()).labels | dict(labels)
        save(file, _Labels(labels=known))
        with Drafts.editing(growing.workspace_of(self.run)) as drafts:
            drafts.queries = [
                Query(text=one.text, expect=labels[one.text]) if one.text in labels else one
                for one in drafts.queries
            ]
        return known

    def about_labels(self, decision: str | None) -> Finding | None:
        if not (decision and self.rests_on):
            return None
        return Finding("tuning.model-labels", count=len(self.rests_on), first=self.rests_on[0].text)

    def objection_to(self, text: str) -> str:
        iteration = self.run.iteration
        if objection := rewrite.objection_to(text, self.original, iteration.queries):
            return objection
        is_listed = iteration.listing(text)[iteration.manifest.listed_as]
        return "" if is_listed else "rejected: too long for the host's listing"

    @property
    def gaps(self) -> Counter[str]:
        """What was not measured, by cause. While there is any, there is no decision."""
        return self.errors or Counter([] if self.finished else [f"probes: {NOT_RUN}"])

    @property
    def stopped_by(self) -> str:
        return self.run.stopped_by

    @property
    def best_text(self) -> str | None:
        """The best rewrite. A search that was carried on and cut short keeps the one it had."""
        if self.best or not self.gaps:
            return self.best.text if self.best else None
        earlier = restore(self.run.iteration.folder / SUMMARY_FILES["tuning"], _Earlier)
        return earlier.candidate if earlier else None

    def apply(self, decision: str | None) -> Finding:
        """Write the rewrite into SKILL.md if the settings ask for it. Says what happened."""
        settings, iteration = self.run.settings, self.run.iteration
        if decision not in ("adopt", "promising") or not self.best:
            return Finding("tuning.unchanged")
        is_wanted = settings.apply and (decision == "adopt" or settings.accept_promising)
        if not (is_wanted and self.run.measuring):
            more = "" if decision == "adopt" else " --accept-promising"
            return Finding("tuning.how-to-apply", flags=f"--resume --apply{more}")
        source = iteration.source("skill")
        if not source or not (file := skill_file(source)):
            raise InputError("The skill's folder has moved. Paste the description in by hand.")
        apply(file, self.original, self.best.text, iteration.folder / "SKILL.before.md")
        self.applied = True
        return Finding("tuning.applied")
