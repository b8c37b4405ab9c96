"""Settles an inconclusive gate with fresh repeats of what moved, on both versions."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evallib.analyse import drops
from evallib.analyse.drops import HELD_OUT, Dimension, Unit
from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate
from evallib.errors import InputError
from evallib.grade.repeats import plan_repeats, repeat
from evallib.measure import plan
from evallib.measure.probes import probe
from evallib.measure.run import Run
from evallib.store.records import ProbeSpec
from evallib.store.summary import Summary, TrialResult, folder_of, totals_by_repeat
from evallib.store.trials import Trial
from evallib.store.workspace import fork, open_iteration
from evallib.suite.cases import Case
from evallib.suite.listing import NEAREST_FROM
from evallib.suite.text import digest, fold

PROBES, TRIALS = range(2_000, 2_009), 5
Fresh = Callable[[Dimension, Unit], Sequence[list[float]]]  # the baseline's values, then ours


def doubtful(gate: Gate) -> list[tuple[Dimension, Unit]]:
    open_ = [one for one in gate.dimensions if one.verdict == "inconclusive" and not gate.obstacles]
    return [(dimension, unit) for dimension in open_ for unit in dimension.units if unit.moved]


def settle(gate: Gate, fresh: Fresh) -> None:
    """The first repeats chose what to rerun, so only the fresh ones are tested."""
    for dimension in {id(one): one for one, _ in doubtful(gate)}.values():
        reruns = {id(unit): fresh(dimension, unit) for unit in dimension.units if unit.moved}
        if not all(all(both) for both in reruns.values()):
            gate.notes.append(Finding("gate.unconfirmed", name=dimension.name))
            continue
        for unit in dimension.units:
            unit.settled = id(unit) not in reruns
            unit.before, unit.after = reruns.get(id(unit), (unit.before, unit.after))
        dimension.confirmed = True
        gate.judge(dimension)


class Confirmation:
    """The calls that settle a gate. They are saved in the current iteration, beside its own."""

    def __init__(self, run: Run, gate: Gate, baseline: Path | None) -> None:
        self.run = run
        self.gate = gate
        todo, iteration = doubtful(gate), run.iteration
        queries = {
            (query.skill if gate.current.catalogue else None, fold(query.text)): query
            for query in iteration.suite.queries
        }
        self.specs: dict[int, list[list[ProbeSpec]]] = {}  # by unit: the baseline's, then ours
        for dimension, unit in todo:
            if unit.query:
                ours = iteration.probe_specs([queries[dimension.skill, fold(unit.key)]], PROBES)
                self.specs[id(unit)] = [[_as_before(spec, gate.baseline) for spec in ours], ours]
        keys = {unit.key for _, unit in todo if not unit.query}
        self.cases = [case for case in iteration.suite.cases if _unit_key(case) in keys]
        self.versions = [self._old_files(baseline), iteration.files()] if self.cases else []

    def _sides(self, home: Path) -> list[Run]:
        """A run of the cases that moved on each version."""
        sides = []
        for number, files in enumerate(self.versions):
            folder = home / digest(number, self.gate.baseline.digests)
            side = self.run.beside(fork(self.run.iteration, folder, self.cases, {"skill": files}))
            side.iteration.manifest.trials = 0
            plan_repeats(side, TRIALS)
            sides.append(side)
        return sides

    def _old_files(self, baseline: Path | None) -> Mapping[str, bytes]:
        """The baseline's snapshot or, if only SKILL.md differs, what its summary says of that."""
        old, new = self.gate.baseline.version, self.gate.current.version
        files = self.run.iteration.files()
        if baseline and (folder := folder_of(baseline, self.gate.baseline)):
            return open_iteration(folder).files()
        if not (old and new) or old.files.items() - new.files.items():
            cause = (
                "Confirming trials needs the old version's files, "
                "and a summary has only its SKILL.md."
            )
            raise InputError(f"{cause} Give the baseline's iteration folder, or use --strict.")
        front = old.front | {"description": old.description}
        lines = "".join(f"{key}: {json.dumps(v, ensure_ascii=False)}\n" for key, v in front.items())
        return {n: files[n] for n in old.files} | {
            "SKILL.md": f"---\n{lines}---\n{old.body}\n".encode()
        }

    @property
    def _all_specs(self) -> list[ProbeSpec]:
        return [spec for both in self.specs.values() for specs in both for spec in specs]

    def work(self) -> list[plan.Work]:
        work = plan.probing(self.run, self._all_specs)
        with tempfile.TemporaryDirectory() as passing:  # planning changes nothing in the iteration
            if (earlier := self.run.iteration.folder / "confirm").is_dir():
                shutil.copytree(earlier, passing, dirs_exist_ok=True)
            for side in self._sides(Path(passing)):
                work += plan.PARTS["tasks"](side)
        return work

    def carry_out(self) -> None:
        probe(self.run, self._all_specs, "Confirming")
        trials = [
            repeat(side, TRIALS) for side in self._sides(self.run.iteration.folder / "confirm")
        ]

        def fresh(dimension: Dimension, unit: Unit) -> list[list[float]]:
            if unit.query:
                return [self._rights(dimension, unit, specs) for specs in self.specs[id(unit)]]
            return [_values(dimension.name, unit, of_version) for of_version in trials]

        settle(self.gate, fresh)

    def _rights(self, dimension: Dimension, unit: Unit, specs: list[ProbeSpec]) -> list[float]:
        [probes] = self.run.iteration.probes(specs).values()
        if any(one.error for one in probes):
            return []
        skill = dimension.skill or specs[0].target
        wanted = bool(unit.query and unit.query.expect == "trigger")
        return [float((skill in one.loaded) == wanted) for one in probes]


def _unit_key(case: Case) -> str:
    return HELD_OUT if case.held_out else case.key


def _as_before(spec: ProbeSpec, baseline: Summary) -> ProbeSpec:
    """The same probe with the baseline's descriptions, and with repeats of its own."""
    assert baseline.triggers
    listing, crowded_out = baseline.triggers.listing, baseline.triggers.descriptions
    if all(listing.values()) and len(listing) > NEAREST_FROM:  # each was listed with its nearest
        listing = {name: listing[name] for name in spec.listing if name in listing}
    changes = {"listing": listing, "crowded_out": crowded_out, "repeat": spec.repeat + len(PROBES)}
    return spec.model_copy(update=changes)


def _values(dimension: str, unit: Unit, trials: Sequence[Trial]) -> list[float]:
    own = [t for t in trials if _unit_key(t.case) == unit.key]
    if any(t.problem or not t.grading or t.grading.error for t in own):
        return []
    if unit.key == HELD_OUT:
        return totals_by_repeat(own, dimension)
    results = [TrialResult(**TrialResult.row(trial)) for trial in own]
    if not unit.checks <= {verdict.check for result in results for verdict in result.assertions}:
        drops.name_by_wording(results)
    return drops.values(dimension, results, unit.checks)
