"""Settles an inconclusive gate with fresh repeats of what moved, on both versions."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evallib.analyse import drops
from evallib.analyse.drops import HELD_OUT, Dimension, Unit
from evallib.analyse.gate import Gate
from evallib.analyse.summary import held_out_totals, trial_result
from evallib.errors import InputError
from evallib.grade import grade_trials
from evallib.measure import plan
from evallib.measure.probes import missing, probe
from evallib.measure.run import Run
from evallib.store.records import ProbeSpec
from evallib.store.summary import Summary, folder_of
from evallib.store.trials import Trial
from evallib.store.workspace import fork, open_iteration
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
            gate.notes.append(f"Confirming {dimension.name} did not finish. Try --confirm again.")
            continue
        for unit in dimension.units:
            unit.settled = id(unit) not in reruns
            unit.before, unit.after = reruns.get(id(unit), (unit.before, unit.after))
        dimension.confirmed = True
        gate.judge(dimension)


class Confirmation:
    """The calls that settle a gate. They are saved in the current iteration, beside its own."""

    def __init__(self, run: Run, gate: Gate, baseline: Path | None) -> None:
        self.run, self.gate, todo = run, gate, doubtful(gate)
        queries = {
            (q.skill if gate.current.catalogue else None, fold(q.text)): q
            for q in run.iteration.suite.queries
        }
        self.specs: dict[int, list[list[ProbeSpec]]] = {}
        for dimension, unit in (pair for pair in todo if pair[1].query):
            ours = run.iteration.probe_specs([queries[dimension.skill, fold(unit.key)]], PROBES)
            self.specs[id(unit)] = [[_as_before(spec, gate.baseline) for spec in ours], ours]
        keys = {unit.key for _, unit in todo if not unit.query}
        cases = [
            c for c in run.iteration.suite.cases if (HELD_OUT if c.held_out else c.key) in keys
        ]
        self.sides: list[Run] = []
        self._passing = tempfile.TemporaryDirectory()  # for a dry run
        home = run.iteration.folder / "confirm" if run.measuring else Path(self._passing.name)
        for files in (self._old_files(baseline), run.iteration.files()) if cases else ():
            place = home / digest(len(self.sides), gate.baseline.digests)
            side = fork(run.iteration, place, cases, {"skill": files})
            side.manifest.trials = TRIALS
            side.save()
            self.sides.append(run.beside(side))

    def _old_files(self, baseline: Path | None) -> Mapping[str, bytes]:
        """The baseline's snapshot or, if only SKILL.md differs, what its summary says of that."""
        old, new, files = (
            self.gate.baseline.version,
            self.gate.current.version,
            self.run.iteration.files(),
        )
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
        probes = plan.probing(self.run, missing(self.run.iteration, self._all_specs))
        return probes + [work for side in self.sides for work in plan.PARTS["tasks"](side)]

    def carry_out(self) -> None:
        probe(self.run, self._all_specs, "Confirming")
        trials = [grade_trials(side) for side in self.sides]

        def fresh(dimension: Dimension, unit: Unit) -> list[list[float]]:
            if unit.query:
                return [self._rights(dimension, unit, specs) for specs in self.specs[id(unit)]]
            return [
                _values(dimension.name, unit, some, side)
                for some, side in zip(trials, self.sides, strict=True)
            ]

        settle(self.gate, fresh)

    def _rights(self, dimension: Dimension, unit: Unit, specs: list[ProbeSpec]) -> list[float]:
        [probes], skill = (
            self.run.iteration.probes(specs).values(),
            dimension.skill or specs[0].target,
        )
        wanted = bool(unit.query and unit.query.expect == "trigger")
        return (
            []
            if any(p.error for p in probes)
            else [float((skill in p.loaded) == wanted) for p in probes]
        )


def _as_before(spec: ProbeSpec, baseline: Summary) -> ProbeSpec:
    """The same probe with the baseline's descriptions, and with repeats of its own."""
    assert baseline.triggers
    listing, crowded_out = baseline.triggers.listing, baseline.triggers.descriptions
    if all(listing.values()) and len(listing) > NEAREST_FROM:  # each was listed with its nearest
        listing = {name: listing[name] for name in spec.listing if name in listing}
    changes = {"listing": listing, "crowded_out": crowded_out, "repeat": spec.repeat + len(PROBES)}
    return spec.model_copy(update=changes)


def _values(dimension: str, unit: Unit, trials: Sequence[Trial], side: Run) -> list[float]:
    own = [t for t in trials if (HELD_OUT if t.case.held_out else t.case.key) == unit.key]
    if any(t.problem or not t.grading or t.grading.error for t in own):
        return []
    if unit.key == HELD_OUT:
        return held_out_totals(own)[dimension]
    return drops.values(dimension, [trial_result(side.iteration, t) for t in own], unit.checks)
