"""Loads an iteration's records as tidy DataFrames, in which what was not measured is NA."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_json

from evallib.store.iteration import Iteration
from evallib.store.links import Link, SkillMap
from evallib.store.other_verdicts import other_verdicts
from evallib.store.records import BehaviourResult, Probe, Review, Usage, load_rates
from evallib.store.results import awaiting_score
from evallib.store.reviews import (
    PASS_MARK,
    eval_name,
    is_scored,
    reviewed_sample,
    standing_comments,
)
from evallib.store.trials import Trial, checks_of, criteria_of
from evallib.store.workspace import open_iteration
from evallib.suite.behaviour import Behaviour
from evallib.suite.queries import Query
from evallib.suite.rubric import Rubric
from evallib.suite.text import digest, language, tokens

Row = dict[str, Any]
Asked = Sequence[tuple[Query, Sequence[Probe]]]
MAYBE = "boolean"  # the pandas dtype for true, false or NA
PREFERENCE = "Which of the two outputs is better?"

TRIAL: dict[str, Any] = {"case": object, "arm": "str", "run": int}  # an id may be 3 or "refund"
QUERIES: dict[str, Any] = {
    **dict.fromkeys(("query", "expect", "kind", "scenario", "language", "side"), "str"),
    "threshold": float,
    "labelled_by": "str",
    "tags": object,
}
PROBES: dict[str, Any] = {
    **{"query": "str", "expect": "str", "repeat": int, "fired": MAYBE, "error": "str"},
    "chance": float,  # 1 if it loaded and 0 if not, or a deterministic backend's probability
    **QUERIES,
}
TAKERS: dict[str, Any] = {"query": "str", "taker": "str", "rate": float, "claimed": bool}
TRIALS: dict[str, Any] = {
    **TRIAL,
    **{"seconds": float, "tokens": float, "error": "str", "tags": object, "name": "str"},
    **{"compliance": float, "compliance_from": "str", "departures": object, "forbidden": bool},
    **{"compliance_least": float, "compliance_most": float},  # bounds, given unknown verdicts
    **{"execution_yes": float, "execution_no": float},  # a question that does not apply is a yes
    **{"skill_used": MAYBE, "should_trigger": MAYBE, "preferred": "str", "why_preferred": "str"},
    **{"fully_scored": MAYBE, "has_manual_checks": bool, "held_out": bool},
    "labelled_by": "str",
    "missing": bool,  # it was not measured, or not graded
    **{"lacked": object, "stopped": "str"},  # what it lacked; the limit that ended it
}
VERDICTS: dict[str, Any] = {
    **TRIAL,
    **{"assertion": "str", "passed": MAYBE, "by": "str", "evidence": "str", "doubt": "str"},
    **{"score": float, "check": "str", "name": "str", "held_out": bool},
    "weight": float,  # 0 while a manual check waits for its score
    **{"must_pass": bool, "skill_only": bool, "trial_lacked": bool},
    "awaits_score": bool,
    "votes": object,  # passes and fails, where the judge was asked repeatedly
    "judged": MAYBE,  # the judge's verdict, where a person's stands in its place
    "in_delta": bool,  # both arms could pass it and, if it is manual, both have been scored
}
OTHER_VERDICTS: dict[str, Any] = {
    **TRIAL,
    **{"source": "str", "check": "str", "assertion": "str", "passed": MAYBE, "weight": float},
    **{"trial_lacked": bool, "in_delta": bool},
}
REVIEWS: dict[str, Any] = {
    **TRIAL,
    **{"reviewer": "str", "question": "str", "answer": object, "kind": "str", "check": "str"},
    **{"score": float, "passed": MAYBE, "judge_passed": MAYBE, "sampled": bool, "name": "str"},
}
COMMENTS: dict[str, Any] = {
    **TRIAL,
    "run": "Int64",
    "name": "str",
    "reviewer": "str",
    "comment": "str",
}
STEPS: dict[str, Any] = {**TRIAL, "step": "str", "state": "str"}
CASES: dict[str, Any] = {"case": object, "name": "str", "prompt": "str", "files": int}
CASES |= {"script_checks": int, "judged_checks": int, "assertions": int, "has_path": bool}
BEHAVIOURS: dict[str, Any] = {"case": "str", "contradictions": int, "blocking_drift": int}
BEHAVIOURS |= {"carried_from": "str", "error": "str", "held_out": bool}
CHECKS: dict[str, Any] = {"case": "str", "id": "str", "check": "str", "passed": MAYBE}
CHECKS |= {"evidence": "str", "played": bool, "live": MAYBE, "live_evidence": "str"}
CHECKS |= {"survives": MAYBE, "held_out": bool}
NOTES: dict[str, Any] = {"case": "str", "kind": "str", "note": "str"}
PASSAGES: dict[str, Any] = {"passage": "str", "file": "str", "line": int, "last_line": int}
PASSAGES |= {"text": "str", "kind": "str", "protected": bool, "tokens": int}
LINKS: dict[str, Any] = {"passage": "str", "case": object, "check": "str", "assertion": "str"}
LINKS |= {"source": "str", "linked_by": "str", "held_out": bool}


def load(iteration: str | Path) -> "Frames":
    """Opens an iteration, ours or another tool's. This calls no model and writes nothing."""
    return Frames(open_iteration(Path(iteration).expanduser().absolute()))


def table(rows: Iterable[Row], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Returns rows as a DataFrame that has these columns and types, even if it is empty."""
    rows = list(rows)
    return pd.DataFrame(
        {
            name: pd.Series([row.get(name) for row in rows], dtype=kind)
            for name, kind in columns.items()
        }
    )


class Frames:
    """An iteration's tables, of which the main ones are probes, trials, verdicts and reviews.

    Held-out cases have no rows in those four. Each of them also names its skill, model and
    iteration, so that several iterations can be concatenated.
    """

    def __init__(self, iteration: Iteration) -> None:
        self.iteration = iteration
        self._digests: dict[str, str] = {}

    def __repr__(self) -> str:
        sizes = (
            f"{len(getattr(self, n))} {n}" for n in ("probes", "trials", "verdicts", "reviews")
        )
        return f"<{self.iteration.folder.name}: {', '.join(sizes)}>"

    def _named(self, rows: Iterable[Row], columns: Mapping[str, Any]) -> pd.DataFrame:
        """Returns a table with added columns for the skill, the model and the iteration."""
        manifest = self.iteration.manifest
        origin = {"skill": manifest.skill, "model": manifest.model}
        origin["iteration"] = self.iteration.folder.name
        return table((origin | row for row in rows), {**columns, **dict.fromkeys(origin, "str")})

    # Queries and their probes

    @cached_property
    def asked(self) -> Asked:
        """Each query with its probes. In a catalogue, it stands once for each of its owners."""
        if "triggers" not in self.iteration.manifest.parts:
            return []
        return self.asked_with(None)

    def asked_with(self, description: str | None) -> Asked:
        """Returns each query with the probes that were made with this description."""
        iteration = self.iteration
        caches = map(iteration.cached_probe, iteration.query_specs(description))
        probes = {
            iteration.query_identity(query): [
                next(caches).read_or_blank() for _ in iteration.repeats
            ]
            for query in iteration.queries
        }
        owned: dict[tuple[str, str], Query] = {}
        for query in iteration.suite.queries if probes else ():
            owned.setdefault((self._owner(query), query.key), query)
        return [(query, probes[iteration.query_identity(query)]) for query in owned.values()]

    def _owner(self, query: Query) -> str:
        """Returns the name of the skill that a query is meant to test."""
        return self.iteration.manifest.listed_as or query.skill or ""

    def _query(self, query: Query) -> Row:
        row = query.model_dump(include={"expect", "kind", "scenario", "threshold", "labelled_by"})
        row |= {"query": query.text, "language": language(query.text), "tags": tuple(query.tags)}
        row["side"] = self.iteration.manifest.sides.get(query.key)
        return row if self.iteration.manifest.listed_as else row | {"skill": query.skill}

    @cached_property
    def queries(self) -> pd.DataFrame:
        """A row for each query of the suite."""
        return table(map(self._query, self.iteration.queries), QUERIES)

    @cached_property
    def probes(self) -> pd.DataFrame:
        """A row for each time that a query was put to the agent."""
        return self.probes_of(self.asked)

    def probes_of(self, asked: Asked) -> pd.DataFrame:
        rows = []
        for query, probes in asked:
            about, owner = self._query(query), self._owner(query)
            for repeat, probe in enumerate(probes):
                found = {"fired": owner in probe.loaded, "chance": probe.chance(owner)}
                rows.append(
                    about | {"repeat": repeat} | ({"error": probe.error} if probe.error else found)
                )
        return self._named(rows, PROBES)

    @cached_property
    def ablations(self) -> pd.DataFrame:
        """The probes made without each sentence of the description, under --ablate."""
        frames = [
            self.probes_of(self.asked_with(rest)).assign(sentence=sentence)
            for sentence, rest in self.iteration.ablations().items()
        ]
        return pd.concat(frames, ignore_index=True) if frames else table([], {"sentence": "str"})

    @cached_property
    def skills(self) -> pd.DataFrame:
        """A row for each skill in the list that the agent saw."""
        manifest = self.iteration.manifest
        rows = [
            {
                "skill": one.name,
                "listed_as": manifest.listing[one.name],
                "characters": len(one.text),
            }
            for one in manifest.entries
        ]
        return table(rows, {"skill": "str", "listed_as": "str", "characters": int})

    @cached_property
    def takers(self) -> pd.DataFrame:
        """How often each skill loaded for each query, and whether its own set claims that query."""
        claims = {(self._owner(q), q.key) for q, _ in self.asked if q.expect != "skip"}
        rows = [
            self._query(query)
            | {"taker": taker, "rate": rate, "claimed": (taker, query.key) in claims}
            for query, probes in self.asked
            for taker, rate in load_rates(probes).items()
        ]
        return self._named(rows, TAKERS)

    # Cases and their trials

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row for each case that is not held out, with counts of its checks."""
        rows = []
        for case in self.iteration.suite.cases:
            types = Counter(assertion.type for assertion in case.assertions)
            row = {"case": case.id, "name": case.title, "prompt": case.prompt}
            row |= {"files": len(case.files), "assertions": types.total()}
            row["judged_checks"] = types["judge"]
            row["script_checks"] = (
                types.total() - types["judge"] - types["manual"] - types["unsupported"]
            )
            row["has_path"] = bool(case.golden_path or self.iteration.suite.rubric.golden_path)
            if not case.held_out:
                rows.append(row)
        return table(rows, CASES)

    @cached_property
    def records(self) -> list[Trial]:
        """Every planned trial, the held-out ones too."""
        return self.iteration.trials()

    @cached_property
    def open_records(self) -> list[Trial]:
        return [trial for trial in self.records if not trial.case.held_out]

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each attempt at a case in one arm."""
        return self.trials_of(self.open_records)

    def trials_of(self, trials: Sequence[Trial]) -> pd.DataFrame:
        return self._named(map(self._trial, trials), TRIALS)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A row for each check of each trial."""
        return self.verdicts_of(self.open_records)

    def verdicts_of(self, trials: Sequence[Trial]) -> pd.DataFrame:
        rubric = self.iteration.suite.rubric
        rows = [row for trial in trials for row in _verdicts(trial, rubric)]
        arms = set(self.iteration.manifest.arms[:2])
        scored_in = defaultdict(set)
        for row in rows:
            if not row["awaits_score"]:
                scored_in[row["case"], row["check"]].add(row["arm"])
        for row in rows:
            is_one_sided = row["manual"] and not arms <= scored_in[row["case"], row["check"]]
            row["in_delta"] = not (row["skill_only"] or is_one_sided)
        return self._named(rows, VERDICTS)

    @cached_property
    def other_verdicts(self) -> pd.DataFrame:
        """A row for each step, forbidden action and compliance check of each trial with a skill.

        A trial that was not graded has no `verdicts`, so its checks are here too, as unknowns.
        """
        one_sided = self.verdicts[~self.verdicts["in_delta"]]
        left_out = set(zip(one_sided["case"], one_sided["check"], strict=True))
        rows = [
            _place(trial) | row
            for trial in self.open_records
            for row in other_verdicts(trial, self.iteration)
        ]
        for row in rows:
            row["in_delta"] &= (row["case"], row["check"]) not in left_out
        return table(rows, OTHER_VERDICTS)

    @cached_property
    def held_out(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The trials and verdicts of held-out cases, for totals, with no case or check named."""
        held = sorted((t for t in self.records if t.case.held_out), key=lambda t: t.case.key)
        numbers = {case: n for n, case in enumerate(dict.fromkeys(t.case.id for t in held), 1)}
        trials, verdicts = self.trials_of(held), self.verdicts_of(held)
        for rows in (trials, verdicts):
            rows["name"] = pd.array([f"held out {numbers[case]}" for case in rows["case"]], "str")
            rows["case"] = rows["name"].astype(object)
        trials["tags"] = trials["departures"] = pd.Series([()] * len(trials), dtype=object)
        trials.loc[:, "why_preferred"] = verdicts.loc[:, ["assertion", "evidence", "doubt"]] = None
        verdicts["check"] = pd.array(
            [f"check {n}" for n in verdicts["check"].factorize()[0]], "str"
        )
        return trials, verdicts

    def _trial(self, trial: Trial) -> Row:
        case, grading, rubric = trial.case, trial.grading, self.iteration.suite.rubric
        row = _place(trial) | {"seconds": trial.seconds, "tokens": trial.tokens}
        row |= {"error": trial.problem, "tags": tuple(case.tags), "departures": (), "lacked": ()}
        row["missing"] = not grading
        row["should_trigger"], row["labelled_by"] = case.should_trigger, case.labelled_by
        if trial.trace and not trial.problem:
            row["skill_used"] = trial.trace.skill_used
            row["lacked"] = tuple(need.label for need in trial.lacked)
            row["stopped"] = trial.trace.stopped or None
        if trial.reviewable:
            row["fully_scored"] = is_scored(trial, rubric)
            checks = case.assertions + rubric.quality_checks
            row["has_manual_checks"] = any(check.type == "manual" for check in checks)
        if grading and (compliance := grading.compliance):
            rate = compliance.rate(lacked=bool(trial.lacked))
            row |= {"compliance": rate.seen, "compliance_from": compliance.basis}
            row |= {"compliance_least": rate.least, "compliance_most": rate.most}
            row |= {"departures": tuple(compliance.findings), "forbidden": compliance.forbidden}
        if grading and grading.execution:
            answers = [one.passed if one.applies else True for one in grading.execution]
            row |= {"execution_yes": answers.count(True), "execution_no": answers.count(False)}
        if grading and grading.preference:
            row["preferred"] = grading.preference.better or "ungraded"
            row["why_preferred"] = grading.preference.evidence
        return {"forbidden": False, "has_manual_checks": False} | row

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each expected step of each trial, with what became of it."""
        rows = [
            _place(trial) | {"step": mark.step, "state": mark.state}
            for trial in self.open_records
            if trial.grading and trial.grading.compliance
            for mark in trial.grading.compliance.marks
        ]
        return table(rows, STEPS)

    @cached_property
    def reviews(self) -> pd.DataFrame:
        """A row for each answer that a person gave about an output."""
        drawn = {trial.folder for trial in reviewed_sample(self.iteration.folder, self.records)}
        rows = [
            _place(trial) | {"reviewer": review.reviewer, "sampled": trial.folder in drawn} | answer
            for trial in self.records
            for review in (trial.reviews if trial.reviewable else ())
            for answer in self._answers(trial, review)
        ]
        return self._named(rows, REVIEWS)

    @cached_property
    def comments(self) -> pd.DataFrame:
        """A row for each comment, as feedback.json has it. One written there has no arm or run."""
        folder = self.iteration.folder
        cases = {eval_name(folder, trial): trial.case for trial in self.open_records}
        rows = [
            {"case": case.id, "name": case.title, "reviewer": reviewer, "comment": text}
            | (_place(trial) if trial else {})
            for name, text, reviewer, trial in standing_comments(folder, self.open_records)
            if text and (case := cases.get(name))
        ]
        return self._named(rows, COMMENTS)

    @cached_property
    def kept_comments(self) -> set[tuple[Path, str]]:
        """The trial and reviewer of each comment that was not corrected in feedback.json."""
        standing = standing_comments(self.iteration.folder, self.open_records)
        return {(one.trial.folder, one.reviewer) for one in standing if one.trial and one.text}

    def _answers(self, trial: Trial, review: Review) -> Iterator[Row]:
        """Yields a row for each answer in a review.

        A score has the kind `score` if it is for a manual check, and `criterion` if it is for one
        of the usual three criteria.
        """
        rubric = self.iteration.suite.rubric
        criteria = criteria_of(trial.case, rubric)
        usual = criteria.keys() - checks_of(trial.case, rubric).keys()
        for check, score in review.scores.items():
            question = criteria[check].text if check in criteria else check
            kind = "criterion" if check in usual else "score"
            row: Row = {"kind": kind, "check": check, "question": question, "answer": score}
            yield row | {"score": score, "passed": score >= PASS_MARK}
        judged = {v.check: v for v in (trial.grading.expectations if trial.grading else ())}
        execution = {v.text: v for v in (trial.grading.execution if trial.grading else ())}
        for kind, answers, verdicts in (
            ("verdict", review.verdicts, judged),
            ("execution", review.execution, execution),
        ):
            for check, passed in answers.items():
                row = {"kind": kind, "check": check, "question": check, "answer": passed}
                if verdict := verdicts.get(check):
                    row |= {"question": verdict.text, "judge_passed": verdict.before_review}
                yield row | {"passed": passed}
        if review.preference:
            yield {"kind": "preference", "question": PREFERENCE, "answer": review.preference}
        if review.comment and (trial.folder, review.reviewer) in self.kept_comments:
            yield {"kind": "comment", "question": "Comment", "answer": review.comment}

    # Behaviour cases

    @cached_property
    def behaviour_results(self) -> list[tuple[Behaviour, BehaviourResult]]:
        return self.iteration.behaviour_results()

    @cached_property
    def behaviour(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The tables of behaviour cases, checks and notes. Held-out ones show only outcomes."""
        cases, checks, notes = [], [], []
        for number, (case, result) in enumerate(self.behaviour_results, 1):
            name = f"held out {number}" if case.held_out else result.name
            place: Row = {"case": name, "held_out": case.held_out}
            about: Row = {"error": result.error, "carried_from": result.carried}
            about["contradictions"] = len(result.contradictions)
            about["blocking_drift"] = len(result.blocks)
            cases.append(place | about)
            for check in result.checks:
                row = {"passed": check.passed, "survives": check.survives}
                row["played"] = bool(check.live)
                words = {"id": check.id, "check": check.text, "evidence": check.evidence}
                if check.live:
                    row["live"], words["live_evidence"] = check.live.passed, check.live.evidence
                checks.append(place | row | ({} if case.held_out else words))
            if not case.held_out:
                found = [("contradiction", note) for note in result.contradictions]
                found += [(f"{drift.kind} drift", drift.note) for drift in result.drift]
                notes += [place | {"kind": kind, "note": note} for kind, note in found]
        return table(cases, BEHAVIOURS), table(checks, CHECKS), table(notes, NOTES)

    # The skill's passages, and the checks that test them

    @cached_property
    def skill_map(self) -> SkillMap:
        return SkillMap.of(self.iteration)

    @cached_property
    def passages(self) -> pd.DataFrame:
        """A row for each passage of the skill, in order."""
        found = self.skill_map
        rows = [
            {"passage": one.place, "file": one.file, "line": one.line, "last_line": one.last_line}
            | {"text": one.text, "kind": found.kind(one), "protected": found.is_protected(one)}
            | {"tokens": round(tokens(one.text))}
            for one in found.passages
        ]
        return table(rows, PASSAGES)

    @cached_property
    def links(self) -> pd.DataFrame:
        """A row for each check and passage that it tests. A held-out one has no case or words."""
        return table(map(_link, self.skill_map.links), LINKS)

    # The whole

    @cached_property
    def gaps(self) -> Counter[str]:
        """What was planned but not measured, counted by cause."""
        return self.iteration.gaps(self.iteration.manifest.parts, self.records)

    @cached_property
    def problems(self) -> pd.DataFrame:
        """What `evallib check` found, errors first."""
        found = sorted(self.iteration.manifest.lint, key=lambda problem: problem.severity)
        return pd.DataFrame([problem.model_dump() for problem in found])

    @cached_property
    def spending(self) -> pd.DataFrame:
        """The requests, tokens and cost of each stage and model."""
        groups: dict[tuple[str, str], list[Usage]] = {}
        for entry in self.iteration.spent:
            groups.setdefault((entry.stage, entry.model), []).append(entry)
        rows = [
            {"stage": stage, "model": model} | Usage.total(entries).model_dump()
            for (stage, model), entries in groups.items()
        ]
        return pd.DataFrame(rows)

    def digest(self, part: str) -> str:
        """Returns a digest of one part's records. It is cached, as every figure asks for it."""
        if part not in self._digests:
            self._digests[part] = digest(to_json(self._records_of(part)).decode())
        return self._digests[part]

    def _records_of(self, part: str) -> Sequence[Any]:
        if part == "tasks":
            trials = [(t.case, t.problem, t.seconds, t.grading, t.reviews) for t in self.records]
            return [*trials, self.passages.to_csv(), self.links.to_csv()]
        return self.asked if part == "triggers" else self.behaviour_results


def _place(trial: Trial) -> Row:
    """Returns the columns that say which trial a row is about."""
    case = trial.case
    row: Row = {"case": case.id, "arm": trial.arm, "run": trial.number}
    return row | {"name": case.title, "held_out": case.held_out}


def _link(link: Link) -> Row:
    check = link.check
    row: Row = {"passage": link.passage.place, "source": check.source}
    row |= {"linked_by": link.linked_by, "held_out": check.held_out}
    if check.held_out:
        return row
    return row | {"case": check.case, "check": check.identity, "assertion": check.text}


def _verdicts(trial: Trial, rubric: Rubric) -> Iterator[Row]:
    if not (grading := trial.grading):
        return
    unscored = awaiting_score(trial, rubric)
    for verdict in grading.expectations:
        row = verdict.model_dump(include={"check", "passed", "by", "must_pass", "skill_only"})
        row |= {"assertion": verdict.text, "evidence": verdict.evidence, "doubt": verdict.flag}
        row |= {"votes": verdict.votes, "judged": verdict.judged}
        row["awaits_score"] = verdict.check in unscored
        row["manual"] = row["awaits_score"] or verdict.check in grading.scores
        row["weight"] = 0 if row["awaits_score"] else verdict.weight
        row |= {"score": grading.scores.get(verdict.check), "trial_lacked": bool(trial.lacked)}
        yield _place(trial) | row
