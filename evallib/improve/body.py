"""Searches for better instructions in SKILL.md, for `tune --body`. 09_body_tuning runs the loop.

Some cases (the open ones) show a model what to edit, and choose among its edits. The rest are held
out, and only the final version is tested on them. Each round starts from the map of the open cases.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import ClassVar

import pandas as pd
from pydantic import BaseModel

from evallib import stats, unknowns
from evallib.analyse.figures import Finding, worst_hindrances
from evallib.analyse.gains import Gain
from evallib.analyse.regression import MARGIN
from evallib.analyse.standings import skill_map_from
from evallib.analyse.suspects import TRIALS, named
from evallib.compare.reruns import NO_SKILL, Comparison, lost_checks
from evallib.compare.skill_map import all_verdicts
from evallib.compare.until_sure import compared_rates, is_sure
from evallib.compare.versions import (
    OLD_ARM,
    Version,
    authors_candidate,
    compare,
    lost_rules,
    missing_dependencies_in,
)
from evallib.errors import Incomplete, InputError
from evallib.forecast import FOUR_LOOKS, LOOKS, ONE_LOOK
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.links import link_checks, linking_work
from evallib.grade.trials import grade_trials, until_sure
from evallib.improve import growing, proposer
from evallib.improve.apply import apply_version
from evallib.improve.passage_edits import Standing, removals, standings_in
from evallib.improve.tuning import Tuning
from evallib.measure import estimates, plan
from evallib.measure.run import Run
from evallib.store.files import restore, save
from evallib.store.frames import Frames
from evallib.store.iteration import MANIFEST, Manifest
from evallib.store.links import SkillMap
from evallib.store.proposals import Edit
from evallib.store.records import NOT_RUN
from evallib.store.reviews import comments
from evallib.store.snapshot import files_now, without_private
from evallib.store.trials import Trial, checks_of
from evallib.store.workspace import WorkspaceState, latest, open_iteration
from evallib.suite.assertions import Assertion
from evallib.suite.names import MODEL
from evallib.suite.rewording import unmarked
from evallib.suite.split import ONE_IN, SPLIT_FROM, WEARS_OUT
from evallib.suite.text import digest, plural

EDITS_A_ROUND = 3  # from the model, and as many groups of removals
MOST_REMOVALS = 30  # in one round
LEAST_HELD = SPLIT_FROM // ONE_IN
COMMENTS = "comments.json"
COLUMNS = ["case", "name", "arm", "run", "tokens", "forbidden", "compliance"]
COLUMNS += ["pass_rate", "graded_share", "hindered"]


@dataclass(frozen=True)
class Attempt:
    """Edits that were tried together on the open cases. The gain is NaN if they were not."""

    edits: Sequence[Edit] = ()
    version: Version | None = None
    gain: float = math.nan  # the change in pass rate from the version that was edited
    is_shorter: bool = False
    refusal: str = ""  # why the edits were refused, if they were
    may_be_unlucky: bool = False  # whether any fall is small, and no case fell in every trial


@dataclass(frozen=True)
class Revision:
    """The best version so far, with every edit that was proposed on the way to it."""

    original: Version
    version: Version
    pass_rate: float = math.nan  # measured on the cases that are not held out
    edits: tuple[Edit, ...] = ()
    groups: frozenset[frozenset[tuple[str, ...]]] = frozenset()  # of the edits tried together

    @property
    def is_edited(self) -> bool:
        return self.version != self.original

    @property
    def removed(self) -> list[Finding]:
        """What this version does without, and why."""
        return [
            Finding("body.removed", text=unmarked(edit.removes.text), edit=edit)
            for edit in self.edits
            if edit.removes and edit.status == "accepted"
        ]

    def untried(self, edits: Sequence[Edit]) -> Iterator[list[Edit]]:
        """Yield these edits as one group or, if they have been tried so, in halves."""
        if frozenset(edit.key for edit in edits) not in self.groups:
            yield list(edits)
        elif half := len(edits) // 2:
            yield from self.untried(edits[:half])
            yield from self.untried(edits[half:])

    def after(self, attempt: Attempt, *, kept: bool) -> "Revision":
        """The revision with this attempt noted, so that later rounds are told what did not help."""
        if not attempt.version:
            return self._noting(attempt, status="refused", note=f"Refused: {attempt.refusal}.")
        others = len(attempt.edits) - 1
        it = f"Together with {plural(others, 'other edit')}, it" if others else "It"
        note = f"{it} changed the pass rate on the open cases by {100 * attempt.gain:+z.0f} points."
        if not kept:
            return self._noting(attempt, status="rejected", note=note, gain=attempt.gain)
        noted = self._noting(attempt, status="accepted", note=note, gain=attempt.gain)
        return replace(noted, version=attempt.version, pass_rate=self.pass_rate + attempt.gain)

    def _noting(self, attempt: Attempt, **outcome: str | float) -> "Revision":
        numbered = enumerate(attempt.edits, len(self.edits) + 1)
        new = [edit.model_copy(update={"number": number, **outcome}) for number, edit in numbered]
        group = frozenset(edit.key for edit in new)
        return replace(self, edits=(*self.edits, *new), groups=self.groups | {group})


class _Beginning(BaseModel):
    """What a search began with, and keeps to, so that it asks the same when it is carried on."""

    comments: dict[str, str]  # people's, on the latest iteration
    has_map: bool = False


class BodySearch(Tuning[Revision]):
    """The search for one skill's body."""

    sentences = "body"
    depends_on: ClassVar = {"rounds", "trials", "votes", "candidate", "grow", "digests"}
    depends_on |= {"judge", "holdout"}

    def __init__(self, run: Run) -> None:
        self._measured: dict[str, list[Trial]] = {}  # trials by folder, for the report's count
        super().__init__(run)

    # What there is to work with

    @property
    def original(self) -> Version:
        return Version(self.run.iteration.files())

    @property
    def has_own_candidate(self) -> bool:
        """Whether the author gave a version to compare, instead of having one edited."""
        return bool(self.run.iteration.manifest.candidate)

    @property
    def held(self) -> list[str]:
        """The keys of the held-out cases."""
        return [case.key for case in self.run.iteration.suite.cases if case.held_out]

    @property
    def deterministic(self) -> bool:
        return self.run.iteration.manifest.deterministic

    @property
    def quantile(self) -> float:
        """The quantile of the ranges, which are wider where trials are added after a look."""
        return ONE_LOOK if self.deterministic else FOUR_LOOKS

    @property
    def manual_checks(self) -> list[Assertion]:
        """The checks that need a person. Nobody scores them in a tuning."""
        suite = self.run.iteration.suite
        checks = (one for case in suite.cases for one in checks_of(case, suite.rubric).values())
        return [check for check in checks if check.type == "manual"]

    @property
    def _repeats(self) -> int:
        return 1 if self.deterministic else max(self.run.iteration.manifest.trials, LOOKS[0])

    @property
    def _cases_lacking(self) -> int:
        total, held = len(self.run.iteration.suite.cases), len(self.held)
        return max(0, SPLIT_FROM - total, LEAST_HELD - held, held + 1 - total)

    @property
    def _to_draft(self) -> int:
        manifest = self.run.iteration.manifest
        return self._cases_lacking if manifest.grow and not manifest.grown else 0

    def _refuse_if_hopeless(self) -> None:
        iteration = self.run.iteration
        authors_candidate(iteration)  # called only to refuse a --candidate that is no skill
        plan.require(iteration, ["tasks"])
        if self._cases_lacking and not self._to_draft:
            have = plural(len(iteration.suite.cases), "case")
            cure = "" if iteration.manifest.grown else ", or add --grow to have them drafted"
            raise InputError(
                f"To tune a body takes {SPLIT_FROM} cases. {LEAST_HELD} are kept hidden to test "
                f"the result, and so must never have been shown. This suite has {have} with "
                f"{len(self.held)} hidden, and needs {self._cases_lacking} more. Write them{cure}."
            )

    def _most_work(self) -> list[estimates.Work]:
        run, cases = self.run, len(self.run.iteration.suite.cases) + self._to_draft
        held = max(len(self.held), LEAST_HELD)
        edits = 1 if self.has_own_candidate else self.rounds * EDITS_A_ROUND
        if self._has_map:
            edits += 1 + self.rounds * EDITS_A_ROUND  # no skill at all, and the removals
        trials = (cases - held) * self._repeats * (1 + edits)
        if self.deterministic:
            trials += 2 * held
        else:
            trials += 2 * held * LOOKS[-1] + 2 * cases * TRIALS  # the second part is for reruns
        trials -= self._current_report().trials
        if run.measuring:
            run.require_supplies()
        work = growing.work(run, 0, self._to_draft) + estimates.trying(run, trials)
        work += linking_work(run) if self._has_map else []
        requests = plural(self.rounds, "request")
        work += estimates.estimate(f"{requests} for edits", run.writer, {"edits": self.rounds})
        return work + 2 * estimates.PARTS["behaviour"](run)

    def _inputs(self, manifest: Manifest) -> str:
        own = authors_candidate(self.run.iteration)
        return digest(super()._inputs(manifest), own.key if own else "")

    # The rounds

    def begin(self) -> Revision:
        """Show the plan, then try the skill, or the author's own version, on the open cases."""
        self._start()
        self._measured = {}
        self._beginning()  # which is saved before the first trial
        if self._has_map and not self._current_report().complete:
            self._attempt(partial(link_checks, self.run), None)
        version = authors_candidate(self.run.iteration) or self.original
        pass_rate = self._attempt(partial(self._pass_rate, version), math.nan)
        return Revision(self.original, version, pass_rate)

    def _add_drafts(self) -> None:
        growing.add_cases(self.run, self._to_draft)

    def removals(self, best: Revision) -> list[list[Edit]]:
        """Give edits that take known passages out of SKILL.md, in groups to be tried together."""

        def find() -> list[Edit]:
            in_body = [one for one in self._standings(best) if one.passage.file == "SKILL.md"]
            version, found = best.version, []
            for edit in islice(removals(in_body, version.files), MOST_REMOVALS):
                if any(best.untried([edit])) and not self._objection_to(edit, version):
                    version = version.with_edit(edit)
                    found.append(edit)
            return found

        edits: list[Edit] = self._attempt(find, [])
        thirds = filter(None, (edits[at::EDITS_A_ROUND] for at in range(EDITS_A_ROUND)))
        return [group for third in thirds for group in best.untried(third)][:EDITS_A_ROUND]

    def propose(self, best: Revision) -> list[list[Edit]]:
        """Ask for new edits, in groups to be tried together: a new file goes with its users."""

        def ask() -> list[Edit]:
            side = self._run_of(best.version)
            failed = [edit for edit in best.edits if edit.status != "accepted" and not edit.removes]
            said, standings = self._beginning().comments, self._standings(best)
            question = proposer.question(side, said, failed, EDITS_A_ROUND, standings)
            return proposer.edits_from(side, question)

        proposed: list[Edit] = self._attempt(ask, [], asks_for="edits")
        known, new = {edit.key for edit in best.edits}, {edit.key: edit for edit in proposed}
        groups: dict[str | int, list[Edit]] = {}
        files = [edit.file for edit in new.values() if edit.file not in best.version.files]
        for at, edit in enumerate(edit for key, edit in new.items() if key not in known):
            shared = next((name for name in files if name == edit.file or name in edit.new), at)
            groups.setdefault(shared, []).append(edit)
        return list(groups.values())[:EDITS_A_ROUND]

    def _beginning(self) -> _Beginning:
        if kept := restore(file := self.run.iteration.folder / COMMENTS, _Beginning):
            return kept
        found, folder = {}, latest(self.run.workspace, "iteration")
        if folder and (folder / MANIFEST).exists():
            found = comments(folder, open_iteration(folder).trials())
        beginning = _Beginning(comments=found, has_map=self._has_map)
        if self.run.measuring:
            save(file, beginning)
        return beginning

    def try_out(self, best: Revision, edits: Sequence[Edit]) -> Attempt:
        """Make the edits to a copy of the best version, and try that on the open cases."""

        def measure() -> Attempt:
            version = best.version
            for edit in edits:
                if why := self._objection_to(edit, version):
                    return Attempt(edits, refusal=why)
                version = version.with_edit(edit)
            return self._compared(best, edits, version)

        return self._attempt(measure, Attempt())

    def _compared(self, best: Revision, edits: Sequence[Edit], version: Version) -> Attempt:
        old, new = (
            self._open_rows(one).groupby("case")["pass_rate"] for one in (best.version, version)
        )
        gain = round(float(new.mean().mean()) - best.pass_rate, 9)
        may_be_unlucky = 100 * gain >= -MARGIN and not (new.max() - old.min() < 0).any()
        is_shorter = version.size < best.version.size
        return Attempt(edits, version, gain, is_shorter, may_be_unlucky=may_be_unlucky)

    def _objection_to(self, edit: Edit, version: Version) -> str:
        iteration = self.run.iteration
        open_cases = [case for case in iteration.suite.cases if not case.held_out]
        return proposer.objection_to(edit, version.files, open_cases, SkillMap.of(iteration))

    def _pass_rate(self, version: Version) -> float:
        """The version's pass rate on the open cases, of which each counts once."""
        return float(self._open_rows(version).groupby("case")["pass_rate"].mean().mean())

    # The map. Checks are tied to the original's passages once, and those are followed from there.

    @property
    def _has_map(self) -> bool:
        """A search that an earlier release began goes on without one, or it would pay again."""
        folder = self.run.iteration.folder
        kept = restore(folder / COMMENTS, _Beginning)
        is_mapped = kept.has_map if kept else not any(folder.glob("tries/*/replies"))
        return bool(self.rounds) and is_mapped

    def skill_map(self, version: Version) -> pd.DataFrame:
        """The standing of each of the original's passages, by a version's open cases."""
        nothing = pd.DataFrame(columns=["passage", "text", "standing", "with_skill", "baseline"])
        if not self._has_map:
            return nothing
        return self._attempt(partial(self._skill_map, version), nothing, "the map")

    def _skill_map(self, version: Version) -> pd.DataFrame:
        saved, sides = Frames(self.run.iteration), [self._run_of(version)]
        if not saved.links["held_out"].all():  # or nothing could be compared
            sides.append(self._run_of(None))
        for side in sides:
            grade_trials(side)
        verdicts = pd.concat([all_verdicts(self._whole_records(side)) for side in sides])
        arms = [side.iteration.manifest.arms[0] for side in sides]
        how = {"deterministic": self.deterministic}
        return skill_map_from(saved.passages, saved.links, verdicts, arms, **how)

    def _standings(self, best: Revision) -> list[Standing]:
        if not self._has_map:
            return []
        skill_map, iteration = self._skill_map(best.version), self.run.iteration
        files = without_private(iteration, best.version.files)
        return standings_in(files, skill_map, SkillMap.of(iteration))

    # The best version beside the original. Nothing is measured if they are the same.

    def open_trials(self, best: Revision) -> pd.DataFrame:
        """A row for each trial of the two versions on the open cases."""

        def measure() -> pd.DataFrame:
            before = self._open_rows(best.original).assign(arm=OLD_ARM)
            return pd.concat([before, self._open_rows(best.version)], ignore_index=True)

        nothing = pd.DataFrame(columns=COLUMNS)
        return self._attempt(measure, nothing, "trials") if best.is_edited else nothing

    def held_out_trials(self, best: Revision) -> pd.DataFrame:
        """A row for each trial on the held-out cases, which go on until there is an answer."""
        nothing, measure = pd.DataFrame(columns=COLUMNS), partial(self._held_rows, best.version)
        return self._attempt(measure, nothing, "held-out trials") if best.is_edited else nothing

    def rules_lost(self, best: Revision) -> int:
        """How many behaviour checks the original passes and the best version does not."""

        def measure() -> int:
            old, new = self._run_of(best.original), self._run_of(best.version)
            for side in (old, new):
                judge_behaviour(side)
                self._whole_records(side, "behaviour")
            return len(list(lost_rules(old.iteration, new.iteration)))

        if not (best.is_edited and self.run.iteration.suite.behaviours):
            return 0
        return self._attempt(measure, 0, "behaviour cases")

    def checks_lost(self, best: Revision) -> list[Finding]:
        """The checks that the original passes and the best version fails, even when rerun."""

        def measure() -> list[Finding]:
            own, held = self._run_of(best.version), self._run_of(best.version, held_out=True)
            before, after = self.open_records(best.original), self.open_records(best.version)
            on_open = Comparison(own.iteration, after, before, OLD_ARM)
            on_open.settle(own, best.original.files)
            lost = [*on_open.objections(), *lost_checks(held)]
            if any(one.next for one in lost):
                raise Incomplete
            return [named(one.now) for one in lost]

        return self._attempt(measure, [], "reruns")

    # Each version's trials lie in a folder of their own, under tries/

    def _run_of(self, version: Version | None, *, held_out: bool = False) -> Run:
        """A run of the version alone on the open cases, or beside the original on the others.

        With no version, the agent has no skill.
        """
        run, iteration = self.run, self.run.iteration
        cases = [case for case in iteration.suite.cases if case.held_out == held_out]
        basis = (iteration.manifest.digests, iteration.manifest.judge.key or "", self._repeats)
        name = digest(version.key if version else NO_SKILL, [case.key for case in cases], *basis)
        folder = iteration.folder / "tries" / name
        if (folder / MANIFEST).exists():
            side = run.beside(open_iteration(folder))
        elif run.measuring:
            old, rules = (self.original, []) if held_out else (None, iteration.suite.behaviours)
            new = version or self.original
            side = compare(run, old, new, cases, folder, trials=self._repeats, behaviours=rules)
        else:
            self._note_gaps([f"trials: {NOT_RUN}"])
            raise Incomplete
        if not version:
            side.iteration.manifest.arms = [NO_SKILL]
        side.agreed = True
        return side

    def _whole_records(self, side: Run, part: str = "tasks") -> Frames:
        """The records in a version's folder. Raises Incomplete if any is missing."""
        saved = Frames(side.iteration)
        self._measured[side.iteration.folder.name] = [t for t in saved.records if not t.problem]
        if gaps := side.iteration.gaps([part]):
            self._note_gaps(gaps.elements())
            raise Incomplete
        return saved

    def open_records(self, version: Version) -> list[Trial]:
        """The saved trials of a version that has been tried on the open cases."""
        return self._run_of(version).iteration.trials()

    def _open_rows(self, version: Version) -> pd.DataFrame:
        grade_trials(side := self._run_of(version))
        return compared_rates(self._whole_records(side))[COLUMNS]

    def _held_rows(self, version: Version) -> pd.DataFrame:
        """Run both versions on the held-out cases, and record that those have been used."""
        side = self._run_of(version, held_out=True)
        if self.run.measuring:
            # The folder keeps the time at which it was made, so to come back to it is no new use.
            with WorkspaceState.editing(self.run.workspace) as shared:
                shared.tested_on[f"{side.iteration.manifest.created} {version.key}"] = self.held
            side.iteration.manifest.looked = not self.deterministic
            grade_trials(side)
            until_sure(side, partial(is_sure, side))
        rows = compared_rates(self._whole_records(side))[COLUMNS]
        return rows.assign(case=pd.factorize(rows["case"])[0], name="held out")

    # The result

    @property
    def trials_made(self) -> int:
        return sum(map(len, self._measured.values()))

    @property
    def uses(self) -> int:
        """How many tunings these held-out cases have decided."""
        tested_on = WorkspaceState.of(self.run.workspace).tested_on
        return sum(not set(cases).isdisjoint(self.held) for cases in tested_on.values())

    @property
    def caveats(self) -> list[Finding]:
        """What a reader should know before trusting the decision."""
        cases = self.run.iteration.suite.cases
        drafted = sum(case.held_out and case.labelled_by == MODEL for case in cases)
        found = [Finding("body.drafted", count=drafted)] if drafted else []
        trials = chain(*self._measured.values())
        found += worst_hindrances(missing_dependencies_in(trials, self.run.iteration))
        if self.run.iteration.manifest.traits.proxy:
            found.append(Finding("tuning.proxy"))
        if (uses := self.uses) > 1:
            found.append(Finding("held.worn" if uses >= WEARS_OUT else "body.uses", count=uses))
        return found

    def _is_written(self, result: Revision) -> bool:
        iteration = self.run.iteration
        tuned = without_private(iteration, result.version.files)
        return without_private(iteration, files_now(iteration)) == tuned

    def _write(self, result: Revision) -> None:
        reasons = [edit.reason for edit in result.edits if edit.status == "accepted"]
        apply_version(self.run, result.original, result.version, reasons)


def has_fallen(gain: Gain, *, by: float) -> bool | None:
    """Whether a pass rate fell by more than luck explains, or by more than `by`.

    It is None if that depends on how the unknown results fall.
    """

    def when_they_fall(way: unknowns.Way) -> bool:
        change = gain.falling(way)
        return stats.answer(change, stats.Estimate())[0] == "worse" or (change.value or 0) < -by

    return unknowns.whichever_way(when_they_fall)
