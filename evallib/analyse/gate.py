"""The gate: pass, regression or inconclusive, from two summaries alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evallib.analyse import drops
from evallib.analyse.changes import changes, suspect
from evallib.analyse.drops import Dimension
from evallib.analyse.stats import f1, wilson
from evallib.errors import InputError
from evallib.store.summary import Summary
from evallib.suite.text import clip, plural

MARGIN, ALPHA = 5, 0.05  # points of 100; and for all the dimensions together
RATES, SCORES = (
    ("recall", "precision", "f1", "pass_rate", "delta"),
    ("trigger", "compliance", "quality", "overall"),
)
BODY = ("body", "file")


class Line(NamedTuple):
    """One thing that the gate looked at."""

    name: str
    verdict: str
    detail: str
    moved: Sequence[str] = ()
    suspect: str = ""


class Gate:
    def __init__(
        self,
        baseline: Summary,
        current: Summary,
        *,
        strict: bool = False,
        require: Sequence[str] = (),
    ) -> None:
        if bool(baseline.catalogue) != bool(current.catalogue):
            raise InputError("One of the two is a catalogue's result and the other a skill's.")
        self.baseline, self.current = baseline, current
        self.plain = strict or (baseline.deterministic and current.deterministic)
        self.changes, self.dimensions = (
            changes(baseline, current),
            drops.dimensions(baseline, current),
        )
        self.targets = [_target(current, wanted) for wanted in require]
        self.notes = list(self._caveats())
        for dimension in self.dimensions:
            self.judge(dimension)

    def _caveats(self) -> Iterator[str]:
        """What a pass does not say."""
        now = self.current
        if carried := [plural(one["count"], one["what"]) for one in now.carried_over]:
            yield f"Carried over, not measured again: {', '.join(carried)}."
        if now.catalogue and now.triggers:
            tested = {query.skill for query in now.triggers.queries}
            if untested := [name for name in now.triggers.listing if name not in tested]:
                yield f"Not tested, for want of queries: {clip(', '.join(untested), 600)}."
        for one in self.dimensions:
            before, after = one.recalls or (0, 0)
            if one.drop <= MARGIN and before - after > 2 * MARGIN:
                lead = f"In {one.name}, recall fell from {before:.0f}% to {after:.0f}%"
                yield f"{lead}, and fewer false triggers hide it. --require recall=… sets a floor."

    def judge(self, dimension: Dimension) -> None:
        alpha = ALPHA / max(3, len(self.dimensions))
        dimension.verdict, dimension.p = "pass", None
        if dimension.drop > MARGIN:
            dimension.p = None if self.plain else dimension.test(round(100 / alpha))
            doubt = "pass" if dimension.confirmed else "inconclusive"
            dimension.verdict = "regression" if (dimension.p or 0) <= alpha else doubt

    @property
    def obstacles(self) -> list[str]:
        """Why no difference between these two runs can be put down to the skill."""
        old, new = self.baseline, self.current
        judged = (old.tasks and new.tasks) or (old.rulings and new.rulings)
        found = {
            "This run is incomplete. Finish it with --resume.": not new.complete,
            "The baseline is incomplete. Finish it, or choose another.": not old.complete,
            f"The baseline is of {old.skill}, not {new.skill}.": old.skill != new.skill
            and not new.catalogue,
            f"It was measured on {new.model} ({new.backend}), and the baseline on {old.model} "
            f"({old.backend}). Measure the baseline again.": (old.backend, old.model)
            != (new.backend, new.model),
            f"It was judged by {new.judge_model}, and the baseline by {old.judge_model}. Grade one "
            "again.": judged and old.judge_model != new.judge_model,
        }
        return [reason for reason, applies in found.items() if applies]

    @property
    def lines(self) -> list[Line]:
        found = [Line("comparable runs", "inconclusive", reason) for reason in self.obstacles]
        missing = list(dict.fromkeys(_missing(self.baseline, self.current)))
        if missing and self.current.complete:
            detail = (
                f"This run lacks {plural(len(missing), 'item')} of the baseline. "
                f"Restore them, or take a new baseline."
            )
            found.append(Line("the baseline's items", "inconclusive", detail, missing))
        compared = [*map(self._line, self.dimensions), *self._behaviour()]
        if not compared and not found:
            found.append(Line("comparable runs", "inconclusive", "The two runs share no result."))
        judged = compared + self.targets
        if self.obstacles:
            judged = [
                x if x.verdict == "pass" else x._replace(verdict="inconclusive") for x in judged
            ]
        return found + judged

    @property
    def verdict(self) -> str:
        found = {line.verdict for line in self.lines}
        return next((one for one in ("regression", "inconclusive") if one in found), "pass")

    def _line(self, dimension: Dimension) -> Line:
        before, after = dimension.scores
        detail = (
            f"{before:.1f} to {after:.1f} points over "
            f"{plural(len(dimension.units), 'query' if dimension.units[0].query else 'case')}"
        )
        detail += ", on fresh repeats of what moved" * dimension.confirmed
        detail += "." if dimension.p is None else f" (p = {dimension.p:.2g})."
        if (recalls := dimension.recalls) and recalls[0] != recalls[1]:
            detail += f" Recall went from {recalls[0]:.0f}% to {recalls[1]:.0f}%."
        detail += " That may be noise: settle it with --confirm." * (
            dimension.verdict == "inconclusive"
        )
        units = [u for u in dimension.units if u.score(u.before) != u.score(u.after) or u.details]
        units.sort(key=lambda unit: unit.score(unit.after) - unit.score(unit.before))
        moved = [str(unit) for unit in units]
        parts = ("description", "rivals") if dimension.units[0].query else BODY
        blame = suspect(self.changes, parts, " ".join([dimension.skill or "", *moved]))
        return Line(
            dimension.name, dimension.verdict, detail, moved, blame * (dimension.verdict != "pass")
        )

    def _behaviour(self) -> Iterator[Line]:
        """A check that passed in the baseline must still pass."""
        now = {ruling.name: ruling for ruling in self.current.rulings if not ruling.error}
        for old in (old for old in self.baseline.rulings if old.name in now and not old.error):
            new = now[old.name]
            checks, moved, found, lost = {c.text: c for c in new.checks}, [], set(), ""
            for was in (check for check in old.checks if check.text in checks):
                check = checks[was.text]
                for how, first, second in (("", was, check), (" live", was.live, check.live)):
                    if first and first.passed and not (second and second.passed):
                        failed = second and second.passed is False
                        found.add("regression" if failed else "inconclusive")
                        state = f"{'fails' if failed else 'has no verdict'}{how}"
                        moved.append(
                            f"{was.id} “{clip(was.text, 100)}” {state}. "
                            f"{second.evidence if second else ''}"
                        )
                        lost += f" {was.quote} {was.text}"
            if new.blocks and not old.blocks:
                found.add("regression")
                moved += [f"Behaviour drift: {note}" for note in new.blocks]
            detail = f"{sum(bool(c.passed) for c in new.checks)} of {len(new.checks)} checks pass."
            blame = suspect(self.changes, BODY, lost or " ".join(moved)) * bool(found)
            yield Line(f"behaviour: {old.name}", max(found, default="pass"), detail, moved, blame)
        was_held, held = self.baseline.held_out, self.current.held_out
        if was_held and held and held.behaviours and was_held.behaviours == held.behaviours:
            verdict = "regression" if held.checks_passed < was_held.checks_passed else "pass"
            detail = (
                f"{held.checks_passed} of {held.checks} checks "
                f"pass, and {was_held.checks_passed} did."
            )
            yield Line("behaviour: held out", verdict, detail)


def _missing(old: Summary, new: Summary) -> Iterator[str]:
    asked = drops.labelled(new)
    listed = new.triggers.listing if new.triggers else {}
    for query in (query for key, query in drops.labelled(old).items() if key not in asked):
        removed = query.skill and query.skill not in listed
        yield f"the skill {query.skill}" if removed else f"query “{clip(query.query)}”"
    cases, held = (
        drops.by_key(new),
        new.held_out.cases + new.held_out.behaviours if new.held_out else [],
    )
    for key, trials in drops.by_key(old).items():
        name, now = trials[0].name, cases.get(key, [])
        kept = {v.text for t in now for v in t.assertions}
        graded = {v.text for t in now for v in t.assertions if v.passed is not None}
        if not now:
            yield name
            continue
        for verdict in (v for t in trials for v in t.assertions if v.passed is not None):
            if verdict.text not in kept or (verdict.by != "person" and not graded):
                yield f"assertion “{clip(verdict.text)}” of {name}"
        if drops.values("compliance", trials, frozenset()) and not drops.values(
            "compliance", now, frozenset()
        ):
            yield f"compliance of {name}"
    checks = {ruling.name: {check.text for check in ruling.checks} for ruling in new.rulings}
    for ruling in old.rulings:
        lacking = [c for c in ruling.checks if c.text not in checks.get(ruling.name, ())]
        yield from (f"check {check.id} of {ruling.name}" for check in lacking)
    if old.held_out and len(
        gone := {*old.held_out.cases, *old.held_out.behaviours} - {*held, *cases}
    ) > (len(new.held_out.burned) - len(old.held_out.burned) if new.held_out else 0):
        yield plural(len(gone), "held-out case")


def _target(summary: Summary, wanted: str) -> Line:
    """`recall=0.8`, `recall=80%` or `overall=75`."""
    given = re.fullmatch(r"([a-z_1]+)\s*>?=\s*(-?\d*\.?\d+)(%?)", wanted.strip().lower())
    if not given or given[1] not in RATES + SCORES:
        raise InputError(
            f"--require {wanted}: write NAME=LEAST, with one of {', '.join(RATES + SCORES)}."
        )
    name, least = given[1], float(given[2]) / (100 if given[3] and given[1] in RATES else 1)
    if abs(least) > 1 if name in RATES else 0 < least <= 1 or least > 100:
        raise InputError(
            f"--require {wanted}: {name} runs from 0 to {1 if name in RATES else 100}."
        )
    if summary.catalogue:
        return _each_skill(summary, name, least)
    figures: dict[str, Any] = summary.score | (
        summary.triggers.model_dump(include=set(RATES)) if summary.triggers else {}
    )
    if tasks := summary.tasks:
        figures["pass_rate"] = next(iter(tasks.arms.values()), {}).get("pass_rate")
        figures["delta"] = (tasks.delta or {}).get("pass_rate")
    if (value := figures.get(name)) is None:
        return Line(
            f"target: {name}",
            "inconclusive",
            f"At least {least:g} is required, and it was not measured.",
        )
    verdict = "pass" if value >= least - 1e-9 else "regression"
    return Line(
        f"target: {name}", verdict, f"It is {value:.4g}, and at least {least:g} is required."
    )


def _each_skill(summary: Summary, name: str, least: float) -> Line:
    """In a catalogue, a target holds for every skill that it can be measured for."""
    if name not in ("recall", "precision", "f1"):
        raise InputError(f"A catalogue has no {name}. Require recall, precision or f1.")
    counts: dict[str | None, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for query in drops.labelled(summary).values():
        counts[query.skill][query.expect, query.triggered] += 1
    values = {}
    for skill, count in counts.items():
        hits, misses, false = count["trigger", True], count["trigger", False], count["skip", True]
        value = {
            "recall": wilson(hits, hits + misses),
            "precision": wilson(hits, hits + false),
            "f1": f1(hits, false, misses),
        }[name].value
        if value is not None and (name == "recall" or false + count["skip", False]):
            values[skill] = value
    below = [f"{skill}: {value:.2f}" for skill, value in values.items() if value < least - 1e-9]
    verdict = "regression" if below else "pass" if values else "inconclusive"
    detail = f"{len(below)} of {plural(len(values), 'skill')} are under {least:g}."
    return Line(f"target: {name}", verdict, detail, below)
