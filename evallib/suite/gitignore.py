"""The rules of .gitignore files, read without git, for where it is missing or will not answer."""

import glob
import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Rule(NamedTuple):
    parts: list[str]  # a pattern for each level of a path
    ignores: bool  # one that begins with ! does not
    only_folders: bool

    @classmethod
    def of(cls, line: str) -> "Rule":
        pattern = line.removeprefix("!").removesuffix("/")
        pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
        pattern = pattern.replace("[^", "[!")
        pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), pattern)
        return cls(pattern.split("/"), not line.startswith("!"), line.endswith("/"))


def matching(tree: Path, paths: Collection[Path]) -> set[Path]:
    """Those that the rules within `tree` ignore. Nothing is known to be tracked."""
    rules_in = cache(_rules_in)

    @cache
    def is_ignored(path: Path, is_folder: bool) -> bool:
        if path == tree:
            return False
        if is_ignored(path.parent, True):
            return True
        for depth, folder in enumerate(path.parents[: len(path.parts) - len(tree.parts)], 1):
            for rule in reversed(rules_in(folder)):
                if (is_folder or not rule.only_folders) and _fits(path.parts[-depth:], rule.parts):
                    return rule.ignores
        return False

    return {one for one in paths if is_ignored(one, os.path.isdir(one) and not one.is_symlink())}


def _rules_in(folder: Path) -> list[Rule]:
    files = filter(os.path.isfile, (folder / ".git/info/exclude", folder / ".gitignore"))
    text = "\n".join(file.read_text("utf-8-sig", "surrogateescape") for file in files)
    lines = (re.sub(r"(?<!\\) +$", "", line) for line in text.split("\n"))
    return [Rule.of(line) for line in lines if line and not line.startswith("#")]


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not (names and patterns):
        return not (names or patterns)
    if patterns[0] == "**":
        return len(patterns) == 1 or any(_fits(names[n:], patterns[1:]) for n in range(len(names)))
    return fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])
