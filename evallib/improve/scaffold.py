"""Writes to the author's suite: `evallib init`, and saving from a notebook."""

import json
from collections.abc import Sequence
from pathlib import Path

from evallib.improve import growing
from evallib.improve.drafts import draft_golden_path
from evallib.measure.plan import Work, estimate
from evallib.measure.run import Run
from evallib.store.files import unused, write
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import Skill
from evallib.suite.whole import PLACEHOLDER

STARTER_QUERIES, STARTER_CASES = 24, 3
BLANK_QUERIES = [
    Query(text=f"{PLACEHOLDER} a request that plainly needs the skill", expect="trigger"),
    Query(text=f"{PLACEHOLDER} one that sounds alike but must not load it", expect="skip"),
    Query(text=f"{PLACEHOLDER} one that you cannot decide", expect="borderline"),
]
BLANK_CASE = {"id": 1, "prompt": f"{PLACEHOLDER} a task, as a user would put it"}
RUBRIC = """skill: {name}
kind: default  # or security, content, tool, experimental: sets the weights
tier: core  # or safety, auxiliary, experimental: sets how often it must trigger
dimensions:
  instruction_compliance:
    # The skill's steps in order: sentences, or matchers like {{tool: Write, pattern: outputs/}}
    golden_path:{path}
"""


def _lines(queries: Sequence[Query]) -> str:
    rows = (json.dumps(query.as_written(), ensure_ascii=False, default=str) for query in queries)
    return "[\n " + ",\n ".join(rows) + "\n]\n"


def drafting_work(run: Run, *, more: bool) -> list[Work]:
    """About what `scaffold` would ask of the model."""
    found = run.iteration.suite.sources
    queries = STARTER_QUERIES if more or "triggers" not in found else 0
    work = growing.work(run, queries, 0 if "evals" in found else STARTER_CASES)
    return work + estimate("a golden path", run.writer, {"draft": "rubric" not in found})


def scaffold(skill: Skill, run: Run | None, *, more: bool = False) -> dict[str, list[str]]:
    """Write the files that the suite lacks, drafted if there is a run. Never overwrite."""
    found, home = read_suite(skill).sources, skill.folder / "evals"
    files: dict[Path, str] = {}
    wanted = not skill.manual_only and (more or "triggers" not in found)
    drafted = growing.grow(run, queries=STARTER_QUERIES).queries if run and wanted else []
    tasks = growing.grow(run, cases=STARTER_CASES).cases if run and "evals" not in found else []
    if "triggers" not in found and not skill.manual_only:
        files[home / "triggers.json"] = _lines(drafted or BLANK_QUERIES)
    elif drafted and run:  # beside the set in use, which stays the author's
        files[unused(home / "drafted.json")] = _lines([*run.iteration.suite.queries, *drafted])
    if "evals" not in found:
        blank = BLANK_CASE | {"expected_output": "", "files": [], "assertions": []}
        cases = {
            "skill_name": skill.stated_name or skill.name,
            "evals": [{"id": n} | case.as_written() for n, case in enumerate(tasks, 1)] or [blank],
        }
        files[home / "evals.json"] = json.dumps(cases, ensure_ascii=False, indent=1) + "\n"
        files |= {skill.folder / name: text for case in tasks for name, text in case.files.items()}
    if "rubric" not in found:
        steps = "".join(
            f"\n      - {json.dumps(s, ensure_ascii=False)}"
            for s in (draft_golden_path(run) if run else [])
        )
        path = f"  # model-labelled: check these steps{steps}" if steps else " []"
        files[home / "eval-rubric.yaml"] = RUBRIC.format(
            name=json.dumps(skill.stated_name or skill.name, ensure_ascii=False), path=path
        )
    created = [str(write(file, text)) for file, text in files.items() if not file.exists()]
    if run:
        growing.forget(growing.workspace_of(run), drafted if "triggers" not in found else [], tasks)
    return {"created": created, "kept": [str(path) for path in found.values()]}
