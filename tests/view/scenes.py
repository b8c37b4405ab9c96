"""Runs of every kind on the scripted server, for tests of the page and for looking at it.

`python -m tests.view.scenes FOLDER [SCENE ...]` makes them, and prints where each report is.
"""

import contextlib
import io
import json
import os
import sys
import zipfile
from pathlib import Path

from evallib.cli import main
from tests.fakes import Server, bash, make_skill, put, replace, says, uses, verdicts
from tests.view import documents

DESCRIPTION = "Drafts release notes or a changelog entry from a list of merged changes."
AREAS = ["export", "search", "billing", "login", "upload", "calendar", "printing"]
# Each rule of the skill: its passage, the check of it, and the words that meet the check.
RULES = [
    ("Open with a heading, `## Highlights`.", "Opens with the highlights", "## Highlights"),
    ("Close with a section on how to upgrade.", "Says how to upgrade", "## How to upgrade"),
    ("Thank those who reported a fault.", "Thanks the reporters", "Thanks to all who reported"),
]
TOPICS = ["Tone", "Dates", "Numbers", "Links", "Pictures", "Security fixes", "Deprecations"]
GUIDANCE = [
    "Say what changes for the reader before you say why, and keep each item to two sentences.",
    "Prefer the words on the screen to the names in the code.",
    "Where the list of changes is unclear on {topic}, say so and do not guess.",
    "Group related items on {topic} under one heading, with the most used feature first.",
]
BODY = "\n\n".join(
    [
        "# Release notes\n\nWrite the notes to `outputs/notes.md`, for people who use the product.",
        "\n".join(f"{number}. {rule}" for number, (rule, _, _) in enumerate(RULES, 1)),
        *(
            f"## {topic}\n\n"
            + "\n".join(f"- {topic}: {line.format(topic=topic.lower())}" for line in GUIDANCE)
            for topic in TOPICS
        ),
    ]
)
REQUESTS = (
    {f"Draft release notes for the {area} update": True for area in AREAS}
    | {"Add a changelog entry for version 3.2": True, "Tell customers what is new": True}
    | {f"Explain why {area} is slow today": False for area in AREAS}
    | {"Take notes during our planning call": False, "Book a table for two": False}
)


def notes(request, skips=()):
    """Follows each rule that it was given, but for the (area, rule) pairs in `skips`."""
    area = next(area for area in AREAS if area in request.prompt)
    lines = [f"# Version 3.2\n\nThe {area} screen is faster, and no longer loses its filters."]
    lines += [f"- A fault in {area}, number {n}, has been fixed." for n in range(1, 4)]
    for at, (rule, _, words) in enumerate(RULES):
        is_habit = at == 2 and area in AREAS[:3]  # it needs no skill for this
        if (rule in request.instructions or is_habit) and (area, at) not in skips:
            lines.append(f"\n{words}\n\nIt takes a minute, and nothing else changes.")
    written = uses("Write", file_path="outputs/notes.md", content="\n".join(lines))
    return says("I saved the notes in outputs/notes.md.") if request.turn else written


class Stage:
    """A skill with seven cases and eighteen requests, and the server that plays its agent."""

    def __init__(self, home, server):
        self.home, self.server = home, server
        self.skill = make_skill(home / "skills/release-notes", DESCRIPTION, REQUESTS, BODY)
        make_skill(home / "skills/table-booking", "Books a restaurant table.")
        checks = [
            {"type": "contains", "file": "notes.md", "value": words, "text": text, "rule": rule}
            for rule, text, words in RULES
        ]
        checks += [{"type": "regex", "file": "notes.md", "pattern": r"Version \d+\.\d+"}]
        checks += ["Says what changed for the reader."]
        prompt = "Write release notes for version 3.2, which makes {} faster and fixes 3 faults."
        self.cases([(area, prompt.format(area), {"assertions": checks}) for area in AREAS])
        self.agent(notes)
        server.script["verdicts"] = lambda request: verdicts(request, quote="saved")

    def cases(self, cases):
        rows = [
            {"id": number, "name": name, "prompt": prompt} | more
            for number, (name, prompt, more) in enumerate(cases, 1)
        ]
        put(self.skill / "evals/evals.json", {"evals": rows})

    def agent(self, plays):
        self.server.script["trial"] = plays

    def edit(self, old, new=""):
        replace(self.skill / "SKILL.md", old, new)

    def run(self, *flags):
        """Run the skill, and give its summary."""
        flags += ("--backend", "anthropic", "--base-url", self.server.url, "--yes", "--no-input")
        with contextlib.redirect_stdout(printed := io.StringIO()):
            main(["run", str(self.skill), "--workspace", str(self.home / "runs"), "--json", *flags])
        return json.loads(printed.getvalue())


def ships(stage):
    stage.agent(lambda request: notes(request, skips={("billing", 1)}))
    return stage.run("--trials", "2")


def bad(stage):
    """It seldom loads, and the agent does worse with it."""
    stage.edit(DESCRIPTION, "Helps to explain an entry, slow or not.")
    spoiled = uses("Write", file_path="outputs/notes.md", content="Various fixes.")

    def agent(request):
        return (
            spoiled if "Highlights" in request.instructions and not request.turn else notes(request)
        )

    stage.agent(agent)
    return stage.run("--trials", "2")


def unsure(stage):
    skips = {(area, rule) for area in AREAS[:5] for rule in (0, 1)} | {("upload", 2)}

    def agent(request):
        return notes(
            request, skips | {("export", 2)} if "Highlights" in request.instructions else ()
        )

    stage.agent(agent)
    return stage.run()


def regression(stage):
    """The second round loses two rules of the first."""
    ships(stage)
    stage.edit(RULES[0][0], "Open in any way that suits the release.")
    stage.edit(RULES[1][0], "Keep the ending short.")
    return stage.run("--trials", "2")


def failed(stage):
    """Every request fails, and so do two cases' trials and the judge."""
    stage.server.script["probe"] = stage.server.script["verdicts"] = lambda request: 400
    fails = ("search", "login")
    stage.agent(lambda ask: 400 if any(area in ask.prompt for area in fails) else notes(ask))
    return stage.run()


def with_documents(stage):
    """With the skill, the agent unpacks a deck, a Word file and so on. Without, it only talks."""
    cases = []
    for name, files in documents.by_case().items():
        (archive := stage.skill / f"evals/{name}.zip").parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(archive, "w") as packed:
            for file, content in files.items():
                packed.writestr(file, content)
        checks = [{"type": "file_exists", "file": next(iter(files))}, "Covers the sales."]
        more = {"files": [f"evals/{name}.zip"], "assertions": checks}
        cases.append((name, f"Make a {name} of this quarter's sales.", more))
    stage.cases(cases)

    def agent(request):
        if request.turn or "Highlights" not in request.instructions:
            return says("I saved what I could. Sales rose in the east.")
        return bash("python3 -m zipfile -e evals/*.zip outputs")

    stage.agent(agent)
    return stage.run()


SCENES = {one.__name__: one for one in (ships, bad, unsure, regression, failed)}
SCENES["documents"] = with_documents

if __name__ == "__main__":
    home, *names = sys.argv[1:]
    os.environ["ANTHROPIC_API_KEY"] = "dummy"
    for name in names or SCENES:
        summary = SCENES[name](Stage(Path(home, name).resolve(), Server()))
        print(name, summary["decision"]["verdict"], summary["report"])
