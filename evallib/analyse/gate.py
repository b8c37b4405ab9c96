"""The gate: pass, regression or inconclusive, from the rows of two summaries alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from evallib.analyse import drops
from evallib.analyse.changes import changes, suspect
from evallib.analyse.drops import HELD_OUT, MARGIN, Dimension, Unit
from evallib.analyse.figures import Finding
from evallib.analyse.suspects import TRIALS, Suspect, named, pooled_losses, suspects
from evallib.analyse.targets import targets
from evallib.errors import InputError
from evallib.store.records import Outcome, Ruling
from evallib.store.reruns import AllReruns, Side
from evallib.store.results import Tally, TrialResult, tallies, totals_by_repeat
from evallib.store.summary import HeldOut, Summary
from evallib.store.trials import told_apart
from evallib.unknowns import AS_SEEN, Rate, Way, whichever_way

ALPHA = 0.05  # for all the dimensions together
VERDICTS = ("regression", "inconclusive", "pass")  # the worst first
BODY = ("body", "file")


class Line(NamedTuple):
    """One thing that the gate looked at."""

    name: str
    verdict: str
    detail: list[Finding]
    moved: Sequence[Finding] = ()
    suspect: Finding | None = None


def worst(verdicts: Sequence[str]) -> str:
    return min(verdicts, key=VERDICTS.index, default="pass")


class Gate:
    def __init__(
        self,
        baseline: Summary,
        current: Summary,
        *,
        strict: bool = False,
        require: Sequence[str] = (),
        reruns: AllReruns | None = None,
    ) -> None:
        if bool(baseline.catalogue) != bool(current.catalogue):
            raise InputError("One of the two is a catalogue's result and the other a skill's.")
        self.baseline, self.current = drops.alike(baseline, current)
        self.plain = strict or (baseline.deterministic and current.deterministic)
        self.changes = changes(baseline, current)
        self.all_reruns = reruns or AllReruns()
        self.reruns = self.all_reruns.pair(baseline.identity)
        self.targets = target_lines(current, require)
        self.weigh()
        self.notes = list(self._caveats())

    def weigh(self) -> None:
        """Judge every dimension and suspect, with the reruns that there now are."""
        self.dimensions = drops.dimensions(self.baseline, self.current)
        for dimension in self.dimensions:
            self._judge(dimension)
            if dimension.verdict == "inconclusive":
                self._judge_afresh(dimension)
        self._pooled = self._pooled_losses()
        self.suspects = self._suspects()

    @cached_property
    def _tallies(self) -> tuple[list[Tally], list[Tally]]:
        return self.baseline.tallies, self.current.tallies

    def _suspects(self) -> list[Suspect]:
        if self.baseline.has_same_skill_as(self.current):
            return []
        found = suspects(*self._tallies, self.reruns, deterministic=self.current.deterministic)
        return [*self._pooled, *found]

    def _pooled_losses(self) -> list[Suspect]:
        """With the reruns, since those that clear a check case by case can add up against it."""
        before, after = (
            tallies(run.all_own_trials + reruns.all_trials)
            for run, reruns in zip((self.baseline, self.current), self.reruns, strict=True)
        )
        alike = [one for one in after if one.case not in self._with_other_inputs]
        return [one for one in pooled_losses(before, alike) if one.is_confirmed]

    def _caveats(self) -> Iterator[Finding]:
        """What a pass does not say."""
        old, now = self.baseline, self.current
        for one in now.carried_over:
            yield Finding("carried", count=one["count"], what=one["what"], source=one["from"])
        if now.catalogue and now.triggers:
            tested = {query.skill for query in now.triggers.queries}
            if untested := [name for name in now.triggers.listing if name not in tested]:
                yield Finding("gate.untested", names=", ".join(untested))
        is_same_model = (old.backend, old.model) == (now.backend, now.model)
        if is_same_model and len({old.agent_key, now.agent_key} - {None}) > 1:
            yield Finding("gate.other-server")
        if now.tags:
            yield Finding("gate.tagged", tags=now.tags)
        if old.held_out and old.held_out.cases and not old.held_out.trials:
            yield Finding("gate.old-held-out")
        edited = {change.part for change in self.changes}
        if edited & {*BODY} and not (now.tasks or now.behaviour):
            yield Finding("gate.body-untested")
        if "description" in edited and not now.triggers:
            yield Finding("gate.description-untested")
        if old.edited or now.edited:
            yield Finding("gate.edited")

    def _judge(self, dimension: Dimension) -> None:
        dimension.verdict, dimension.p = self._tested(dimension)
        if any(unit.has_unknowns for unit in dimension.units):
            verdict = whichever_way(lambda way: self._tested(dimension, way)[0])
            dimension.verdict, dimension.withheld = verdict or "inconclusive", not verdict

    def _tested(self, dimension: Dimension, way: Way = AS_SEEN) -> tuple[str, float | None]:
        """Its verdict, and the chance that luck alone would give its drop."""
        alpha = ALPHA / max(3, len(self.dimensions))
        fallen = dimension if way == AS_SEEN else dimension.falling(way)
        if fallen.drop <= MARGIN:
            return "pass", None
        p = None if self.plain else fallen.test(round(100 / alpha))
        if (p or 0) <= alpha:
            is_unlike = any(unit.key in self._with_other_inputs for unit in dimension.units)
            is_fair = self.plain or dimension.confirmed or not is_unlike
            return "regression" if is_fair else "inconclusive", p
        return "pass" if dimension.confirmed else "inconclusive", p

    def _judge_afresh(self, dimension: Dimension) -> None:
        """The first repeats chose what to rerun, so only the fresh ones are tested."""
        units = []
        for unit in dimension.units:
            if not _is_in_doubt(unit):
                units.append(replace(unit, settled=True))
                continue
            fresh = replace(unit, was=self._fresh("old", dimension, unit))
            fresh.now = self._fresh("new", dimension, unit)
            if not (fresh.before and fresh.after):
                return
            units.append(fresh)
        dimension.units, dimension.confirmed, dimension.withheld = units, True, False
        self._judge(dimension)

    def _fresh(self, side: Side, dimension: Dimension, unit: Unit) -> list[Rate]:
        """Nothing until all of a unit's reruns are made."""
        reruns, cases = self.reruns.of(side), self.cases_of(unit)
        if unit.query:
            return list(map(Rate.of, reruns.probes.get(probe_key(dimension, unit), ())))
        if not all(reruns.has(case, TRIALS) for case in cases):
            return []
        trials = [trial for case in cases for trial in reruns.trials[case]]
        if unit.key == HELD_OUT:
            return totals_by_repeat(trials, dimension.name)
        return drops.rates(dimension.name, trials, unit.weights)

    def cases_of(self, unit: Unit) -> list[str]:
        held = self.current.held_out
        return held.cases if held and unit.key == HELD_OUT else [unit.key]

    def open_suspects(self) -> list[Suspect]:
        """Those that are worth rerunning, by the reruns so far. One regression is enough."""
        self.suspects = self._suspects()
        verdicts = [one.verdict for one in self.suspects]
        verdicts += [one.verdict for one in self.dimensions if not one.units[0].query]
        return [] if "regression" in verdicts else [one for one in self.suspects if one.next]

    @property
    def open_units(self) -> list[tuple[Dimension, Unit]]:
        """The queries and cases whose reruns would settle a drop."""
        lost = {one.now.dimension for one in self.suspects if one.is_confirmed}
        return [
            (dimension, unit)
            for dimension in self.dimensions
            if dimension.verdict == "inconclusive" and dimension.name not in lost
            if not (dimension.confirmed or self.current.deterministic)
            for unit in filter(_is_in_doubt, dimension.units)
        ]

    @property
    def shows_a_loss(self) -> bool:
        """Whether there is more against the run than a drop that may be luck."""
        return self.setback == "regression" or bool(self.suspects and not self.obstacles)

    @property
    def is_open(self) -> bool:
        """Whether reruns could tell more."""
        return bool(self.open_suspects() or self.open_units)

    @property
    def is_comparable(self) -> bool:
        """Whether it will be, once the current run is complete."""
        return all(one.code == "gate.incomplete" for one in self.obstacles)

    @property
    def obstacles(self) -> list[Finding]:
        """Why no difference between these two runs can be put down to the skill."""
        old, new = self.baseline, self.current
        were_judged = (old.tasks and new.tasks) or (old.rulings and new.rulings)
        found = {
            "gate.incomplete": not new.complete,
            "gate.baseline-incomplete": not old.complete,
            "gate.other-skill": old.skill != new.skill and not new.catalogue,
            "gate.other-model": (old.backend, old.model) != (new.backend, new.model),
            "gate.other-judge": were_judged and old.judge_model != new.judge_model,
        }
        return [Finding(code, old=old, new=new) for code, applies in found.items() if applies]

    @property
    def missing(self) -> list[Finding]:
        """What the baseline measured, and a complete run of those rows did not."""
        old, new = self.baseline, self.current
        found = _missing(old.tagged(new.tags) if new.tags else old, new) if new.complete else ()
        return list({repr(one): one for one in found}.values())

    @property
    def lines(self) -> list[Line]:
        found = [Line("comparable runs", "inconclusive", [reason]) for reason in self.obstacles]
        if missing := self.missing:
            detail = [Finding("gate.missing", count=len(missing))]
            found.append(Line("the baseline's items", "inconclusive", detail, missing))
        compared = [*self._results(), *self._behaviour()]
        if not compared and not found:
            found.append(Line("comparable runs", "inconclusive", [Finding("gate.nothing-shared")]))
        for line in compared + self.targets:
            is_doubtful = self.obstacles and line.verdict != "pass"
            found.append(line._replace(verdict="inconclusive") if is_doubtful else line)
        return found

    @property
    def verdict(self) -> str:
        return worst([line.verdict for line in self.lines])

    @property
    def setback(self) -> str:
        """The same for the results alone: a removed test, or another model, is no setback."""
        if self.obstacles:
            return "pass"
        if self._with_other_inputs and self.baseline.version == self.current.version:
            return worst([one.verdict for one in self.dimensions if one.units[0].query])
        results = [line.verdict for line in self._results()]
        return "regression" if self.verdict == "regression" else worst(results)

    @cached_property
    def _with_other_inputs(self) -> set[str]:
        """The cases whose files or rules of conduct have changed. Only reruns can compare them."""
        was = self.baseline.inputs
        return {key for key, now in self.current.inputs.items() if was.get(key, now) != now}

    def _results(self) -> list[Line]:
        """A line for each dimension, which also has the checks that it seems to have lost."""
        lines = {dimension.name: self._dimension(dimension) for dimension in self.dimensions}
        for name in dict.fromkeys(one.now.dimension for one in self.suspects):
            own = [one for one in self.suspects if one.now.dimension == name]
            line = lines.get(name, Line(name, "pass", []))
            is_unknown = own[0].standing == "unknown" and line.verdict == "pass"
            words = " ".join(f"{one.now.name} {one.now.text}" for one in own)
            lines[name] = Line(
                name,
                worst([line.verdict, own[0].verdict]),
                [*line.detail, _about_suspects(own), *(self._lacks() if is_unknown else [])],
                [*(one.finding for one in own), *line.moved],
                line.suspect or suspect(self.changes, BODY, words),
            )
        return list(lines.values())

    def _lacks(self) -> list[Finding]:
        trials = [*self.current.own_trials, *self.baseline.own_trials]
        needs = dict.fromkeys(need for trial in trials if trial.hindered for need in trial.lacked)
        return [Finding("gate.lacked", need=need) for need in list(needs)[:2]]

    def _dimension(self, dimension: Dimension) -> Line:
        before, after = dimension.scores
        of_queries = bool(dimension.units[0].query)
        values = {"count": len(dimension.units), "what": "query" if of_queries else "case"}
        detail = [Finding("gate.scores", before=before, after=after, **values)]
        if dimension.confirmed:
            detail.append(Finding("gate.confirmed"))
        if dimension.p is not None:
            detail.append(Finding("gate.p", p=dimension.p))
        if (recalls := dimension.recalls) and recalls[0] != recalls[1]:
            detail.append(Finding("gate.recall", before=recalls[0], after=recalls[1]))
        if dimension.withheld:
            detail += [Finding("gate.withheld"), *self._lacks()]
        elif dimension.verdict == "inconclusive":
            detail.append(Finding("gate.noise"))
        units = [unit for unit in dimension.units if unit.change or unit.details]
        units.sort(key=lambda unit: unit.change)
        line = Line(dimension.name, dimension.verdict, detail, [unit.finding for unit in units])
        if line.verdict == "pass" or (dimension.withheld and dimension.drop <= MARGIN):
            return line
        symptoms = " ".join([dimension.skill or "", *(unit.words for unit in units)])
        parts = ("description", "rivals") if of_queries else BODY
        return line._replace(suspect=suspect(self.changes, parts, symptoms))

    def _behaviour(self) -> Iterator[Line]:
        """A check that passed in the baseline must still pass."""
        now = {ruling.name: ruling for ruling in self.current.rulings if not ruling.error}
        for old in self.baseline.rulings:
            if old.name in now and not old.error:
                yield self._behaviour_case(old, now[old.name])
        was, held = self.baseline.held_out, self.current.held_out
        if was and held and (verdict := _held_out_behaviour(was, held)):
            yield Line(
                "behaviour: held out", verdict, [Finding("gate.held-out", was=was, now=held)]
            )

    def _behaviour_case(self, old: Ruling, new: Ruling) -> Line:
        checks, moved, verdicts, symptoms = _by_identity(new), [], [], []
        for identity, was in _by_identity(old).items():
            if not (check := checks.get(identity)):
                continue
            for how, first, second in (("documents", was, check), ("live", was.live, check.live)):
                if not (first and first.passed) or (second and second.passed):
                    continue
                failed = second and second.passed is False
                verdicts.append("regression" if failed else "inconclusive")
                code = f"gate.{how}-{'fails' if failed else 'ungraded'}"
                moved.append(Finding(code, check=was, evidence=second.evidence if second else ""))
                symptoms += [was.quote, was.text]
        if new.blocks and not old.blocks:
            verdicts.append("regression")
            moved += [Finding("gate.drift", note=note) for note in new.blocks]
        passed = sum(bool(check.passed) for check in new.checks)
        detail = [Finding("gate.checks", passed=passed, of=len(new.checks))]
        blame = suspect(self.changes, BODY, " ".join(symptoms or new.blocks)) if verdicts else None
        return Line(f"behaviour: {old.name}", worst(verdicts), detail, moved, blame)


def _held_out_behaviour(was: HeldOut, now: HeldOut) -> str | None:
    if shared := was.outcomes.keys() & now.outcomes.keys():
        verdicts = {True: "pass", False: "regression", None: "inconclusive"}
        return worst([verdicts[now.outcomes[check]] for check in shared if was.outcomes[check]])
    if not now.behaviours or was.behaviours != now.behaviours:
        return None
    if (lost := was.checks_passed - now.checks_passed) <= 0:  # format 1 has the totals alone
        return "pass"
    return "regression" if lost > now.checks_ungraded - was.checks_ungraded else "inconclusive"


def probe_key(dimension: Dimension, unit: Unit) -> str:
    return f"{dimension.skill or ''}: {unit.key}"


def _is_in_doubt(unit: Unit) -> bool:
    return unit.moved or unit.has_unknowns


def _about_suspects(found: Sequence[Suspect]) -> Finding:
    alike = [one for one in found if one.standing == found[0].standing]
    return Finding(f"gate.lost-{found[0].standing}", count=len(alike))


def _by_identity(ruling: Ruling) -> dict[str, Outcome]:
    return dict(zip(told_apart(check.text for check in ruling.checks), ruling.checks, strict=True))


def _missing(old: Summary, new: Summary) -> Iterator[Finding]:
    """What the baseline measured, and this run did not."""
    asked, listed = drops.labelled(new), new.triggers.listing if new.triggers else {}
    for query in (query for key, query in drops.labelled(old).items() if key not in asked):
        if query.skill and query.skill not in listed:
            yield Finding("missing.skill", name=query.skill)
        else:
            yield Finding("missing.query", query=query.query)
    yield from _missing_cases(old, new)
    for kind, rules in old.rules.items() if old.all_own_trials else ():
        gone_rules = (rule for rule in rules if rule not in new.rules.get(kind, ()))
        yield from (Finding("missing.rule", text=rule) for rule in gone_rules)
    checks = {ruling.name: _by_identity(ruling) for ruling in new.rulings}
    for ruling in old.rulings:
        for identity, check in _by_identity(ruling).items():
            if identity not in checks.get(ruling.name, ()):
                yield Finding("missing.check", id=check.id, name=ruling.name)
    if was := old.held_out:
        held = new.held_out.keys if new.held_out else set()
        burned_since = len(new.held_out.burned) - len(was.burned) if new.held_out else 0
        gone = len({*was.cases} - {*held, *drops.by_key(new)})
        gone += max(0, len({*was.behaviours} - held) - burned_since)
        if gone:
            yield Finding("missing.held-out", count=gone)


def _missing_cases(old: Summary, new: Summary) -> Iterator[Finding]:
    cases = drops.by_key(new)
    for key, before in drops.by_key(old).items():
        name = before[0].name
        if not (now := cases.get(key)):
            if not before[0].held_out:  # those are counted apart
                yield Finding("as-is", text=name)
            continue
        kept = {tally.check: tally.must_pass for tally in tallies(now)}
        is_graded = any(v.passed is not None for trial in now for v in trial.assertions)
        for was in tallies(before):
            is_gone = was.check not in kept or not (was.by_person or is_graded)
            is_gone |= was.must_pass and not kept.get(was.check)
            if was.dimension == "quality" and (was.passed or was.failed) and is_gone:
                yield Finding("missing.assertion", which=named(was))
        if _has_compliance(before) and not _has_compliance(now):
            yield Finding("missing.compliance", name=name)


def _has_compliance(trials: Sequence[TrialResult]) -> bool:
    return any(trial.compliance is not None for trial in trials)


def target_lines(run: Summary, require: Sequence[str]) -> list[Line]:
    return [
        Line(f"target: {one.name}", one.verdict, one.detail, one.below)
        for one in targets(run, require)
    ]
