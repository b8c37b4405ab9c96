"""Works out what the author should do next, most important first.

Each piece of advice names the part of the report that shows why.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from evallib.analyse.decision import Advice, Reason
from evallib.analyse.figures import (
    BehaviourFigures,
    Figures,
    Finding,
    Score,
    TaskFigures,
    TriggerFigures,
)
from evallib.analyse.passages import MOST_NAMED, Passages, quoted
from evallib.analyse.queries import NOT_LISTED, crowded_out
from evallib.analyse.suspects import named
from evallib.store.iteration import want_only_a_shell
from evallib.store.records import NO_SHELL
from evallib.store.summary import PassageResult
from evallib.suite.listing import SMALL_BUDGET, shown
from evallib.suite.text import digest, slug

EXECUTION_TARGET = 0.7
# For each doubt that needs no figures: where its evidence is, and the advice.
ON_DOUBT = {
    Reason.UNKNOWNS: ("trials", "unknowns"),
    Reason.RESTS_ON_DRAFTS: ("answers", "drafts"),
    Reason.PASSES_ON_NOTHING: ("lint", "on-nothing"),
    Reason.OLD_VERSION_ONLY: ("arms", "no-skill-arm"),
    Reason.ITEMS_MISSING: ("changes", "missing"),
    Reason.JUDGE_OVERRULED: ("history", "overruled"),
}


def row_anchor(table: str, *cells: Any) -> str:
    """Give the id in report.html of the table's row that has these cells."""
    return f"{table}-{digest(*map(str, cells))[:8]}"


def trial_anchor(case: Any, arm: str, run: int, event: int | None = None) -> str:
    """Give the id in report.html of a trial, or of one event of its trace."""
    trial = f"trial-{slug(str(case))}-{slug(arm)}-{run}"
    return trial if event is None else f"{trial}-step-{event + 1}"


def _advice(evidence: str, code: str, /, **values: Any) -> Advice:
    return Advice(Finding(f"advice.{code}", **values), evidence)


def _with_passage(advice: Advice, tested: Sequence[PassageResult]) -> Advice:
    """Have advice about a check name the passage that it tests, if any, and link to that."""
    code, values = advice.finding.code, advice.finding.values
    if not tested:
        return Advice(Finding(code, **values, passage=""), advice.evidence)
    passage = Finding("passage.look-at", passage=quoted(tested[0]))
    return Advice(Finding(code, **values, passage=passage), _anchor(tested[0]))


def _anchor(passage: PassageResult) -> str:
    return row_anchor("passage", passage.place)


def recommend(figures: Figures, score: Score) -> list[Advice]:
    """List all the advice.

    What is fatal or makes the figures unsound comes first. The skill's own faults follow, and then
    those of its suite.
    """
    triggers, tasks, passages = figures.triggers, figures.tasks, Passages(figures)
    fatal = list(_about_fatal_faults(figures, score, passages))
    of_description: list[Advice] = []
    of_body = list(_about_failing_passages(passages, "harms", fatal))
    of_suite: list[Advice] = []
    if len(figures.behaviour.behaviour_cases):
        of_body += _about_behaviour_cases(figures.behaviour, passages)
    if (settling := figures.price_of_knowing) and not figures.facts.gaps:
        of_body.append(_advice("arms", "unsure", settling=settling))
    if len(tasks.trials):
        of_body += _about_broken_checks(figures, passages)
        of_body += _about_failing_passages(passages, "ignored", [*fatal, *of_body])
        of_body += _about_the_body(tasks, passages)
        of_suite += _about_the_cases(tasks)
    if len(triggers.queries):
        of_description += _about_the_description(triggers)
        of_suite += _about_the_queries(triggers)
    if figures.facts.manifest.traits.proxy and of_description:  # on a proxy, most are false alarms
        of_description = []
        if len(triggers.misfires):
            of_suite.append(_advice("misfires", "check-on-host", count=len(triggers.misfires)))
    faults = of_description + of_body if triggers.missed_targets else of_body + of_description
    if passages.unneeded:
        faults.append(_about_passages(passages.unneeded, "known"))
    first = [*fatal, *_about_unsound_figures(figures), *_about_doubts(figures, score)]
    last = [*_next_steps(figures, score), *_about_untested_passages(figures, passages)]
    advice = [*first, *faults, *of_suite, *last]
    return advice if figures.facts.is_ours else list(map(_for_another_tool, advice))


def _for_another_tool(advice: Advice) -> Advice:
    """Reword advice that needs --resume, which cannot add to another tool's runs."""
    code = advice.finding.code.removeprefix("advice.")
    if code not in ("resume", "unsure", "wide", "maybe-lost", "no-skill-arm"):
        return advice
    return _advice(advice.evidence, f"{code}-elsewhere", **advice.finding.values)


def _about_fatal_faults(figures: Figures, score: Score, passages: Passages) -> Iterator[Advice]:
    """Advise on what condemns a skill, however the rest of the run went."""
    facts = figures.facts
    if facts.forbidden:
        yield _with_passage(_advice(facts.forbidden, "forbidden"), passages.of_forbidden_action)
    if failed := facts.failed_musts or score.failed_before:
        advice = _advice("assertions", "must-pass", count=len(failed), which=named(failed[0]))
        yield _with_passage(advice, passages.of_tally(failed[0]))
    if score.since_before == "regression":
        yield _advice("changes", "worse")
    if Reason.LOW_SCORES in score.faults:
        yield _advice("people", "low-scores")


def _about_doubts(figures: Figures, score: Score) -> Iterator[Advice]:
    facts, reasons = figures.facts, score.reasons_not_to_ship
    if score.since_before == "inconclusive":
        yield _advice("changes", "suspects" if score.has_suspects else "maybe-worse")
    if unknown := [one for one in facts.musts if one.unknown]:
        yield _advice("trials", "must-unknown", count=len(unknown), which=named(unknown[0]))
    yield from (_advice(*advice) for doubt, advice in ON_DOUBT.items() if doubt in reasons)


def _about_unsound_figures(figures: Figures) -> Iterator[Advice]:
    facts, queries = figures.facts, figures.triggers.queries
    for lack in [lack for lack in facts.lacks if lack.hindered][:3]:
        yield Advice(lack.finding, "trials")
    yield from (Advice(finding, "queries") for finding in figures.excuses_for_misses[:1])
    if facts.gaps:
        probes_failed = len(queries) and queries["errors"].any()
        code = "get-shell" if want_only_a_shell(facts.gaps) else "resume"
        yield _advice("queries" if probes_failed else "trials", code, gaps=facts.gaps)
    if len(queries) and (unseen := crowded_out(facts.manifest)):
        code = "crowded-out" if facts.manifest.traits.shows_descriptions else "name-only"
        yield _advice("rivals", code, unseen=unseen)
    elif figures.triggers.recall.n and not queries["fired"].any():
        yield _advice("queries", "never-fired")
    for problem in facts.manifest.lint:
        if problem.severity == "error":
            yield Advice(Finding("as-is", text=problem.message), "lint")
    if facts.published_faults:
        yield _advice("published", "published", fault=facts.published_faults[0])
    if facts.shell == NO_SHELL and facts.has_scripts and not facts.lacks:
        yield _advice("trials", "no-shell")
    if figures.people.false_passes:
        yield _advice("people", "false-passes", count=figures.people.false_passes)
    if facts.contaminated:
        yield _advice("trials", "contaminated", count=facts.contaminated)


def _about_the_description(triggers: TriggerFigures) -> Iterator[Advice]:
    misfires, queries = triggers.misfires, triggers.queries
    drafted = set(queries.loc[queries["labelled_by"] == "model", "query"])
    groups = misfires[misfires["cause"] != NOT_LISTED].groupby(["outcome", "cause"])
    for _, group in sorted(groups, key=lambda pair: -len(pair[1]))[:3]:
        first = group.iloc[0]
        cure = first["cure"]
        if drafted & set(group["query"]):
            cure = Finding("cure.check-label", cure=cure)
        code = "missed" if first["outcome"] == "miss" else "fired-wrongly"
        values = {"count": len(group), "cause": first["cause"], "query": first["query"]}
        yield _advice(row_anchor("misfires", first["query"]), code, cure=cure, **values)
    if triggers.missed_targets and misfires.empty:
        yield _advice("queries", "strengthen", missed=triggers.missed_targets[0])


def _about_behaviour_cases(documents: BehaviourFigures, passages: Passages) -> Iterator[Advice]:
    checks, notes = documents.behaviour_checks, documents.behaviour_notes
    failed = checks[~checks["passed"].fillna(True) | ~checks["live"].fillna(True)]
    for check in failed.head(2).to_dict("records"):
        code = "not-done" if check["passed"] is True else "not-written"
        advice = _advice("checks", code, check=check["check"], case=check["case"])
        yield _with_passage(advice, passages.of_check(check["case"], check["check"]))
    for note in notes.loc[notes["kind"] != "format drift", "note"].head(2):
        yield _advice("drift", "drift", note=note)
    if survivors := int(checks["survives"].sum()):
        yield _advice("mutation", "survivors", count=survivors)


def _about_trials(trials: pd.DataFrame, code: str, **values: Any) -> Advice:
    """Advise on these trials, pointing at the first of them."""
    anchor = trial_anchor(*trials[["case", "arm", "run"]].iloc[0])
    return _advice(anchor, code, **{"count": len(trials)} | values)


def _about_checks(checks: pd.DataFrame, code: str, passages: Passages) -> Iterator[Advice]:
    """Advise on these rows of `patterns`, if there are any, pointing at the first of them."""
    if len(checks):
        case, assertion = checks[["case", "assertion"]].iloc[0]
        anchor = row_anchor("assertions", case, assertion)
        advice = _advice(anchor, code, count=len(checks), case=case, assertion=assertion)
        yield _with_passage(advice, passages.of_check(case, assertion))


def _about_failing_passages(
    passages: Passages, standing: str, earlier: Sequence[Advice]
) -> Iterator[Advice]:
    """Advise on the passages that harm or are ignored, unless earlier advice names them."""
    for one in passages.worst(standing):
        if all(advice.evidence != _anchor(one) for advice in earlier):
            other = Finding(f"arm.{passages.baseline}")
            yield _advice(_anchor(one), standing, passage=quoted(one), row=one, other=other)


def _about_untested_passages(figures: Figures, passages: Passages) -> Iterator[Advice]:
    """Advise on what has no check, unless checks that are untied or left out may test it."""
    facts = figures.facts
    is_whole = not (facts.coverage.untied or facts.manifest.quick or facts.manifest.tag)
    if is_whole and (untested := passages.untested):
        yield _about_passages(untested, "untested")


def _about_passages(found: Sequence[PassageResult], code: str) -> Advice:
    """Advise on these passages at once, naming the first few and pointing at the first."""
    names = [quoted(one) for one in found[:MOST_NAMED]]
    if more := len(found) - len(names):
        names.append(Finding("passage.more", count=more))
    return _advice(_anchor(found[0]), code, passages=names)


def _about_broken_checks(figures: Figures, passages: Passages) -> Iterator[Advice]:
    """Advise on checks that go worse with the skill, but for those of a passage that harms."""
    patterns = passages.checks_apart_from(figures.tasks.patterns, "harms")
    lost = [
        loss
        for loss in figures.facts.lost
        if not passages.are_named(passages.of_tally(loss.now), "harms")
    ]
    can_be_harm = patterns["pattern"].isin(["only without it", "flaky"])
    if len(harmed := patterns[can_be_harm & (patterns["answer"] == "worse")]):
        yield from _about_checks(harmed, "harm", passages)
    elif lost:
        loss = max(lost, key=lambda one: one.is_shown)
        code = "lost" if loss.is_shown else "maybe-lost"
        advice = _advice("assertions", code, loss=loss.finding)
        yield _with_passage(advice, passages.of_tally(loss.now))


def _about_the_body(tasks: TaskFigures, passages: Passages) -> Iterator[Advice]:
    if tasks.against_none in ("worse", "same"):
        yield _advice("arms", "no-gain", baseline="without_skill")
    elif tasks.answer == "worse":
        yield _advice("arms", "worse-than-old")
    elif tasks.against_none == "unsure" != tasks.answer:
        yield _advice("arms", "unsure", settling=Finding("settle.resume"))
    own = tasks.trials[tasks.trials["arm"] == tasks.arms["arm"].iloc[0]]
    if len(stopped := own.dropna(subset="stopped")):
        yield _about_trials(stopped, "stopped", how=stopped["stopped"].iloc[0])
    if tasks.loading and tasks.loading.fix == "description":
        yield _advice("loading", "not-loaded", share=tasks.loading.share_lost)
    departures = own[~own["forbidden"]].explode("departures").dropna(subset="departures")
    yield from islice(_about_departures(departures, passages), 2)
    checks = passages.checks_apart_from(tasks.patterns, "harms", "ignored")
    failing = checks[checks["pattern"].isin(["fails", "fails in both"])]
    yield from _about_checks(failing, "no-help", passages)
    yield from _about_checks(checks[checks["pattern"] == "flaky"], "flaky", passages)
    if (execution := tasks.execution).falls_short_of(EXECUTION_TARGET):
        yield _advice("compliance", "execution", rate=execution.value, target=EXECUTION_TARGET)


def _about_departures(departures: pd.DataFrame, passages: Passages) -> Iterator[Advice]:
    """Advise on each departure, the commonest first, unless its passage has its own advice."""
    groups = departures.groupby("departures", sort=False)
    for departure, group in sorted(groups, key=lambda pair: -len(pair[1])):
        words = str(departure).rstrip(".")
        tested = passages.of_departure(group["name"].iloc[0], str(departure))
        if group["compliance"].isna().all():
            yield _about_trials(group, "unobserved", departure=words)
        elif not passages.are_named(tested, "harms", "ignored"):
            yield _with_passage(_about_trials(group, "departure", departure=words), tested)


def _about_the_cases(tasks: TaskFigures) -> Iterator[Advice]:
    trials, patterns = tasks.trials, tasks.patterns
    if ungraded := int(trials["ungraded"].sum()):
        yield _about_trials(trials[trials["ungraded"] > 0], "ungraded", count=ungraded)
    has_no_check = trials["graded"] + trials["ungraded"] == 0
    if unchecked := int((has_no_check & trials["error"].isna()).sum()):
        yield _advice("trials", "unchecked", count=unchecked)
    if tasks.answer == "better" and tasks.scope == "these_cases":
        yield _advice("arms", "new-cases")
    if (idle := int((patterns["pattern"] == "passes in both").sum())) > len(patterns) / 2:
        yield _advice("assertions", "idle", count=idle, of=len(patterns))
    if len(doubted := patterns[patterns["judge's doubt"] != ""]):
        case, assertion, doubt = doubted[["case", "assertion", "judge's doubt"]].iloc[0]
        anchor = row_anchor("assertions", case, assertion)
        yield _advice(anchor, "doubted", count=len(doubted), assertion=assertion, doubt=doubt)
    if trials["outlier"].any():
        yield _about_trials(trials[trials["outlier"]], "outliers")


def _about_the_queries(triggers: TriggerFigures) -> Iterator[Advice]:
    if triggers.recall.n and not (triggers.queries["expect"] == "skip").any():
        yield _advice("makeup", "no-negatives")
    if undecided := int((triggers.queries["expect"] == "borderline").sum()):
        yield _advice("queries", "borderline", count=undecided)


def _next_steps(figures: Figures, score: Score) -> Iterator[Advice]:
    manifest = figures.facts.manifest
    if Reason.WIDE_RANGE in score.reasons_not_to_ship:
        yield _advice("answers", "wide")
    if manifest.quick or manifest.tag or figures.facts.parts_left_out:
        yield _advice("answers", "full-run")
    elif score.unmeasured and not figures.facts.gaps:
        lacking = [Finding(f"unmeasured.{name}") for name in score.unmeasured]
        yield _advice("answers", "partial", lacking=lacking)
    for lack in [lack for lack in figures.facts.lacks if not lack.hindered][:3]:
        yield Advice(lack.finding, "trials")
    was_seen = len(figures.triggers.queries) and not crowded_out(manifest)
    can_be_crowded_out = was_seen and not manifest.traits.strict_files
    if can_be_crowded_out and not shown(manifest.entries, SMALL_BUDGET)[manifest.listed_as]:
        yield _advice("rivals", "small-context")
    if figures.people.provisional or figures.tasks.unscored:
        yield _advice("review", "provisional")
    if manifest.traits.proxy:
        yield _advice("answers", "proxy")
