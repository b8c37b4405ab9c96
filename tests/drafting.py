"""A skill with no suite, and a scripted model that drafts one on which the skill helps."""

import json
import re

from evallib.suite.text import digest
from tests.fakes import make_skill, says, uses, verdicts

DRAFTING = ("messages", "jobs", "cases", "yes or no")


def _as_json(**fields):
    return says(json.dumps(fields))


def _messages(request):
    lead = "wanted" if "<skill>" in request.prompt else "other"
    names = [digest(request.prompt, n) for n in range(5)]
    return _as_json(messages=[f"{lead} {name} {name[::-1]}" for name in names])


def _case(request):
    number, name = re.search(r"number (\d+)", request.prompt)[1], digest(request.prompt)
    row = {"prompt": f"Do task {number} {name} {name[::-1]} from log.txt"}
    row |= {"expected_output": "Notes", "assertions": ["The notes are signed"]}
    return _as_json(
        cases=[row | {"files": [{"name": "log.txt", "content": f"Faster export {name}"}]}]
    )


def _work(request):
    """Reads its input and writes notes, signing them only if the skill told it to."""
    notes = "Faster export." + " SIGNED" * ("SIGNED" in request.context)
    inputs = re.findall(r"evals/files/[\w-]+/log\.txt", request.context) or ["log.txt"]
    turns = [
        uses("Read", file_path=inputs[0]),
        uses("Write", file_path="outputs/notes.md", content=notes),
    ]
    return [*turns, says("Saved.")][request.turn]


def _judge(request):
    return verdicts(request, verdict="pass" if "export. SIGNED" in request.prompt else "fail")


def make_bare_skill(folder, server):
    server.script |= {
        "messages": _messages,
        "jobs": lambda r: _as_json(jobs=[f"job {n} {digest(r.prompt)}" for n in range(7)]),
        "cases": _case,
        "yes or no": lambda r: says("No" if "<task>\nother" in r.prompt else "Yes"),
        "trial": _work,
        "verdicts": _judge,
    }
    return make_skill(folder, "Writes the minutes that are wanted.")


def drafted(server):
    return [request for request in server.requests if request.kind in DRAFTING]
