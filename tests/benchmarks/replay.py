"""Replays recorded runs on claude-code: python -m tests.benchmarks.replay FOLDER [--only NAME]

A loopback server gives the real client each recorded turn, of subagents too, and the client and
our sandbox run the calls. The trial is made as `evallib run --install --rivals` makes it, from the
task's skills, inputs and packages. It has no network. See recordings.py for what FOLDER holds.

Only names are changed in a call: /root, /app and the skills' folder become the trial's, and a saved
result or a background task gets the name that it has this time. A subagent is told to run in the
foreground, as it did then: today's client would go on without waiting for it.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

from evallib.errors import InputError
from evallib.measure.agent import attempt_cases
from evallib.measure.open_run import create_run
from evallib.settings import Settings
from evallib.store.records import SKILLS_HOME
from evallib.suite.text import clip, tokens
from tests.benchmarks.recordings import recordings, text_of
from tests.fakes import Handler, Server, put, says

RECORDED_ROOT = re.compile(r"(?<![\w./~-])(?:/root|/app)(?![\w.-])")
RECORDED_SKILLS = re.compile(
    r"(?:/logs/agent/sessions|/etc/claude-code/\.claude|~/\.claude)/skills"
)
CLIENTS_NOTE = re.compile(
    r"(?s)\s*(<system-reminder>.*?</system-reminder>|Shell cwd was reset to \S+)"
)
TRIALS_ROOT = re.compile(r"working directory: (\S+)", re.I)
NAMED_BY_CLIENT = (
    re.compile(r"saved to:? (/\S*\w)"),
    re.compile(r"written to:? (/\S*\w)"),
    re.compile(r"with ID:? (\w+)"),
)
# What shows that a call failed, even where a pipe or `|| true` hides its status.
SIGN_OF_FAILURE = re.compile(
    r"Traceback \(most recent|\b\w*(?:Error|Exception):|^(?:ERROR|E:|npm (?:ERR|error))|error:"
    r"|not found|No such file|Permission denied|Read-only file system|[Cc]ould not resolve"
    r"|[Ff]ailed|not (?:available|installed)|^No (?:files|matches) found",
    re.MULTILINE,
)
NO_OUTPUT = re.compile(r"\s*(\(.*no output\))?\s*")
PIP_INSTALL = re.compile(r"\bpip3? install ([^|&;>\n]*)")
REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(==[\w.]+)?")


class Player:
    """Answers the client's requests with the recorded turns, and keeps the results of calls."""

    def __init__(self, recording):
        self.recording = recording
        self.root = ""
        self.results = {}  # by the id of the recorded call
        self.renamed = {}  # the client's names for saved results and tasks, from then to now

    def __call__(self, request):
        self.root = self.root or TRIALS_ROOT.search(request.context)[1]
        agent = self._agent_of(request)
        turns = self.recording.turns.get(agent, [])
        self._keep_results(request, turns)
        if request.turn < len(turns):
            return [self._as_of_now(block) for block in turns[request.turn]]
        # A subagent's last turn was recorded only as the result of the call that started it.
        return says(text_of(self.recording.results[agent]["content"]) if agent else "Done.")

    def _agent_of(self, request):
        """The id of the call that started the agent who asks, or None for the main one."""
        said = {text.strip() for text in request.said("user")}
        for key, call in self.recording.calls.items():
            if call["name"] == "Agent" and self._mapped(call["input"]["prompt"]).strip() in said:
                return key
        return None

    def _keep_results(self, request, turns):
        def blocks(message, kind):
            content = message["content"]
            return [] if isinstance(content, str) else [b for b in content if b["type"] == kind]

        messages = request["messages"]
        results = {b["tool_use_id"]: b for one in messages for b in blocks(one, "tool_result")}
        answers = [message for message in messages if message["role"] == "assistant"]
        for recorded, answer in zip(turns, answers, strict=False):
            calls = blocks({"content": recorded}, "tool_use")
            for then, now in zip(calls, blocks(answer, "tool_use"), strict=True):
                if then["id"] not in self.results:
                    self._keep(then["id"], results[now["id"]])

    def _keep(self, key, result):
        self.results[key] = result
        then = text_of(self.recording.results.get(key, {}).get("content"))
        for pattern in NAMED_BY_CLIENT:
            old, new = pattern.search(then), pattern.search(text_of(result.get("content")))
            if old and new and self._mapped(old[1]) != new[1]:
                self.renamed[old[1]] = new[1]

    def _as_of_now(self, block):
        if block["type"] == "text":
            return {"type": "text", "text": block["text"]}
        usual = {"run_in_background": False} if block["name"] == "Agent" else {}
        given = usual | self._mapped(block["input"])
        return {"type": "tool_use", "name": block["name"], "input": given}

    def _mapped(self, value):
        if isinstance(value, dict):
            return {key: self._mapped(one) for key, one in value.items()}
        if not isinstance(value, str):
            return value
        for old in sorted(self.renamed, key=len, reverse=True):
            value = value.replace(old, self.renamed[old])
        return RECORDED_ROOT.sub(self.root, RECORDED_SKILLS.sub(f"/root/{SKILLS_HOME}", value))


def _output(result):
    return CLIENTS_NOTE.sub("", text_of(result.get("content")))


def why_it_fails(call, then, now):
    """Says why a call that succeeded then does not succeed now, or gives None if it does."""
    if now is None:
        return "it was never answered"
    before, after = _output(then), _output(now)
    if now.get("is_error"):
        return clip(after[-400:], 400)
    if call["name"] not in ("Bash", "Glob", "Grep", "TaskOutput"):
        return None
    for line in after.splitlines():
        if any(sign not in before for sign in SIGN_OF_FAILURE.findall(line)):
            return f"its output now says: {clip(line, 300)}"
    is_pip = PIP_INSTALL.match(call["input"].get("command", ""))  # it warned of being run as root
    if NO_OUTPUT.fullmatch(after) and not (NO_OUTPUT.fullmatch(before) or is_pip):
        return "it now prints nothing"
    return None


def instructions(recording):
    """The task's Dockerfile, as pairs such as ("COPY", "data /root/data")."""
    text = (recording.given / "environment/Dockerfile").read_text("utf-8")
    return re.findall(r"(?m)^([A-Z]+) +(.*)", re.sub(r"\\\s*\n", " ", text))


def packages(recording):
    """What pip installed in the task's image and during the run. The image's versions stand."""
    commands = [rest for word, rest in instructions(recording) if word == "RUN"]
    commands += [str(call["input"].get("command")) for call in recording.calls.values()]
    found = {}
    for word in " ".join(PIP_INSTALL.findall("\n".join(commands))).split():
        if wanted := REQUIREMENT.fullmatch(word.strip("\"'")):
            found.setdefault(wanted[1].lower(), wanted[2] or "")
    return sorted(name + version for name, version in found.items())


def copy_inputs(recording, home):
    """Copies what the Dockerfile puts under /root and /app. Gives the names that FOLDER lacks."""
    lacking = []
    for word, rest in instructions(recording):
        *names, target = rest.split()
        if word == "RUN" and rest.startswith("mkdir") and RECORDED_ROOT.match(target):
            put(home / RECORDED_ROOT.sub(".", target) / "empty", "")
        if word != "COPY" or names == ["skills"] or not RECORDED_ROOT.match(target):
            continue
        place = home / RECORDED_ROOT.sub(".", target)
        sources = {name: list((recording.given / "environment").glob(name)) for name in names}
        lacking += [name for name, found in sources.items() if not found]
        for source in chain(*sources.values()):
            if source.is_dir():
                shutil.copytree(source, place, dirs_exist_ok=True)
            else:
                put(place / source.name if target.endswith("/") else place, source.read_bytes())
    return lacking


def author(recording, home):
    """Writes the task's skills as an author would have them, with one case for the first loaded."""
    for folder in recording.skills:
        shutil.copytree(folder, home / folder.name)
    skill = home / recording.skill.name
    lacking = copy_inputs(recording, skill / "evals/files")
    case = {"prompt": recording.prompt}
    if (skill / "evals/files").exists():
        move = "find evals/files -name empty -empty -delete; mv evals/files/* .; rm -r evals"
        case |= {"files": ["evals/files"], "setup": move}
    put(skill / "evals/evals.json", {"evals": [case]})
    with (skill / "requirements.txt").open("a", encoding="utf-8") as file:
        file.writelines(f"\n{line}" for line in packages(recording))
    return skill, lacking


@dataclass
class Replay:
    """What became of the calls that succeeded in one recorded run."""

    name: str
    skills: int
    subagents: int
    calls: list[dict] = field(default_factory=list)  # each with its `failure`, or None
    lacking: list[str] = field(default_factory=list)  # inputs that FOLDER does not hold
    problem: str = ""  # why the trial could not be made, or did not reach its end

    @property
    def failures(self):
        return [call for call in self.calls if call["failure"]]

    @property
    def is_whole(self):
        return not (self.problem or self.failures)


class TokenCounter(Handler):
    """The client has a long file's tokens counted before it reads it. They are estimated here."""

    def do_POST(self):
        if "/count_tokens" not in self.path:
            return super().do_POST()
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        count = sum(tokens(text_of(message["content"])) for message in messages)
        return self.send(200, json.dumps({"input_tokens": round(count)}))


@contextmanager
def serving(player):
    with Server() as server:
        server.RequestHandlerClass = TokenCounter
        server.script |= {"trial": player, "probe": player}
        try:
            yield server.url
        finally:
            server.shutdown()


def replay(recording, home):
    """Makes one trial of a recording, under `home`."""
    found = Replay(recording.name, len(recording.loaded), len(recording.turns) - 1)
    skill, found.lacking = author(recording, home / "skills")
    with serving(player := Player(recording)) as url:
        given = {"skill": skill, "rivals": skill.parent, "workspace": home, "quick": True}
        given |= {"backend": "claude-code", "base_url": url, "yes": True}
        given |= {"model": recording.model, "install": True, "allow_builds": True}
        try:
            [trial] = attempt_cases(create_run(Settings.of(given), home / "iteration-1"))
            found.problem = trial.problem or trial.trace.stopped
        except InputError as refusal:
            found.problem = str(refusal)
    for key, call in recording.calls.items():
        if recording.succeeded(key):
            then, now = recording.results[key], player.results.get(key)
            failure = why_it_fails(call, then, now)
            found.calls.append({"tool": call["name"], "input": call["input"], "failure": failure})
            found.calls[-1] |= {"then": _output(then), "now": now and _output(now)}
    return found


def describe(one):
    good = len(one.calls) - len(one.failures)
    about = f"{one.skills} skills, {one.subagents} subagents"
    yield f"{one.name}: {good} of {len(one.calls)} calls succeed again ({about})"
    if one.lacking:
        yield f"    The folder lacks {', '.join(one.lacking)}."
    if one.problem:
        yield f"    The trial did not finish: {one.problem}"
    for call in one.failures[: 1 if one.problem else None]:
        given = clip(json.dumps(call["input"], ensure_ascii=False), 100)
        yield f"    {call['tool']} {given}\n        {call['failure']}"


def in_all(replays, skipped):
    whole = [one for one in replays if one.is_whole]
    calls, failures = (sum(len(getattr(r, n)) for r in replays) for n in ("calls", "failures"))
    return (
        f"{len(replays)} runs were replayed, and {skipped} skipped. Of {calls} calls that "
        f"succeeded then, {calls - failures} succeed now. In {len(whole)} runs all do: "
        f"{sum(one.skills > 1 for one in whole)} of those load siblings, and "
        f"{sum(one.subagents > 0 for one in whole)} start subagents."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", help="a checkout of cxcscmu/SkillLearnBench")
    parser.add_argument("--only", nargs="+", default=[""], help="the runs whose names start so")
    parser.add_argument("--skip", nargs="+", default=[], help="leave out those")
    parser.add_argument("--out", type=Path, help="save each run's calls and outputs in this folder")
    asked = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE"))]:
        del os.environ[name]
    os.environ["ANTHROPIC_API_KEY"] = "dummy"

    every, replays = recordings(asked.folder), []
    chosen = [one for one in every if one.name.startswith(tuple(asked.only))]
    chosen = [one for one in chosen if not one.name.startswith(tuple(asked.skip))]
    for recording in sorted(chosen, key=lambda one: len(one.calls)):
        with tempfile.TemporaryDirectory() as home:
            replays.append(found := replay(recording, Path(home)))
        print(*describe(found), sep="\n", flush=True)
        if asked.out:
            put(asked.out / f"{found.name}.json", asdict(found))
    print(in_all(replays, len(every) - len(replays)))


if __name__ == "__main__":
    main()
