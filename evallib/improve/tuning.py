"""The search for one skill's description, wired to a run's model and files."""

from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from evallib.analyse.figures import Finding
from evallib.analyse.queries import crowded_out
from evallib.errors import InputError
from evallib.improve import rewrite
from evallib.improve.apply import apply
from evallib.improve.search import BaseSearch, Candidate, Unmeasured
from evallib.measure import plan
from evallib.measure.probes import probe
from evallib.measure.run import Run
from evallib.store.files import restore
from evallib.store.records import NOT_RUN
from evallib.store.summary import SUMMARY_FILES, QueryResult
from evallib.suite.queries import Query
from evallib.suite.skill import skill_file
from evallib.suite.split import smallest_gain
from evallib.suite.text import plural

COARSE = 25  # points: a set that confirms only larger gains deserves more queries
BODY = 6_000  # characters of the skill that the rewriter reads


class _Earlier(BaseModel):
    candidate: str | None = None


class Search(BaseSearch):
    """Making one refuses, before any call, a set or a listing that tuning cannot work with."""

    def __init__(self, run: Run) -> None:
        self.run = run
        iteration, manifest = run.iteration, run.iteration.manifest
        sides: dict[str, list[Query]] = {"train": [], "validation": [], "test": []}
        for query in iteration.queries:
            if query.expect != "borderline":
                sides[manifest.sides[query.key]].append(query)
        rounds = 0 if manifest.candidate else manifest.rounds
        super().__init__(iteration.entry.description, sides, iteration.repeats, rounds)
        if manifest.deterministic:  # it would only repeat itself
            self.fresh_repeats = iteration.repeats
        self.own_candidates = [" ".join(text.split()) for text in manifest.candidate]
        self.rivals_queries = iteration.suite.rivals_queries
        self.unseen = sides["validation"] + sides["test"]
        self.errors: Counter[str] = Counter()
        self.applied = False
        self._refuse_if_hopeless()

    def _refuse_if_hopeless(self) -> None:
        manifest = self.run.iteration.manifest
        plan.require(self.run.iteration, ["triggers"])
        if manifest.manual_only:
            raise InputError(
                "This skill sets disable-model-invocation, so no description loads it."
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
        if needs:
            raise InputError(
                "The set is too small to split: train and validation each need both kinds of "
                f"query, and near-duplicates stay on one side. Add at least "
                f"{' and '.join(needs)}, or draft more with `evallib init SKILL --draft`."
            )

    @property
    def power(self) -> list[Finding]:
        """The smallest gain that this set can confirm."""
        gain = smallest_gain(len(self.unseen))
        found = Finding(
            "tuning.power" if gain else "tuning.no-power", count=len(self.unseen), gain=gain
        )
        return [found] if gain and gain <= COARSE else [found, Finding("tuning.draft-more")]

    def work(self) -> list[plan.Work]:
        """The most that tuning can take."""
        specs_of, rewrites = self.run.iteration.probe_specs, self.rounds * len(rewrite.ANGLES)
        stand_ins = [f"{self.original} {number}" for number in range(rewrites)]
        texts = [self.original, *self.own_candidates, *stand_ins]
        seen = [*self.sides["train"], *self.sides["validation"]]
        specs = [spec for text in texts for spec in specs_of(seen, self.repeats, text)]
        for text in (texts[0], texts[-1]):
            specs += specs_of(self.unseen, self.fresh_repeats, text)
        specs += specs_of(self.rivals_queries, self.repeats, texts[-1])
        writing = plan.estimate(plural(rewrites, "rewrite"), self.run.writer, {"rewrite": rewrites})
        return plan.probing(self.run, specs, "at most ") + writing

    def announce(self) -> None:
        if self.run.settings.measure and not self.run.agreed:
            plan.announce(self.run, *self.work())
        if self.run.measuring:
            self.run.iteration.save()

    def right(
        self, text: str, queries: Sequence[Query], repeats: Sequence[int]
    ) -> dict[str, float]:
        iteration, manifest = self.run.iteration, self.run.iteration.manifest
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
            raise Unmeasured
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
            raise Unmeasured
        return [rewrite.description_in(text) for text in texts]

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
        return self.run.ledger.capped or "calls failed or were not made"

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
