"""Kills at random moments, on a faulty server: python -m tests.benchmarks.faults

One request in six meets one of FAULTS. Each command is killed with its kernel, a random few
requests and milliseconds into its work (one in five during start-up), and then resumed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.fakes import QUERIES, Server, make_notes_skill, make_skill

FAULTS = {
    "429": 429,
    "529": 529,
    "500": 500,
    "dropped": lambda handler: None,
    "stalled": lambda handler: time.sleep(1.5),
    "cut off": lambda handler: handler.send(200, '{"id": "msg_1", "cont', missing=100),
    "malformed": lambda handler: handler.send(200, "<html>Gateway</html>"),
    "misshapen": {"content": "text", "usage": 3},
}


def figures(summary):
    trials = [(t["pass_rate"], t["compliance"], t["tokens"]) for t in summary["tasks"]["trials"]]
    return summary["score"], summary["triggers"], trials


def saved(workspace):
    """When each sound record was written."""
    patterns = ("*/probes/*.json", "*/replies/*.json", "*/*/*/*/trace.json")
    files = (file for pattern in patterns for file in workspace.glob(pattern))
    return {f: f.stat().st_mtime_ns for f in files if not json.loads(f.read_bytes())["error"]}


def survive(home, kills, queries, cases):
    rng, skill = random.Random(0), make_notes_skill(home / "skills", cases)
    labels = [*QUERIES.items()] * queries
    make_skill(
        skill, "Release notes.", {f"{q} {n}": b for n, (q, b) in enumerate(labels[:queries])}
    )
    with Server() as server:
        command = [sys.executable, "-m", "evallib", "run", skill, "--json", "--yes", "--resume"]
        command += ["--backend", "anthropic", "--base-url", server.url, "--timeout", "1"]
        command += ["--concurrency", "4"]  # few enough that work is saved between kills

        def start(workspace):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            variables = {k: v for k, v in os.environ.items() if not k.startswith("ANTHROPIC_")}
            variables |= {"ANTHROPIC_API_KEY": "dummy", "TMPDIR": str(home)}
            return psutil.Popen([*command, "--workspace", home / workspace], env=variables, **pipes)

        def faulty(answer):
            def reply(request):
                time.sleep(0.05)
                return rng.choice([*FAULTS.values()]) if rng.random() < 1 / 6 else answer(request)

            return reply

        calm, needed = json.loads(start("calm").communicate()[0]), len(server.requests)
        server.script = {kind: faulty(answer) for kind, answer in server.script.items()}
        server.requests, first, killed = [], {}, 0
        moments, most = random.Random(0), min(3 * needed // kills, needed // 2)
        for _ in range(kills):
            process, goal = start("rough"), len(server.requests) + moments.randint(1, most)
            if moments.random() < 0.2:
                time.sleep(moments.uniform(0, 2))
            else:
                while len(server.requests) < goal and process.poll() is None:
                    time.sleep(rng.uniform(0, 0.02))
            with suppress(psutil.NoSuchProcess):
                for one in (*process.children(recursive=True), process):
                    one.kill()
                killed += 1
            process.communicate()
            first = saved(home / "rough") | first
        for _ in range(3):
            if (rough := json.loads(start("rough").communicate()[0]))["complete"]:
                break
        server.shutdown()
    last = saved(home / "rough")
    return {
        "kills": killed,
        "same figures": figures(rough) == figures(calm),
        "records saved before the last kill": len(first),
        "records in all": len(last),
        "saved records made again": sum(last.get(file) != when for file, when in first.items()),
        "requests, undisturbed": needed,
        "requests, with faults and kills": len(server.requests),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, value in survive(Path(folder), kills=50, queries=40, cases=30).items():
            print(f"{name}: {value}")
