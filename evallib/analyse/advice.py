"""Recommendations, most important first. Each names the part of the report that shows why."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from evallib.analyse import behaviour
from evallib.analyse.conduct import shell_sentence
from evallib.analyse.diagnosis import unseen
from evallib.analyse.results import Results
from evallib.analyse.tasks import TOO_FEW_BELOW
from evallib.measure.gaps import describe
from evallib.suite.listing import SMALL_BUDGET, shown
from evallib.suite.text import clip, plural

EXECUTION_TARGET = 0.7


class Advice(NamedTuple):
    text: str
    evidence: str  # an id in report.html


def recommend(results: Results) -> list[Advice]:
    """First what makes the figures unsound, then faults of the skill, then of the suite."""
    urgent = bool(results.missed_targets)
    triggers, tasks = list(_triggers(results)), [*_documents(results), *_tasks(results)]
    faults = triggers + tasks if urgent else tasks + triggers
    return [*_soundness(results), *faults, *_suite(results), *_next_steps(results)]


def _soundness(results: Results) -> Iterator[Advice]:
    banned = [f for one in results.conduct for f in one.findings if f.startswith("Forbidden")]
    if banned:
        yield Advice(
            f"{banned[0]}. State that limit at the top of SKILL.md, with its reason.", "trials"
        )
    if results.gaps:
        where = "queries" if results.triggers.errors else "trials"
        yield Advice(f"Finish the run with --resume. {describe(results.gaps)}", where)
    if len(results.rates) and (reason := unseen(results.iteration)):
        yield Advice(f"{reason} Shorten the descriptions or install fewer skills.", "rivals")
    elif results.triggers.never_fired:
        cause = "Nothing ever fired, so the measurement may be broken."
        cure = "If the model loads other skills, it is the description that needs work."
        yield Advice(f"{cause} {cure}", "queries")
    for problem in results.manifest.lint:
        if problem.severity == "error":
            yield Advice(problem.message, "lint")
    if disagreements := results.iteration.disagreements():
        yield Advice(f"Correct the published summary. {disagreements[0]}", "published")
    if "shell was off" in shell_sentence(results.trials) and not results.manifest.transcribed:
        cure = "If the skill runs scripts, install bubblewrap and run again."
        if (results.iteration.staged() / "scripts").is_dir():
            yield Advice(f"The shell was off, as there was no sandbox. {cure}", "trials")
    if passes := results.calibration.false_passes:
        lead = f"The judge passed {plural(passes, 'verdict')} that people failed."
        yield Advice(f"{lead} Sharpen those assertions, or use a stronger --judge-model.", "people")
    if peeked := sum(bool(t.trace and t.trace.contaminated) for t in results.trials):
        cure = "Remove the copy of the skill or the answers from the input files."
        yield Advice(
            f"{plural(peeked, 'trial')} read what it should not, and count in no rate. {cure}",
            "trials",
        )


def _triggers(results: Results) -> Iterator[Advice]:
    groups = results.misfires[results.misfires["cause"] != "description not listed"].groupby(
        ["outcome", "cause"]
    )
    for (outcome, cause), group in sorted(groups, key=lambda pair: -len(pair[1]))[:3]:
        first = group.iloc[0]
        what = "were missed" if outcome == "miss" else "fired wrongly"
        lead = (
            f"{plural(len(group), 'query')} "
            f"{what.replace('were', 'was') if len(group) == 1 else what}"
        )
        cure = first["cure"]
        if results.unreviewed & set(group["query"]):
            cure = f"A model gave the label, so check that first. If it is right: {cure}"
        yield Advice(f"{lead} ({cause}), such as “{clip(first['query'], 60)}”. {cure}", "misfires")
    if results.missed_targets and results.misfires.empty:
        yield Advice(f"Strengthen the description: {results.missed_targets[0]}.", "queries")


def _documents(results: Results) -> Iterator[Advice]:
    rulings = behaviour.shown(results.rulings)
    failed = [
        (one, c)
        for one in rulings
        for c in one.checks
        if c.passed is False or (c.live and c.live.passed is False)
    ]
    for one, check in failed[:2]:
        cure = (
            "The documents ask for it, but the agent did not do it."
            if check.passed
            else "Write the rule into the skill."
        )
        yield Advice(
            f"The behaviour check “{clip(check.text, 70)}” fails in {one.name}. {cure}", "checks"
        )
    for note in [text for one in rulings for text in (*one.blocks, *one.contradictions)][:2]:
        yield Advice(f"Make the documents and cases agree. {clip(note, 300)}", "drift")
    if count := len(behaviour.survivors(results.rulings)):
        yield Advice(
            f"Sharpen the {plural(count, 'behaviour check')} that passed with the rule removed.",
            "mutation",
        )


def _tasks(results: Results) -> Iterator[Advice]:
    def example(pattern: str) -> tuple[str, str] | None:
        rows = results.patterns[results.patterns["pattern"].str.startswith(pattern)]
        if rows.empty:
            return None
        return plural(
            len(rows), "assertion"
        ), f"“{clip(rows['assertion'].iloc[0], 70)}” in {rows['case'].iloc[0]}"

    gain = results.delta.pass_rate.value if results.delta else None
    if results.delta and gain is not None and gain <= 0:
        cure = "Add what the model does not do unaided, or try harder cases."
        yield Advice(f"The skill does not beat {results.delta.baseline}. {cure}", "arms")
    if results.loading and results.loading.fix == "description":
        lead = f"{results.loading.share:.0%} of the skill's value is lost because it is not loaded."
        yield Advice(f"{lead} Tune the description.", "loading")
    if found := example("only without"):
        yield Advice(
            (
                f"The skill does harm on {found[0]}, such as {found[1]}. "
                "Find the instruction that misleads."
            ),
            "assertions",
        )
    findings = Counter(
        f for one in results.conduct for f in one.findings if not f.startswith("Forbidden")
    )
    for finding, count in findings.most_common(2):
        cure = (
            ""
            if finding.startswith("Not measured")
            else " Make the step concrete, and say why it matters."
        )
        yield Advice(f"{finding.rstrip('.')} ({plural(count, 'trial')}).{cure}", "compliance")
    if found := example("fails"):
        yield Advice(
            (
                f"The skill does not help with {found[0]}, such as {found[1]}. "
                "Teach it, or mend the check."
            ),
            "assertions",
        )
    if found := example("flaky"):
        yield Advice(
            f"Results vary on {found[0]}, such as {found[1]}. Make the instruction unambiguous.",
            "assertions",
        )
    if results.execution.value is not None and results.execution.value < EXECUTION_TARGET:
        lead = (
            f"Only {results.execution.value:.0%} of trials "
            "qualify on execution quality (target 70%)."
        )
        yield Advice(f"{lead} Give concrete steps and define the output's format.", "compliance")


def _suite(results: Results) -> Iterator[Advice]:
    table, patterns = results.table, results.patterns
    if ungraded := int(table["ungraded"].sum()):
        cure = "See why beside each; a stronger --judge-model may settle them."
        yield Advice(f"{plural(ungraded, 'verdict')} could not be given. {cure}", "trials")
    if unchecked := int(
        ((table["graded"] + table["ungraded"] == 0) & (table["problem"] == "")).sum()
    ):
        cure = "Read their outputs, write assertions, then run `evallib grade`."
        yield Advice(f"{plural(unchecked, 'trial')} had no verdict. {cure}", "trials")
    if results.delta and (results.delta.pass_rate.value or 0) > 0 and not results.delta.clear:
        need = (
            f"fewer than {TOO_FEW_BELOW} cannot tell"
            if results.delta.too_few
            else "the interval still includes zero"
        )
        yield Advice(f"Add cases to confirm the gain: {need}.", "arms")
    idle = int((patterns["pattern"] == "passes in both").sum())
    if idle > len(patterns) / 2:
        lead = f"{idle} of {len(patterns)} assertions pass in both arms and tell nothing."
        yield Advice(f"{lead} Check what only the skill should achieve.", "assertions")
    if len(doubted := patterns[patterns["judge's doubt"] != ""]):
        text, doubt = doubted["assertion"].iloc[0], doubted["judge's doubt"].iloc[0]
        lead = f"The judge doubts {plural(len(doubted), 'assertion')}."
        yield Advice(f"{lead} It finds “{clip(text, 70)}” {doubt}.", "assertions")
    if outliers := int(table["outlier"].sum()):
        yield Advice(
            (
                f"Read the {plural(outliers, 'trial')} that "
                "took three times the median time or tokens."
            ),
            "trials",
        )
    if results.triggers.recall.n and not results.triggers.quiet.n:
        yield Advice(
            "Add queries that should not trigger: without them there is no precision.", "makeup"
        )
    if undecided := int((results.rates["expect"] == "borderline").sum()):
        yield Advice(
            f"Decide the {plural(undecided, 'borderline query')}, now that you see their rates.",
            "queries",
        )


def _next_steps(results: Results) -> Iterator[Advice]:
    manifest = results.manifest
    seen = len(results.rates) and not unseen(results.iteration)
    if seen and not shown(manifest.entries, SMALL_BUDGET)[manifest.listed_as]:
        lead = "Beside these rivals, a model with a 200k context would not see this description."
        yield Advice(f"{lead} Shorten the descriptions if your users have one.", "rivals")
    if results.provisional:
        yield Advice("Score the outputs with `evallib review`: the score is provisional.", "review")
    if manifest.backend == "local":
        yield Advice(
            "Before you ship, confirm on Claude: use --backend claude-code or anthropic.",
            "answers",
        )
