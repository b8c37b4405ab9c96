"""The last commit is the tagged release, and holds VERSION alone."""

import subprocess
import sys


def git(*words: str) -> list[str]:
    return subprocess.run(["git", *words], capture_output=True, text=True).stdout.split()


if git("tag", "--points-at", "HEAD") != [f"v{sys.argv[1]}"]:
    sys.exit(f"The last commit is not tagged v{sys.argv[1]}.")
if (files := git("show", "--name-only", "--format=", "HEAD")) != ["VERSION"]:
    sys.exit(f"The release commit holds {', '.join(files)}.")
