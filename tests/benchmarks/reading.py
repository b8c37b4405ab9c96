"""How long a large set takes to read, lint and split: python -m tests.benchmarks.reading"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evallib.bundled import DATASETS
from evallib.suite.find import read_suite
from evallib.suite.lint import lint
from evallib.suite.skill import read_skill
from evallib.suite.split import split
from tests.fakes import make_skill


def queries(count):
    """Twelve words from a Zipf vocabulary, or twenty Chinese characters; a tenth nearly repeat."""
    rng, texts = random.Random(0), []
    vocabulary, weights = [f"word{n}" for n in range(3_000)], [1 / n for n in range(1, 3_001)]
    for number in range(count):
        if number % 10 == 9:
            texts.append(f"{texts[-2]} today")
        elif number % 4:
            texts.append(" ".join(rng.choices(vocabulary, weights, k=12)))
        else:
            texts.append("".join(chr(0x4E00 + rng.randrange(800)) for _ in range(20)))
    return {text: number % 2 == 0 for number, text in enumerate(texts)}


if __name__ == "__main__":
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as home:
            folder = make_skill(Path(home, "large"), "Does one thing.", queries(count))
            started = time.perf_counter()
            suite = read_suite(skill := read_skill(folder))
            lint(skill, suite, split(suite.queries, {}))
            print(f"{len(suite.queries):,} queries: {time.perf_counter() - started:.1f} s")
    started = time.perf_counter()
    command = [sys.executable, "-m", "evallib", "check", DATASETS / "code-review"]
    subprocess.run(command, check=True, capture_output=True)
    print(f"evallib check, whole process: {time.perf_counter() - started:.2f} s")
    with tempfile.TemporaryDirectory() as home:
        for number in range(700):
            shutil.copytree(DATASETS / "support-ticket", f"{home}/skills/skill-{number}")
        started = time.perf_counter()
        subprocess.run([*command[:-1], home], check=True, capture_output=True)
        print(f"evallib check, 700 skills: {time.perf_counter() - started:.1f} s")
