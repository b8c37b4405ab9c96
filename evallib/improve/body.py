"""The moves of a search for a better body. 09_body_tuning puts them in a loop."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain

import pandas as pd
from pydantic import BaseModel

from evallib.analyse.figures import Finding, worst_hindrances
from evallib.analyse.suspects import TRIALS, named
from evallib.compare.reruns import Comparison
from evallib.compare.until_sure import compared_rates, is_sure
from evallib.errors import Incomplete, InputError, warn
from evallib.forecast import FOUR_LOOKS, LOOKS, ONE_LOOK
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.repeats import until_sure
from evallib.grade.trials import grade_trials
from evallib.improve import growing, proposer, versions
from evallib.improve.objections import objection_to
from evallib.improve.versions import Version
from evallib.measure import plan, supplies
from evallib.measure.run import Run
from evallib.runner.cells import replayed
from evallib.runner.facts import lacks_in
from evallib.store.feedback import comments
from evallib.store.files import restore, save
from evallib.store.frames import Frames
from evallib.store.iteration import MANIFEST
from evallib.store.proposals import Edit
from evallib.store.records import NOT_RUN
from evallib.store.trials import Trial, checks_of
from evallib.store.workspace import Shared, fork, latest, open_iteration
from evallib.suite.assertions import Assertion
from evallib.suite.holdout import ONE_IN, SPLIT_FROM, WEARS_OUT
from evallib.suite.text import digest, plural

EDITS_A_ROUND = 3
LEAST_HELD = SPLIT_FROM // ONE_IN
UNCHANGED, EDITED = "old_skill", "with_skill"  # the arms
COMMENTS = "comments.json"


class _Comments(BaseModel):
    comments: dict[str, str]


class BodySearch:
    """Open cases teach and choose. Only the final candidate meets the held-out ones."""

    def __init__(self, run: Run) -> None:
        """It refuses, before any call, a suite that could not confirm a gain."""
        self.run = run
        manifest = run.iteration.manifest
        self.original = Version(run.iteration.files())
        self.own_candidate = versions.given(run.iteration)
        self.best = self.original
        self.rounds = 0 if self.own_candidate else manifest.rounds
        self.deterministic = manifest.deterministic
        self.quantile = ONE_LOOK if self.deterministic else FOUR_LOOKS
        self.repeats = 1 if manifest.deterministic else max(manifest.trials, LOOKS[0])
        self.edits: list[Edit] = []  # every one that was proposed
        self.gaps: Counter[str] = Counter()
        self.tried: dict[str, list[Trial]] = {}  # by folder
        self.applied = False
        plan.require(run.iteration, ["tasks"])
        if self.cases_lacking and not self.to_draft:
            self._refuse()

    @property
    def held(self) -> list[str]:
        return [case.key for case in self.run.iteration.suite.cases if case.held_out]

    @property
    def cases_lacking(self) -> int:
        total, held = len(self.run.iteration.suite.cases), len(self.held)
        return max(0, SPLIT_FROM - total, LEAST_HELD - held, held + 1 - total)

    @property
    def to_draft(self) -> int:
        manifest = self.run.iteration.manifest
        return self.cases_lacking if manifest.grow and not manifest.grown else 0

    def _refuse(self) -> None:
        have = plural(len(self.run.iteration.suite.cases), "case")
        cure = (
            "Write them" if self.run.iteration.manifest.grown else "Add --grow to have them drafted"
        )
        raise InputError(
            f"To tune a body takes {SPLIT_FROM} cases. {LEAST_HELD} are kept hidden to test "
            f"the result, and so must never have been shown. This suite has {have} with "
            f"{len(self.held)} hidden, and needs {self.cases_lacking} more. {cure}."
        )

    # The plan

    def work(self) -> list[plan.Work]:
        """The most that it can still take."""
        if not (so_far := replayed(BodySearch, self.run, "09_body_tuning")).gaps:
            return []
        run, cases = self.run, self.run.iteration.suite.cases
        held = max(len(self.held), LEAST_HELD)
        edits = 1 if self.own_candidate else self.rounds * EDITS_A_ROUND
        trials = (len(cases) + self.to_draft - held) * self.repeats * (1 + edits)
        trials += 2 * held * (1 if self.deterministic else LOOKS[-1])
        trials += 0 if self.deterministic else 2 * TRIALS * (len(cases) + self.to_draft)
        trials -= so_far.trials_made
        if run.measuring:
            supplies.require(run.supplies, run.settings, run.shell)
        work = growing.work(run, 0, self.to_draft) + plan.trying(run, trials)
        work += plan.estimate(
            plural(self.rounds, "request") + " for edits", run.writer, {"edits": self.rounds}
        )
        return work + 2 * plan.PARTS["behaviour"](run)

    def announce(self) -> None:
        if self.run.settings.measure and not self.run.agreed:
            plan.announce(self.run, *self.work())
        if self.run.measuring and self.to_draft:
            with self.within_budget():
                growing.add_cases(self.run, self.to_draft)
            if self.cases_lacking and not self.gaps:
                self._refuse()
        if self.to_draft and not self.gaps:
            self.gaps[f"drafts: {NOT_RUN}"] += 1

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """A failed call or a cap ends the block, and leaves the search unfinished."""
        try:
            yield
        except Incomplete as stop:
            self.gaps = self.gaps or Counter([f"edits: {self.stopped_by}"])
            if str(stop) and self.run.measuring:
                warn(str(stop))

    @property
    def stopped_by(self) -> str:
        return self.run.stopped_by

    # Measuring

    def _side(self, version: Version, *, held_out: bool = False) -> Run:
        """A version in a folder of its own: alone, or held out and beside the original."""
        if self.gaps:
            raise Incomplete
        run, iteration = self.run, self.run.iteration
        cases = [case for case in iteration.suite.cases if case.held_out == held_out]
        given = {"skill": version.files} | ({UNCHANGED: self.original.files} if held_out else {})
        basis = (iteration.manifest.digests, iteration.manifest.judge_key or "", self.repeats)
        name = digest(version.key, [case.key for case in cases], *basis)
        folder = iteration.folder / "tries" / name
        if (folder / MANIFEST).exists():
            side = open_iteration(folder)
        elif run.measuring:
            side = fork(iteration, folder, cases, given)
            side.manifest.trials = self.repeats
            side.suite.behaviours = [] if held_out else version.behaviours(iteration, self.original)
            side.save()
        else:
            self.gaps[f"trials: {NOT_RUN}"] += 1
            raise Incomplete
        beside = run.beside(side)
        beside.agreed = True
        return beside

    def _finished(self, side: Run, part: str = "tasks") -> Frames:
        saved = Frames(side.iteration)
        self.tried[side.iteration.folder.name] = [t for t in saved.records if not t.problem]
        if gaps := side.iteration.gaps([part]):
            self.gaps += gaps
            raise Incomplete
        return saved

    def records(self, version: Version) -> list[Trial]:
        """Its trials on the open cases, made now if they are missing."""
        grade_trials(side := self._side(version))
        return self._finished(side).records

    def on_open_cases(self, version: Version) -> pd.DataFrame:
        """A row for each of those trials."""
        grade_trials(side := self._side(version))
        return _rows(self._finished(side))

    def on_held_out_cases(self, version: Version) -> pd.DataFrame:
        """The same for it and the original, with trials added until there is an answer."""
        side = self._side(version, held_out=True)
        if self.run.measuring:
            with Shared.editing(growing.workspace_of(self.run)) as shared:
                created = self.run.iteration.manifest.created
                shared.tested_on[f"{created} {version.key}"] = self.held
            side.iteration.manifest.looked = not self.deterministic
            grade_trials(side)
            until_sure(side, partial(is_sure, side))
        rows = _rows(self._finished(side))
        return rows.assign(case=pd.factorize(rows["case"])[0], name="held out")

    def rules_lost(self, version: Version) -> int:
        """How many behaviour checks the original passes and this version does not."""
        if not self.run.iteration.suite.behaviours:
            return 0
        passes = []
        for side in map(self._side, (self.original, version)):
            judge_behaviour(side)
            rulings = self._finished(side, "behaviour").rulings
            passes.append([check.passed for _, ruling in rulings for check in ruling.checks])
        return sum(bool(was and not now) for was, now in zip(*passes, strict=True))

    def checks_lost(self, version: Version) -> list[Finding]:
        """Those that the original passes and this version does not, once they are rerun."""
        own, held = self._side(version), self._side(version, held_out=True)
        before, after = self.records(self.original), self.records(version)
        on_open = Comparison(own.iteration, after, before, UNCHANGED)
        on_open.settle(own, self.original.files)
        on_held = Comparison.with_arm(held.iteration, self._finished(held).records, UNCHANGED)
        on_held.settle(held)
        lost = [*on_open.objections(), *on_held.objections()]
        if any(one.next for one in lost):
            self.gaps[f"reruns: {NOT_RUN}"] += 1
            raise Incomplete
        return [named(one.now) for one in lost]

    @property
    def manual_checks(self) -> list[Assertion]:
        """Nobody scores them in a tuning."""
        suite = self.run.iteration.suite
        checks = (one for case in suite.cases for one in checks_of(case, suite.rubric).values())
        return [check for check in checks if check.type == "manual"]

    # Editing

    @cached_property
    def _comments(self) -> dict[str, str]:
        """People's, on the latest iteration when this search began."""
        if kept := restore(file := self.run.iteration.folder / COMMENTS, _Comments):
            return kept.comments
        found, folder = {}, latest(growing.workspace_of(self.run), "iteration")
        if folder and (folder / MANIFEST).exists():
            found = comments(folder, open_iteration(folder).trials())
        if self.run.measuring:
            save(file, _Comments(comments=found))
        return found

    def propose(self, version: Version) -> list[list[Edit]]:
        """New edits, in groups that are tried together: a new file goes with what points to it."""
        side = self._side(version)
        failed = [edit for edit in self.edits if edit.status != "accepted"]
        asked = proposer.question(side, self._comments, failed, EDITS_A_ROUND)
        known = {(edit.file, edit.old, edit.new) for edit in self.edits}
        new = {(e.file, e.old, e.new): e for e in proposer.edits_from(side, asked)}
        groups: dict[str | int, list[Edit]] = {}
        files = [edit.file for edit in new.values() if edit.file not in version.files]
        for at, edit in enumerate(edit for key, edit in new.items() if key not in known):
            shared = next((name for name in files if name == edit.file or name in edit.new), at)
            groups.setdefault(shared, []).append(edit)
        return list(groups.values())[:EDITS_A_ROUND]

    def edited(self, version: Version, edits: Sequence[Edit]) -> Version | None:
        """None if one of them may not be made."""
        open_cases = [case for case in self.run.iteration.suite.cases if not case.held_out]
        for edit in edits:
            if why := objection_to(edit, version.files, open_cases):
                self._note(edits, "refused", f"Refused: {why}.")
                return None
            version = version.with_edit(edit)
        return version

    def note(self, edits: Sequence[Edit], gain: float, *, kept: bool) -> None:
        """Later rounds are told what did not help."""
        for edit in edits:
            edit.gain = gain
        outcome = f"It changed the pass rate on the open cases by {100 * gain:+z.0f} points."
        self._note(edits, "accepted" if kept else "rejected", outcome)

    def _note(self, edits: Sequence[Edit], status: str, note: str) -> None:
        for edit in edits:
            changes = {"number": len(self.edits) + 1, "status": status, "note": note}
            self.edits.append(edit.model_copy(update=changes))

    # The result

    @property
    def trials_made(self) -> int:
        return sum(map(len, self.tried.values()))

    @property
    def uses(self) -> int:
        """How many tunings these held-out cases have decided."""
        tested_on = Shared.of(growing.workspace_of(self.run)).tested_on
        return sum(not set(cases).isdisjoint(self.held) for cases in tested_on.values())

    @property
    def caveats(self) -> list[Finding]:
        cases = self.run.iteration.suite.cases
        drafted = sum(case.held_out and case.labelled_by == "model" for case in cases)
        found = [Finding("body.drafted", count=drafted)] if drafted else []
        found += worst_hindrances(lacks_in(chain(*self.tried.values()), self.run.iteration))
        if self.run.iteration.manifest.traits.proxy:
            found.append(Finding("tuning.proxy"))
        if uses := self.uses:
            found.append(Finding("held.worn" if uses >= WEARS_OUT else "body.uses", count=uses))
        return found

    def apply(self, decision: str | None, *, asked: bool = False) -> Finding:
        """Write the best version into the skill, if the settings or a button ask for it."""
        if decision != "adopt":
            return Finding("body.unchanged")
        if not ((asked or self.run.settings.apply) and self.run.measuring):
            return Finding("body.how-to-apply")
        reasons = [edit.reason for edit in self.edits if edit.status == "accepted"]
        versions.apply(self.run, self.original, self.best, reasons)
        self.applied = True
        return Finding("body.applied")


def _rows(saved: Frames) -> pd.DataFrame:
    columns = ["case", "name", "arm", "run", "tokens", "forbidden", "compliance"]
    return compared_rates(saved)[[*columns, "pass_rate", "graded_share", "hindered"]]
