"""The folders in which authors keep a skill's suite, and the names that they give its files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from evallib.suite.documents import NAMES_FILE, SUFFIXES
from evallib.suite.listing import skill_folders
from evallib.suite.other_tools import FoundSuites, suites_among
from evallib.suite.skill import Skill, skill_file
from evallib.suite.whole import PLACEHOLDER

LEVELS_UP = 4
SHARED_HOMES = ("evals", "eval", "tests/evals", "test/evals")
DEEP_HOMES = ("evals", "eval", "tests", "test")
LOOSE_SUITES = ("promptfooconfig.yaml", "promptfooconfig.yml")
HOMES = (*SHARED_HOMES, "tests", "testing", "misc/evals")
STANDARD = {"triggers.json": "triggers", "evals.json": "evals", "eval-rubric.yaml": "rubric"}
FILE_NAME = re.compile(
    r"(.*[-_.])?(trigger(s|ing)?|evals?|queries|prompts|rubric|cases|routing)([-_.].*)?"
    r"|.*(触发|觸發|评测|評測).*",
    re.IGNORECASE,
)
NOT_A_SUITE = re.compile("schema|result|report|output|config|history|readme|log$|^eval$|metadata")
NOT_SEARCHED = re.compile(r"\..*|node_modules|__pycache__|fixtures?|files|results?|iteration-\d+")
MAX_FILES, MAX_DEPTH = 5_000, 6


@dataclass
class Survey:
    """What lies in the folders that skills share, so that a repository is read only once."""

    homes: dict[Path, tuple[list[FoundSuites], dict[str, list[Path]]]] = field(default_factory=dict)
    names: dict[Path, set[str]] = field(default_factory=dict)

    def of(self, home: Path) -> tuple[list[FoundSuites], dict[str, list[Path]]]:
        """Other tools' suites, and the other files by the names of skills that they may be for."""
        if home not in self.homes:
            files = [home] if home.is_file() else list(files_in(home))
            suites, by_name = suites_among(files, home), dict[str, list[Path]]()
            taken = {file for suite in suites for file in suite.files}
            for file in files:
                if file.suffix.lower() in SUFFIXES[:-1] and taken.isdisjoint(
                    [file, file.resolve()]
                ):
                    is_suite = file.stem == "eval" or _is_named_as_a_suite(file)
                    folders = file.relative_to(home).parts[:-1] if is_suite else ()
                    for name in (file.name.partition(".")[0], *folders):
                        by_name.setdefault(name, []).append(file)
            self.homes[home] = suites, by_name
        return self.homes[home]

    def skills_below(self, folder: Path) -> set[str]:
        if folder not in self.names:
            self.names[folder] = {one.name for one in skill_folders(folder)}
        return self.names[folder]


def files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth that may be part of a suite, leaving out other skills and inputs."""
    count = 0
    for parent, folders, names in os.walk(folder):
        is_deep = len(Path(parent).relative_to(folder).parts) >= MAX_DEPTH
        is_a_skill = "SKILL.md" in names and Path(parent) != folder
        folders[:] = sorted(
            n for n in folders if not (is_deep or is_a_skill or NOT_SEARCHED.fullmatch(n))
        )
        if (count := count + len(names)) > MAX_FILES:
            return
        yield from (Path(parent, name) for name in sorted(names) if not is_a_skill)


def places_for(skill: Skill) -> Iterator[tuple[Path, bool]]:
    """The folders to look in, nearest first, and whether other skills share each."""
    for home in (*HOMES, "."):
        if (skill.folder / home).is_dir():
            yield skill.folder / home, False
    for parent in islice(skill.folder.parents, LEVELS_UP):
        for name in sorted(skill.aliases):
            for folder in _folders_named_for(name, parent):
                yield folder, False
        if parent.name in skill.aliases:
            yield parent, False
        for home in SHARED_HOMES:
            if os.path.isdir(parent / home):
                yield parent / home, not _is_only_skill(skill, parent)
        if (parent / ".git").exists():
            return


def _folders_named_for(skill: str, parent: Path) -> Iterator[Path]:
    names = (*(f"{home}/{skill}" for home in HOMES), f"{skill}-workspace", f"{skill}-evals")
    for name in names:
        if os.path.isdir(own := parent / name):
            inner = (own, own / "evals", *sorted(own.glob("*workspace")))
            yield from (folder for folder in inner if folder.is_dir())


def _is_only_skill(skill: Skill, parent: Path) -> bool:
    """Whether a suite kept in `parent` can only be this skill's."""
    route = skill.folder.relative_to(parent).parts
    if len(route) > 1 and route[-2] != "skills":
        return False
    beside = chain(skill.folder.parent.glob("*/SKILL.md"), parent.glob("*/SKILL.md"))
    return not skill_file(parent) and all(file.parent == skill.folder for file in beside)


def _is_named_as_a_suite(file: Path) -> bool:
    return bool(FILE_NAME.fullmatch(file.stem)) and not NOT_A_SUITE.search(file.stem.lower())


def suite_files_in(folder: Path, in_home: bool) -> list[Path]:
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in SUFFIXES
        and file.name != NAMES_FILE
        and _is_named_as_a_suite(file)
        and not file.name.startswith((".", "~$"))
        and (in_home or file.suffix.lower() != ".md" or "trigger" in file.stem.lower())
    ]
    return sorted(files, key=_precedence)


def _precedence(file: Path) -> tuple[bool, bool, bool, int, Path]:
    """Filled files come before scaffolds, our names before others, and Markdown last."""
    return _is_scaffold(file), file.name not in STANDARD, file.suffix == ".md", len(file.name), file


def _is_scaffold(file: Path) -> bool:
    small = file.name in STANDARD and file.is_file() and file.stat().st_size < 1_000
    return small and PLACEHOLDER.encode() in file.read_bytes()


def homes_of(skill: Skill) -> Iterator[Path]:
    """The folders of suites, and the suites that lie loose, in the skill and above it."""
    for parent in (skill.folder, *islice(skill.folder.parents, LEVELS_UP + 1)):
        yield from (parent / name for name in DEEP_HOMES if os.path.isdir(parent / name))
        yield from (parent / name for name in LOOSE_SUITES if os.path.isfile(parent / name))
        if (parent / ".git").exists():
            return


def is_surely_a_suite(file: Path) -> bool:
    if file.suffix == ".md":
        return "trigger" in file.stem
    return bool(re.search("eval|trigger|test-prompts", f"{file.parent.name}/{file.name}"))
