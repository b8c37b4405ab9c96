"""Settles an inconclusive gate by rerunning the doubtful queries and cases on both versions."""

import json
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from evallib.analyse.gate import Gate
from evallib.analyse.regression import Unit
from evallib.analyse.suspects import TRIALS
from evallib.compare.reruns import SIDES, Rerunner
from evallib.measure import plan
from evallib.measure.agent import probe
from evallib.measure.run import Run
from evallib.sandbox import packages
from evallib.store.files import Files
from evallib.store.iteration import Iteration
from evallib.store.records import ProbeSpec
from evallib.store.results import OldOrNew
from evallib.store.snapshot import measured_files
from evallib.store.summary import Summary, folder_of
from evallib.store.workspace import open_iteration
from evallib.suite.git import files_at
from evallib.suite.listing import NEAREST_FROM
from evallib.suite.skill import head_and_body
from evallib.suite.text import fold

PROBES = range(2_000, 2_009)
FileContents = Mapping[str, bytes]


class Probing(NamedTuple):
    """A query's fresh probes on one version."""

    side: OldOrNew
    unit: Unit
    specs: list[ProbeSpec]


class Confirmation:
    """Plans and makes the reruns for one gate. They are saved in the current iteration."""

    def __init__(self, run: Run, gate: Gate, baseline: Path | None) -> None:
        self.run = run
        self.gate = gate
        self.baseline = baseline

    @cached_property
    def old_files(self) -> FileContents | None:
        """The baseline's skill: its snapshot, or else rebuilt from its summary and its commit."""
        old, iteration = self.gate.baseline, self.run.iteration
        if old.catalogue:
            return None
        kept = Files({})
        if self.baseline and (folder := folder_of(self.baseline, old)):
            kept = measured_files(open_iteration(folder))
            if not old.version or old.version.files.keys() <= kept.keys():  # a clone may lack some
                return kept
        if not old.version:
            return None
        home, names = iteration.source("skill"), ["SKILL.md", *old.version.files]
        committed = files_at(old.commit, home, names) if home and old.commit else {}
        known = [*kept.values(), *iteration.files().values(), *committed.values()]
        by_digest = {sha256(content).hexdigest()[:16]: content for content in known}
        if not set(old.version.files.values()) <= by_digest.keys():
            return None
        files = {name: by_digest[of_file] for name, of_file in old.version.files.items()}
        files["SKILL.md"] = _skill_file(old, committed.get("SKILL.md"))
        if (programs := old.version.executable) is None:
            return files
        return Files(files, {name: name in programs for name in files})

    @cached_property
    def rerunner(self) -> Rerunner:
        old = self.gate.baseline.identity
        return Rerunner(self.run, self.gate.all_reruns, old, self.old_files or {}, self._restore)

    def _restore(self, forked: Iteration) -> None:
        """Gives a rerun of the old version its own description and its own packages."""
        manifest, old = forked.manifest, self.gate.baseline.version
        if old and manifest.listing.get(manifest.listed_as):
            manifest.listing[manifest.listed_as] = old.description
        if manifest.supplies.packages:
            was, now = (
                packages.key_of([one.staged()], allow_builds=self.run.settings.allow_builds)
                for one in (forked, self.run.iteration)
            )
            if was != now:
                manifest.supplies.packages = was

    @property
    def cases(self) -> set[str]:
        """The keys of the cases to rerun because a score dropped."""
        return {case for unit in self.gate.open_units for case in unit.cases}

    @property
    def lacks_old_version(self) -> bool:
        """Whether trials should be rerun, but the baseline's files cannot be found."""
        return bool(self.cases or self.gate.open_suspects()) and not self.old_files

    @cached_property
    def specs(self) -> list[Probing]:
        """The probes to make of each doubtful query, on the old version and the new."""
        iteration, found = self.run.iteration, []
        queries = {
            (query.skill if self.gate.current.catalogue else None, fold(query.text)): query
            for query in iteration.suite.queries
        }
        for unit in self.gate.open_units:
            if unit.query:
                ours = iteration.probe_specs([queries[unit.query.skill, fold(unit.key)]], PROBES)
                theirs = [_as_before(spec, self.gate.baseline) for spec in ours]
                found += [Probing("old", unit, theirs), Probing("new", unit, ours)]
        return found

    @property
    def _all_specs(self) -> list[ProbeSpec]:
        return [spec for *_, specs in self.specs for spec in specs]

    def work(self) -> list[plan.Work]:
        """Returns the most calls that it could make, for the plan."""
        cases = self.cases | {one.now.case for one in self.gate.open_suspects()}
        trials = self.rerunner.work(cases) if cases and self.old_files else []
        return plan.probing(self.run, self._all_specs) + trials

    def settle_suspects(self) -> None:
        """Reruns each check that seems lost, until it is cleared or confirmed."""
        if self.gate.open_suspects() and self.old_files:
            self.rerunner.settle(self.gate.open_suspects)

    def settle_drops(self) -> None:
        """Reruns the queries and cases behind each inconclusive score, and tests it again."""
        probe(self.run, self._all_specs, "Confirming")
        for side, unit, specs in self.specs:
            self.gate.reruns.of(side).probes[unit.probe_key] = self._rights(unit, specs)
        self.gate.all_reruns.save(self.run.iteration)
        if (cases := self.cases) and self.old_files:
            for side in SIDES:
                self.rerunner.make(side, cases, TRIALS)
        self.gate.weigh()

    def _rights(self, unit: Unit, specs: list[ProbeSpec]) -> list[float]:
        """Returns 1 or 0 for each probe, by whether it was right. One error voids them all."""
        [probes] = self.run.iteration.probes(specs).values()
        if any(one.error for one in probes):
            return []
        assert unit.query
        skill, wanted = unit.query.skill or specs[0].target, unit.query.expect == "trigger"
        return [float((skill in one.loaded) == wanted) for one in probes]


def _skill_file(old: Summary, committed: bytes | None) -> bytes:
    """Returns the old SKILL.md: the committed one if it was measured, else from the summary."""
    assert old.version
    if committed and head_and_body(committed)[1].split() == old.version.body.encode().split():
        return committed
    front = old.version.front | {"description": old.version.description}
    lines = "".join(f"{key}: {json.dumps(v, ensure_ascii=False)}\n" for key, v in front.items())
    return f"---\n{lines}---\n{old.version.body}\n".encode()


def _as_before(spec: ProbeSpec, baseline: Summary) -> ProbeSpec:
    """Returns the same probe with the baseline's descriptions, and repeat numbers of its own."""
    assert baseline.triggers
    listing, crowded_out = baseline.triggers.listing, baseline.triggers.descriptions
    if all(listing.values()) and len(listing) > NEAREST_FROM:  # each was listed with its nearest
        listing = {name: listing[name] for name in spec.listing if name in listing}
    changes = {"listing": listing, "crowded_out": crowded_out, "repeat": spec.repeat + len(PROBES)}
    return spec.model_copy(update=changes)
