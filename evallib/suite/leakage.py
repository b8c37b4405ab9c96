"""Names that a case shares with the skill: such a case can be passed from memory."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from evallib.suite.contents import contents
from evallib.suite.documents import Problem, warning
from evallib.suite.skill import Skill

FUNCTION = r"(?<![\w.])[A-Za-z][a-z0-9]*(?:_[a-z0-9]+|[A-Z][a-z0-9]+){1,8}(?=\()"
CODE = r"\.(?:py|[jt]sx?|go|java|rb|rs|sql|php|cs|cpp|c|kt|swift)\b"
SOURCE = r"(?<![\w./-])(?:[\w-]{1,60}/){1,8}[\w-]{1,60}" + CODE
IDENTIFIER = re.compile(f"{FUNCTION}|{SOURCE}", re.ASCII)
WORD = re.compile(r"[\w./-]*\w|\w+", re.ASCII)
FENCED = re.compile(r"(?ms)^[ \t]*```.*?^[ \t]*```")


def prose(skill: Skill) -> str:
    """SKILL.md and the other Markdown of the skill."""
    files = (file for file in contents(skill.folder).files.values() if file.suffix.lower() == ".md")
    return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)


def lint_leakage(skill: Skill, cases: Mapping[str, str]) -> Iterator[Problem]:
    """`cases` holds what each case says, by its title. The skill's own scripts are no leak."""
    named = {title: set(IDENTIFIER.findall(text)) for title, text in cases.items()}
    if not any(named.values()):
        return
    text = prose(skill)
    own_files = {Path(name).name for name in contents(skill.folder).files}
    words = set(WORD.findall(text))
    examples = set(WORD.findall(" ".join(FENCED.findall(text))))
    for title, names in named.items():
        shared = {
            name
            for name in names & words
            if Path(name).name not in own_files and "scripts/" not in name
        }
        if copied := sorted(shared & examples):
            message = f"{title} takes {', '.join(copied[:3])} from the skill's own examples."
            yield warning("example-in-case", f"{message} Give the case fresh names.")
        if taught := sorted(shared - examples):
            message = f"The skill names {', '.join(taught[:3])}, which {title} is about."
            yield warning("case-in-skill", f"{message} State the rule without it.")
