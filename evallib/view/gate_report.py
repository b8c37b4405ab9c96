"""Writes the gate's verdict as JSON and, from that, as text, Markdown and JUnit XML."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evallib.analyse.changes import PassageChange
from evallib.analyse.decision import decision_now
from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate, GateLine
from evallib.analyse.regression import VERDICTS, worst
from evallib.analyse.targets import target_lines
from evallib.store.files import FORMAT, write, write_json
from evallib.store.summary import Summary
from evallib.suite.text import plural
from evallib.view.parts import inert, markdown_table
from evallib.view.wording import worded

JsonObject = dict[str, Any]
FILES = ("gate.json", "gate.xml", "gate.md")
SHOWN = 15  # the most changed queries, cases or checks listed under one line
NO_SKILL = Finding("gate.no-skill")
MARKS = {"pass": "✅", "regression": "❌", "inconclusive": "⚠️", "skipped": "⏭️"}


def verdict_of(gate: Gate, *, beside_report: bool = True) -> JsonObject:
    """Returns gate.json for one run. `beside_report` says that its report can take it up."""
    document: JsonObject = {
        "format": FORMAT,
        "verdict": gate.verdict,
        "skill": gate.current.skill,
        "model": gate.current.model,
        "baseline": gate.baseline.name,
        "catalogue": bool(gate.current.catalogue),
        "rule": "plain" if gate.strict else "tested",
        "compared": _compared(gate),
        "checks": list(map(_check, gate.lines)),
        "changes": [{"part": one.part, "what": worded(one.finding)} for one in gate.changes],
        "untested": list(map(_untested, gate.untested)),
        "notes": list(map(worded, gate.notes)),
        "results": gate.current.results_digest,
    }
    if not gate.current.catalogue:
        document["decision"] = decision = decision_now(gate.current, gate.got_worse)
        document["notes"].append(worded(_about_decision(gate, decision, beside_report)))
    return document


def _about_decision(gate: Gate, decision: str, beside_report: bool) -> list[Finding]:
    """States the decision with the report's reason, or says that the report is now behind."""
    stated = Finding("gate.decision", decision=Finding(f"decision.{decision}"))
    is_cleared = gate.current.score.since_before == "inconclusive" and gate.got_worse == "pass"
    if decision == gate.current.decision.verdict and not is_cleared:
        return [stated, Finding("as-is", text=gate.current.decision.why)]
    return [stated, Finding("gate.update-report" if beside_report else "gate.not-in-report")]


def _check(line: GateLine) -> JsonObject:
    words = {"detail": worded(line.detail), "suspect": worded(line.suspect)}
    return line._asdict() | words | {"moved": list(map(worded, line.moved))}


def _untested(change: PassageChange) -> JsonObject:
    latest = change.versions[-1]
    return {
        "change": change.how,
        "file": latest.file,
        "line": latest.line or None,
        "text": change.old.text,
        "new_text": change.new and change.new.text,
        "what": worded(change.warning),
    }


def not_compared(skill: str, why: Finding, targets: Sequence[GateLine] = ()) -> JsonObject:
    """Returns the verdict on a skill that has no baseline. Only `targets` can make it pass."""
    lines = [GateLine("comparable runs", "pass" if targets else "inconclusive", [why]), *targets]
    verdict = worst(line.verdict for line in lines)
    about: JsonObject = {"verdict": verdict, "skill": skill, "compared": skill}
    about |= {"catalogue": False, "checks": list(map(_check, lines))}
    return about | {"untested": [], "notes": []}


def without_baseline(run: Summary, require: Sequence[str]) -> JsonObject:
    """Returns gate.json for a run with no baseline, which goes by its --require targets."""
    targets = target_lines(run, require)
    if not run.complete:
        document = not_compared(run.skill, Finding("gate.incomplete"))
    elif targets:
        document = not_compared(run.skill, Finding("gate.only-targets"), targets)
    else:
        document = not_compared(run.skill, Finding("gate.no-baseline", name=run.skill))
    document = {"format": FORMAT} | document | {"model": run.model, "baseline": "", "changes": []}
    if not run.catalogue:
        is_missed = document["verdict"] == "regression"
        document["decision"] = decision_now(run, "regression" if is_missed else "pass")
    return document | {"results": run.results_digest}


def together(documents: Sequence[JsonObject], if_none: str) -> JsonObject:
    """Joins the verdicts on a folder of skills, the worst first."""
    skills = sorted(documents, key=lambda one: VERDICTS.index(one["verdict"]))
    verdict = skills[0]["verdict"] if skills else if_none
    return {"format": FORMAT, "verdict": verdict, "skills": skills}


def save_verdict(document: JsonObject, folder: Path) -> JsonObject:
    """Writes the three files, and returns the verdict with the paths of two of them."""
    write_json(folder / "gate.json", document)
    junit = write(folder / "gate.xml", _junit(document))
    markdown = write(folder / "gate.md", _markdown(document))
    return document | {"junit": str(junit), "markdown": str(markdown)}


def _compared(gate: Gate) -> str:
    """Says in words what was compared with what, and by which rule."""
    old, subject = gate.baseline, gate.current.skill
    if old.catalogue:
        subject += f" ({plural(len(gate.dimensions), 'skill')} compared)"
    unless = "" if gate.strict else ", unless luck could explain it"
    return (
        f"{subject} on {gate.current.model}, against the baseline {old.name} of "
        f"{old.created[:10]}. The rule: a lost check or a drop of over 5 points fails{unless}."
    )


def _worth_showing(document: JsonObject) -> list[JsonObject]:
    """Returns the lines, the worst first. A catalogue's skills show only if something moved."""
    lines = sorted(document["checks"], key=lambda line: VERDICTS.index(line["verdict"]))
    if document["catalogue"]:
        return [line for line in lines if line["verdict"] != "pass" or line["moved"]]
    return lines


def _some_moved(line: JsonObject) -> list[str]:
    shown, rest = line["moved"][:SHOWN], line["moved"][SHOWN:]
    return [*shown, f"and {len(rest)} more"] if rest else list(shown)


def _some_untested(document: JsonObject) -> list[str]:
    shown, rest = document["untested"][:SHOWN], document["untested"][SHOWN:]
    more = [worded(Finding("untested.more", count=len(rest)))] if rest else []
    return [one["what"] for one in shown] + more


def _tally(document: JsonObject) -> str:
    counts = Counter(one["verdict"] for one in document["skills"])
    tally = ", ".join(f"{verdict}: {count}" for verdict, count in counts.items())
    return f"Of {plural(counts.total(), 'skill')}, {tally}." if counts else worded(NO_SKILL)


def as_text(document: JsonObject) -> str:
    """Returns the verdict as the terminal shows it."""
    if "skills" in document:
        total = f"{document['verdict'].upper()}. {_tally(document)}"
        return "\n\n".join([total, *map(as_text, document["skills"])])
    parts, indent = [f"{document['verdict'].upper()}. {document['compared']}"], " " * 15
    for line in _worth_showing(document):
        parts.append(f"{line['verdict']:<13}{line['name']}: {line['detail']}")
        parts += [indent + one for one in _some_moved(line)]
        if line["suspect"]:
            parts.append(f"{indent}Likely cause: {line['suspect']}")
    parts += [f"{'untested':<13}{one}" for one in _some_untested(document)]
    return "\n".join(parts + document["notes"])


def _markdown(document: JsonObject) -> str:
    """Returns the verdict as a comment for a pull request."""
    verdict = document["verdict"]
    if "skills" in document:
        notable = [one for one in document["skills"] if one["verdict"] != "pass" or one["untested"]]
        rows = [(MARKS[one["verdict"]], one["skill"], one["verdict"]) for one in document["skills"]]
        parts = [f"### {MARKS[verdict]} evallib gate: {verdict}", _tally(document)]
        parts.append(_unlinked(markdown_table(["", "skill", "result"], rows[:200])))
        return "\n\n".join([*parts, *(f"#{_markdown(one)}" for one in notable[:SHOWN])]) + "\n"
    lines = _worth_showing(document)
    parts = [f"### {MARKS[verdict]} evallib gate: {verdict}", inert(document["compared"])]
    rows = [(MARKS[line["verdict"]], line["name"], line["detail"]) for line in lines[:60]]
    parts.append(markdown_table(["", "what", "result"], rows) if rows else "Nothing moved.")
    if untested := _some_untested(document):
        parts.append(f"**{MARKS['inconclusive']} {worded(Finding('untested.heading'))}**")
        parts.append("\n".join(f"- {inert(one)}" for one in untested))
    for line in [line for line in lines if line["moved"]][:10]:
        parts.append(f"**{inert(line['name'])}**")
        parts.append("\n".join(f"- {inert(one)}" for one in _some_moved(line)))
        if line["suspect"]:
            parts.append(f"Likely cause: {inert(line['suspect'])}")
    return _unlinked("\n\n".join([*parts, *map(inert, document["notes"])]) + "\n")


def _unlinked(text: str) -> str:
    """Inserts word joiners, so that GitHub makes no mention or link out of users' text."""
    return text.replace("@", "@\u2060").replace("://", ":\u2060//")


def _junit(document: JsonObject) -> bytes:
    import junitparser as junit

    def legal(text: str) -> str:
        return "".join(c if c.isprintable() or c == "\n" else " " for c in text)

    report = junit.JUnitXml()
    for one in document.get("skills", [document]) or [{"skill": "gate", "checks": []}]:
        suite = junit.TestSuite(legal(f"evallib {one['skill']}"))
        for line in one["checks"]:
            case = junit.TestCase(legal(line["name"]), legal(one["skill"]))
            if line["verdict"] != "pass":
                kind = junit.Failure if line["verdict"] == "regression" else junit.Error
                result = kind(legal(line["detail"]), line["verdict"])
                result.text = legal("\n".join([*line["moved"], line["suspect"]]))
                case.result = [result]
            suite.add_testcase(case)
        report.add_testsuite(suite)
    report.update_statistics()
    report.write(content := io.BytesIO())
    return content.getvalue()
