"""`evallib run` beside `claude plugin eval`: python -m tests.benchmarks.beside_plugin_eval [PAIRS]

Each command runs the same suite in the same client, against the same scripted agent: 6 cases, 3
trials, both arms, 8 at a time, and 1 s of latency. They take turns to go first. CPU time is that of
a command and all the processes that it waited for, without the server's.

Both send the agent's 108 requests. Ours also asks a judge about each trial: whether the skill was
followed or, where a check failed, whether the agent was left waiting for the user.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import claude_agent_sdk

from evallib.backends.claude_code.backend import ClaudeCode
from evallib.store.workspace import open_iteration
from tests.addons.plugin_eval import make_case, regex, used
from tests.fakes import Server, make_skill, plays, put, says, uses, verdicts

CLIENT = Path(claude_agent_sdk.__file__).parent / "_bundled/claude"
PORTS = ("Oban", "Leith", "Wick", "Troon", "Mallaig", "Stromness")
TRIALS, AT_ONCE, LATENCY, TURNS = 3, 8, 1, 3
MODEL = ClaudeCode.default_model
GRADERS = {
    "saved": {"type": "file_exists", "path": "**/tide.md"},
    "wrote": used("Write"),
    "in-metres": regex("metres"),
}
TITLES = {"seconds": "Wall time", "cpu_seconds": "CPU time", "latency_seconds": "Latency alone"}


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    requests: Counter[str]  # by kind
    verdicts: dict[tuple, bool]

    @property
    def latency_seconds(self):
        """The least time that its requests could take."""
        return self.requests.total() * LATENCY / AT_ONCE


def make_suite(home):
    plugin = home / "harbour"
    put(plugin / ".claude-plugin/plugin.json", {"name": "harbour"})
    make_skill(plugin / "skills/tide", "Gives the tide.", body="Answer in metres.")
    for port in PORTS:
        prompt = f"Note today's high tide at {port} in tide.md."
        make_case(plugin, port.lower(), prompt, graders=GRADERS, allowed_tools=["Write", "Glob"])
    return plugin


def agent(request):
    """Loads the skill or, without it, looks around. Then it writes a file, and answers."""
    has_skill = "harbour:tide" in request.context
    folder = re.search(r"orking directory: (\S+)", request.context)[1]
    height = "4 metres" if has_skill else "13 feet"
    return plays(
        uses("Skill", skill="harbour:tide") if has_skill else uses("Glob", pattern="*.md"),
        uses("Write", file_path=f"{folder}/tide.md", content=f"High tide: {height}."),
        says(f"High tide is {height}."),
    )(request)


def serve_slowly(server):
    def late(answer):
        return lambda request: time.sleep(LATENCY) or answer(request)

    server.script["trial"] = server.script["probe"] = agent
    server.script["verdicts"] = lambda request: verdicts(request, quote="High tide")
    server.script = {kind: late(answer) for kind, answer in server.script.items()}


def measure(server, command, result):
    """Run a command on a new copy of the suite, in a new home that holds nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        plugin, server.requests = make_suite(home := Path(folder)), []
        variables = {
            "PATH": os.pathsep.join([str(CLIENT.parent), os.environ["PATH"]]),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": folder,
            "MPLCONFIGDIR": font_cache(),
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_BASE_URL": server.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        started, cpu_before = time.perf_counter(), cpu_of_children()
        ended = subprocess.run(
            command, cwd=plugin, env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
        seconds, cpu_seconds = time.perf_counter() - started, cpu_of_children() - cpu_before
        assert ended.returncode == 0, ended.stderr.decode()
        assert list(home.rglob("*.html")), "it wrote no report"
        trials = open_iteration(home / result).trials()
        assert len(trials) == len(PORTS) * TRIALS * 2 and not any(one.problem for one in trials)
        found = {
            (trial.case.id, trial.arm, trial.number, verdict.text): verdict.passed
            for trial in trials
            for verdict in trial.verdicts
        }
    requests = Counter("agent" if one.get("tools") else "judge" for one in server.requests)
    assert requests["agent"] == TURNS * len(trials), requests
    return Measured(seconds, cpu_seconds, requests, found)


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def font_cache():
    """Matplotlib lists a machine's fonts once, which a new home would make it do every time."""
    import matplotlib.font_manager

    return matplotlib.get_cachedir()


def theirs(server):
    flags = "--trust-plugin --no-publish --allow-tools Write --threshold 0 --json ../result.json"
    size = f"--runs {TRIALS} -j {AT_ONCE} --model {MODEL}"
    return measure(
        server, [CLIENT, "plugin", "eval", ".", *f"{flags} {size}".split()], "result.json"
    )


def ours(server):
    flags = "--plugin --backend claude-code --yes --workspace ../workspace"
    size = f"--trials {TRIALS} --concurrency {AT_ONCE} --model {MODEL}"
    command = [sys.executable, "-m", "evallib", "run", ".", *f"{flags} {size}".split()]
    return measure(server, command, "workspace/iteration-1")


def main(pairs=3):
    runs = {theirs: [], ours: []}
    with Server() as server:
        serve_slowly(server)
        for pair in range(pairs):
            for side in (ours, theirs) if pair % 2 else (theirs, ours):
                runs[side].append(one := side(server))
                times = f"{one.seconds:.1f} s, {one.cpu_seconds:.1f} s of CPU"
                print(f"{side.__name__}: {times}; requests: {json.dumps(one.requests)}", flush=True)
            assert runs[ours][-1].verdicts == runs[theirs][-1].verdicts
        server.shutdown()
    for name, title in TITLES.items():
        other, own = (median(getattr(one, name) for one in some) for some in runs.values())
        print(f"{title}: ours {own:.1f} s, theirs {other:.1f} s: {own / other:.2f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
