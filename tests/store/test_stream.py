"""Transcripts in the form of `claude -p --output-format stream-json`."""

import json

import pytest

from evallib.store.transcripts import uses as uses_in
from tests.fakes import put, says, uses


def message(role, content, parent=None, model="main", **more):
    inner = {"role": role, "content": content, "model": model}
    return {"type": role, "message": inner, "parent_tool_use_id": parent, **more}


STREAM = [
    {"type": "system", "subtype": "init", "cwd": "/p", "tools": ["Skill", "WebSearch"]},
    message("user", "Write notes", isReplay=True),
    message("assistant", uses("Skill", skill="notes")),
    message("user", says("Base directory for this skill: /p/notes"), isSynthetic=True),
    message("assistant", uses("Agent", prompt="Read the log")),
    message("user", says("Read the log"), parent="toolu_1"),
    message("assistant", uses("Read", file_path="/p/log.txt"), parent="toolu_1"),
    message("assistant", uses("Write", file_path="/p/notes.md", content="Slower export")),
    message(
        "assistant", uses("Edit", file_path="/p/notes.md", old_string="Slow", new_string="Fast")
    ),
    message("assistant", says("Saved.")),
    message("assistant", says("I have read it."), parent="toolu_1", model="small"),
    {"type": "result", "subtype": "success", "result": "Saved."},
]


def test_the_whole_trace_is_kept(tmp_path):
    file = put(tmp_path / "out.jsonl", "\n".join(map(json.dumps, STREAM)))
    [trace], model = uses_in(file, {"notes"})
    assert [e.tool for e in trace.events] == ["Skill", "Agent", "Read", "Write", "Edit", None]
    assert (trace.prompt, trace.reply, model) == ("Write notes", "Saved.", "main")
    assert trace.events[2].input == {"file_path": "log.txt"}
    assert trace.files == {"notes.md": b"Faster export"}
    assert "WebSearch" in trace.tools


@pytest.mark.usefixtures("no_notebooks")
def test_a_stream_that_does_not_repeat_the_prompt_is_graded(cli, skill, hosted, tmp_path):
    lines = [line for line in STREAM if not line.get("isReplay")]
    file = put(tmp_path / "out.jsonl", "\n".join(map(json.dumps, lines)))
    assert cli("grade", file, "--skill", skill, "--yes", *hosted)[0] == 0
    [trace] = tmp_path.rglob("trace.json")
    assert len(json.loads(trace.read_bytes())["events"]) == 6


def test_a_slash_command_beside_a_tools_result_starts_a_use(tmp_path):
    result = {"type": "tool_result", "tool_use_id": "1", "content": "Done."}
    command = {"type": "text", "text": "<command-name>/notes</command-name>"}
    file = put(tmp_path / "a.jsonl", json.dumps(message("user", [result, command])))
    assert [trace.prompt for trace in uses_in(file, {"notes"})[0]] == ["/notes"]
