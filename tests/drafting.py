"""A skill with no suite, and a scripted model that drafts one on which the skill helps."""

import json
import re

from evallib.suite.text import digest
from tests.fakes import make_skill, says, uses, verdicts

DRAFTING = ("messages", "labels", "purpose", "situations", "cases", "reading", "failures")


def _as_json(**fields):
    return says(json.dumps(fields))


def orders(request):
    """What each message is to be like, by its number."""
    return dict(re.findall(r"(?m)^(\d+)\. (It .+)", request.prompt.rpartition("each line:")[2]))


def to_label(request):
    return dict(re.findall(r"(?s)(\d+)\. <task>\n(.*?)\n</task>", request.prompt))


def messages(request, ending=lambda name: ""):
    """Those that need the skill begin with "wanted", and the rest with "other"."""
    lead = "wanted" if "Each must need this skill" in request.prompt else "other"
    names = {number: digest(request.prompt, number) for number in orders(request)}
    return _as_json(messages={n: f"{lead} {x} {x[::-1]}{ending(x)}" for n, x in names.items()})


def labels(request, needs_skill=lambda text: not text.startswith("other")):
    texts = to_label(request)
    return _as_json(labels={n: "yes" if needs_skill(text) else "no" for n, text in texts.items()})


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


def _blames_the_agent(request):
    numbers = re.findall(r"(?m)^(\d+)\. ", request.prompt.rpartition("<failures>")[2])
    row = {"reason": "It skipped that.", "case_is_at_fault": False}
    return _as_json(failures=[row | {"number": int(number)} for number in numbers])


FINDS_NO_FAULT = {  # for the pilots
    "reading": lambda r: _as_json(reading="It is fine.", giveaway="", passes_on_nothing=False),
    "failures": _blames_the_agent,
}


def make_bare_skill(folder, server):
    server.script |= FINDS_NO_FAULT | {
        "messages": messages,
        "labels": labels,
        "cases": _case,
        "trial": _work,
        "verdicts": _judge,
    }
    return make_skill(folder, "Writes the minutes that are wanted.")


def drafted(server):
    return [request for request in server.requests if request.kind in DRAFTING]
