"""The gate's answer as JSON, as text, as Markdown for a pull request, and as JUnit XML."""

import io
from pathlib import Path
from typing import Any

from evallib.analyse.gate import Gate, Line
from evallib.store.files import FORMAT, write, write_json
from evallib.suite.text import plural
from evallib.view.parts import inert, markdown_table

SHOWN = 15  # of the things that moved on one line
MARKS = {"pass": "✅", "regression": "❌", "inconclusive": "⚠️"}


def _worth_showing(gate: Gate) -> list[Line]:
    """Of a catalogue's many skills, only those in which something moved."""
    lines = sorted(
        gate.lines, key=lambda line: ["regression", "inconclusive", "pass"].index(line.verdict)
    )
    return [
        line for line in lines if not gate.current.catalogue or line.verdict != "pass" or line.moved
    ]


def _some(line: Line) -> list[str]:
    return [
        *line.moved[:SHOWN],
        *[f"and {len(line.moved) - SHOWN} more"] * (len(line.moved) > SHOWN),
    ]


def _against(gate: Gate) -> str:
    old, skills = gate.baseline, plural(len(gate.dimensions), "skill")
    rule = "any drop of over 5 points fails" + " if repeat noise cannot explain it" * (
        not gate.plain
    )
    return (
        f"{gate.current.skill}{f' ({skills} compared)' * bool(old.catalogue)} on "
        f"{gate.current.model}, against the baseline {old.name} of {old.created[:10]}. "
        f"The rule: {rule}."
    )


def as_text(gate: Gate) -> str:
    parts = [f"{gate.verdict.upper()}. {_against(gate)}"]
    for line in _worth_showing(gate):
        parts += [
            f"{line.verdict:<13}{line.name}: {line.detail}",
            *(f"{'':<15}{m}" for m in _some(line)),
        ]
        parts += [f"{'':<15}Suspect: {line.suspect}"] * bool(line.suspect)
    return "\n".join(parts + gate.notes)


def _markdown(gate: Gate) -> str:
    lines = _worth_showing(gate)
    parts = [f"### {MARKS[gate.verdict]} evallib gate: {gate.verdict}", inert(_against(gate))]
    rows = [(MARKS[line.verdict], line.name, line.detail) for line in lines[:60]]
    parts.append(markdown_table(["", "what", "result"], rows) if rows else "Nothing moved.")
    for line in [line for line in lines if line.moved][:10]:
        parts += [f"**{inert(line.name)}**", "\n".join(f"- {inert(one)}" for one in _some(line))]
        parts += [f"Suspect: {inert(line.suspect)}"] * bool(line.suspect)
    # A word joiner keeps a forge from making a mention, a reference or a link of users' text.
    text = "\n\n".join([*parts, *map(inert, gate.notes)]) + "\n"
    return text.replace("@", "@\u2060").replace("://", ":\u2060//")


def _junit(gate: Gate) -> bytes:
    import junitparser as junit

    def legal(text: str) -> str:
        return "".join(c if c.isprintable() or c == "\n" else " " for c in text)

    suite, report = junit.TestSuite(legal(f"evallib {gate.current.skill}")), junit.JUnitXml()
    for line in gate.lines:
        case = junit.TestCase(legal(line.name), legal(gate.current.skill))
        if line.verdict != "pass":
            kind = junit.Failure if line.verdict == "regression" else junit.Error
            (result := kind(legal(line.detail), line.verdict)).text = legal(
                "\n".join([*line.moved, line.suspect])
            )
            case.result = [result]
        suite.add_testcase(case)
    report.add_testsuite(suite)
    report.update_statistics()
    report.write(content := io.BytesIO())
    return content.getvalue()


def save_verdict(gate: Gate, folder: Path) -> dict[str, Any]:
    document = {
        "format": FORMAT,
        "verdict": gate.verdict,
        "skill": gate.current.skill,
        "model": gate.current.model,
        "baseline": gate.baseline.name,
        "rule": "plain" if gate.plain else "tested",
        "checks": [line._asdict() for line in gate.lines],
        "changes": [{"part": change.part, "what": change.what} for change in gate.changes],
        "notes": gate.notes,
    }
    write_json(folder / "gate.json", document)
    files = {
        "junit": write(folder / "gate.xml", _junit(gate)),
        "markdown": write(folder / "gate.md", _markdown(gate)),
    }
    return document | {name: str(file) for name, file in files.items()}
