"""Turns each use of a skill in a Claude Code transcript into a trial, with secrets masked."""

import re
from pathlib import Path

from evallib.store.iteration import Iteration, ModelChoice
from evallib.store.records import Event, Trace, Traits
from evallib.suite.cases import Case
from evallib.suite.text import map_texts
from evallib.suite.transcripts import mask, read_transcript

USUAL_TOOLS = {"Skill", "Read", "Write", "Edit", "Glob", "Grep", "Bash"}


def uses(file: Path, aliases: set[str]) -> tuple[list[Trace], str | None]:
    """Returns a trace for each use of the skill, and the name of the model.

    A use runs from one request to the next that is no answer to a question of the agent's.
    """
    transcript = read_transcript(file)
    traces = [Trace()]
    for exchange in transcript.exchanges:
        said, last = mask(exchange.request), traces[-1]
        if exchange.command:
            prompt = mask(exchange.arguments or f"/{exchange.command}")
            traces.append(Trace(prompt=prompt, events=[Event.handing(exchange.command)]))
        elif said and last.reply.endswith(("?", "？")) and _used(last, aliases):
            last.events.append(Event(text=said, user=True))
        elif said:
            traces.append(Trace(prompt=said))
        for action in exchange.actions:
            text, given = mask(action.text), map_texts(action.input, mask)
            traces[-1].events.append(
                Event(tool=action.tool, input=given, text=text, failed=action.failed)
            )
            if not action.tool:
                traces[-1].reply = text
    offered = USUAL_TOOLS | transcript.tools
    return [_finished(one, offered) for one in traces if _used(one, aliases)], transcript.model


def _used(trace: Trace, aliases: set[str]) -> bool:
    """Returns whether the skill was loaded, under any of its names."""
    return any(name.split(":")[-1] in aliases for name in trace.loaded)


def _finished(trace: Trace, offered: set[str]) -> Trace:
    """Completes a trace. Its outputs are the files that the agent wrote, with their later edits."""
    trace.skill_available = trace.skill_used = True
    trace.tools = sorted(offered | {event.tool for event in trace.events if event.tool})
    written: dict[str, str] = {}
    for event in (one for one in trace.events if not one.failed):
        given, path = event.input, str(event.input.get("file_path"))
        if event.tool == "Write":
            written[path] = str(given.get("content"))
        elif event.tool == "Edit" and path in written:
            old, new = str(given.get("old_string")), str(given.get("new_string"))
            written[path] = written[path].replace(old, new, -1 if given.get("replace_all") else 1)
    for path, content in written.items():
        name = re.sub(r"[^\w.-]", "_", Path(path).name)
        trace.files[name.strip(".")[:100] or "file"] = content.encode()
    return trace


def fill_from_transcript(iteration: Iteration, traces: list[Trace], model: str | None) -> None:
    """Make a new iteration hold traces from real use, in place of its own queries and cases."""
    manifest, suite = iteration.manifest, iteration.suite
    suite.queries, suite.behaviours = [], []
    suite.cases = [Case(id=n, name=f"use {n}", prompt=t.prompt) for n, t in enumerate(traces, 1)]
    manifest.arms, manifest.parts, manifest.lint = ["with_skill"], ["tasks"], []
    traits = Traits(about="It comes from a transcript of real use.", served=False)
    manifest.agent = ModelChoice("claude-code", model, None, traits, manifest.agent.key)
    manifest.transcribed = True
    iteration.save()
    for trial, trace in zip(iteration.trials(), traces, strict=True):
        trial.save_trace(iteration.cached_trace(trial), trace)
