"""Settles a comparison with fresh probes and trials of both versions."""

import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from evallib.analyse.drops import Dimension, Unit
from evallib.analyse.gate import Gate, probe_key
from evallib.analyse.suspects import TRIALS, Suspect, next_trials, suspects
from evallib.errors import say
from evallib.grade.trials import grade_trials
from evallib.measure import plan
from evallib.measure.probes import probe
from evallib.measure.run import Run
from evallib.store.files import Files
from evallib.store.iteration import Iteration
from evallib.store.records import ProbeSpec
from evallib.store.reruns import FOLDER, AllReruns, Reruns, Side
from evallib.store.results import TrialResult, tallies_in
from evallib.store.summary import Summary, folder_of
from evallib.store.trials import Trial
from evallib.store.workspace import fork, measured_files, open_iteration
from evallib.suite.contents import named_files
from evallib.suite.listing import NEAREST_FROM
from evallib.suite.repository import files_at
from evallib.suite.skill import head_and_body
from evallib.suite.text import digest, fold, plural

PROBES = range(2_000, 2_009)
SIDES: tuple[Side, Side] = ("old", "new")
Contents = Mapping[str, bytes]


class Rerunner:
    """Makes trials of two versions in a run's confirm/, and keeps their results."""

    def __init__(self, run: Run, comparison: str, name: object, old: Contents | None) -> None:
        """The new version is the run's own. With no `old` files, the other side has no skill."""
        self.run = run
        self.name = name
        self.old = old
        self.comparison = comparison

    def _side(self, home: Path, side: Side, keys: Collection[str], count: int) -> Run:
        iteration = self.run.iteration
        files = self.old if side == "old" else iteration.files()
        cases = [case for case in iteration.suite.cases if case.key in keys]
        folder = home / digest(SIDES.index(side), self.name)
        forked = fork(iteration, folder, cases, {"skill": files or iteration.files()})
        forked.manifest.trials = count
        forked.manifest.arms = ["with_skill" if files else "without_skill"]
        return self.run.beside(forked)

    def work(self, keys: Collection[str]) -> list[plan.Work]:
        """The most that these cases can still take. Planning changes nothing in the iteration."""
        with tempfile.TemporaryDirectory() as passing:
            if (earlier := self.run.iteration.folder / FOLDER).is_dir():
                shutil.copytree(earlier, passing, dirs_exist_ok=True)
            sides = [self._side(Path(passing), side, keys, TRIALS) for side in SIDES if keys]
            work = [one for side in sides for one in plan.PARTS["tasks"](side)]
        return [replace(one, what=f"at most {one.what}") for one in work]

    def make(self, reruns: Reruns, side: Side, keys: Collection[str], count: int) -> bool:
        """Bring each case to so many trials. Says whether all of them could be made."""
        home = self.run.iteration.folder
        trials = grade_trials(self._side(home / FOLDER, side, keys, count))
        unfinished = {trial.case.key for trial in trials if trial.gap}
        for key in set(keys) - unfinished:
            if not reruns.has(side, key, count):
                reruns.trials[side][key] = [TrialResult.of(t) for t in trials if t.case.key == key]
        self.keep(reruns)
        return not unfinished

    def keep(self, reruns: Reruns) -> None:
        saved = AllReruns.of(folder := self.run.iteration.folder)
        saved.comparisons[self.comparison] = reruns
        saved.save(folder)

    def settle(self, reruns: Reruns, find: Callable[[], Sequence[Suspect]]) -> None:
        """Rerun until no suspect is open, or a call fails."""
        if found := [one for one in find() if one.next]:
            say("Confirm", f"Rerunning {plural(len(found), 'check')} that may have been lost.")
        while wanted := next_trials(find()):
            step, keys = wanted
            if not self.make(reruns, step.side, keys, step.number):
                return


class BetweenArms:
    """The checks that the baseline's trials all pass, and the skill's all fail."""

    def __init__(self, iteration: Iteration, trials: Sequence[Trial], baseline: str) -> None:
        manifest = self.manifest = iteration.manifest
        self.baseline = baseline
        self.theirs = tallies_in(trials, self.baseline)
        self.ours = tallies_in(trials, manifest.arms[0])
        graded_by = sorted({trial.grading.key for trial in trials if trial.grading})
        self.comparison = digest(baseline, manifest.digests, manifest.judge_key, graded_by)
        self.reruns = AllReruns.of(iteration.folder).get(self.comparison)

    def suspects(self) -> list[Suspect]:
        compared = {(one.case, one.check) for one in self.theirs}
        ours = [one for one in self.ours if (one.case, one.check) in compared]
        return suspects(self.theirs, ours, self.reruns, deterministic=self.manifest.deterministic)

    def settle(self, run: Run) -> None:
        if run.measuring:
            old = Files.read(named_files(run.iteration.staged(self.baseline)))
            Rerunner(run, self.comparison, self.baseline, old).settle(self.reruns, self.suspects)


class Probing(NamedTuple):
    """A query's fresh probes on one version."""

    side: Side
    dimension: Dimension
    unit: Unit
    specs: list[ProbeSpec]


class Confirmation:
    """The calls that settle a gate. They are saved in the current iteration, beside its own."""

    def __init__(self, run: Run, gate: Gate, baseline: Path | None) -> None:
        self.run = run
        self.gate = gate
        self.baseline = baseline

    @cached_property
    def old_files(self) -> Contents | None:
        """The baseline's snapshot, or else the files that its summary and its commit name."""
        old, iteration = self.gate.baseline, self.run.iteration
        if old.catalogue:
            return None
        if self.baseline and (folder := folder_of(self.baseline, old)):
            return measured_files(open_iteration(folder))
        if not old.version:
            return None
        home, names = iteration.source("skill"), ["SKILL.md", *old.version.files]
        committed = files_at(old.commit, home, names) if home and old.commit else {}
        known = [*iteration.files().values(), *committed.values()]
        by_digest = {sha256(content).hexdigest()[:16]: content for content in known}
        if not set(old.version.files.values()) <= by_digest.keys():
            return None
        files = {name: by_digest[of_file] for name, of_file in old.version.files.items()}
        return files | {"SKILL.md": _skill_file(old, committed.get("SKILL.md"))}

    @cached_property
    def rerunner(self) -> Rerunner:
        return Rerunner(self.run, self.gate.comparison, self.gate.baseline.digests, self.old_files)

    @property
    def cases(self) -> set[str]:
        """Those whose drop is to be rerun."""
        units = [unit for _, unit in self.gate.open_units if not unit.query]
        return {case for unit in units for case in self.gate.cases_of(unit)}

    @property
    def lacks_old_version(self) -> bool:
        return bool(self.cases or self.gate.open_suspects()) and not self.old_files

    @cached_property
    def specs(self) -> list[Probing]:
        iteration, found = self.run.iteration, []
        queries = {
            (query.skill if self.gate.current.catalogue else None, fold(query.text)): query
            for query in iteration.suite.queries
        }
        for dimension, unit in self.gate.open_units:
            if unit.query:
                ours = iteration.probe_specs([queries[dimension.skill, fold(unit.key)]], PROBES)
                theirs = [_as_before(spec, self.gate.baseline) for spec in ours]
                found += [
                    Probing("old", dimension, unit, theirs),
                    Probing("new", dimension, unit, ours),
                ]
        return found

    @property
    def _all_specs(self) -> list[ProbeSpec]:
        return [spec for *_, specs in self.specs for spec in specs]

    def work(self) -> list[plan.Work]:
        cases = self.cases | {one.now.case for one in self.gate.open_suspects()}
        trials = self.rerunner.work(cases) if cases and self.old_files else []
        return plan.probing(self.run, self._all_specs) + trials

    def settle_suspects(self) -> None:
        if self.gate.open_suspects() and self.old_files:
            self.rerunner.settle(self.gate.reruns, self.gate.open_suspects)

    def settle_drops(self) -> None:
        reruns = self.gate.reruns
        probe(self.run, self._all_specs, "Confirming")
        for side, dimension, unit, specs in self.specs:
            reruns.rights[side][probe_key(dimension, unit)] = self._rights(dimension, unit, specs)
        self.rerunner.keep(reruns)
        for side in SIDES if self.cases and self.old_files else ():
            self.rerunner.make(reruns, side, self.cases, TRIALS)
        self.gate.weigh()

    def _rights(self, dimension: Dimension, unit: Unit, specs: list[ProbeSpec]) -> list[float]:
        [probes] = self.run.iteration.probes(specs).values()
        if any(one.error for one in probes):
            return []
        skill = dimension.skill or specs[0].target
        wanted = bool(unit.query and unit.query.expect == "trigger")
        return [float((skill in one.loaded) == wanted) for one in probes]


def _skill_file(old: Summary, committed: bytes | None) -> bytes:
    """The commit's, if it has the body that was measured, and else one made from the summary."""
    assert old.version
    if committed and head_and_body(committed)[1].split() == old.version.body.encode().split():
        return committed
    front = old.version.front | {"description": old.version.description}
    lines = "".join(f"{key}: {json.dumps(v, ensure_ascii=False)}\n" for key, v in front.items())
    return f"---\n{lines}---\n{old.version.body}\n".encode()


def _as_before(spec: ProbeSpec, baseline: Summary) -> ProbeSpec:
    """The same probe with the baseline's descriptions, and with repeats of its own."""
    assert baseline.triggers
    listing, crowded_out = baseline.triggers.listing, baseline.triggers.descriptions
    if all(listing.values()) and len(listing) > NEAREST_FROM:  # each was listed with its nearest
        listing = {name: listing[name] for name in spec.listing if name in listing}
    changes = {"listing": listing, "crowded_out": crowded_out, "repeat": spec.repeat + len(PROBES)}
    return spec.model_copy(update=changes)
