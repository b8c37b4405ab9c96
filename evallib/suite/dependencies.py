"""What a skill depends on: each kind of need, with its cure, and the packages that it declares."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, ConfigDict

from evallib.errors import InputError

MAX_SCANNED = 1_000_000  # the most characters of one file that are scanned
NeedKind = Literal[
    "package",
    "npm package",
    "command",
    "variable",
    "tool",
    "browser",
    "network",
    "shell",
    "answer",
    "more answers",
    "file",
    "value",
    "reply",
    "folder",
    "subagents",
    "agent",
    "hook",
    "unconfined hook",
    "failed start",
    "inline command",
    "server",
    "remote server",
    "web",
    "condition",
    "closed on macOS",
    "developer tools",
]
INLINE = re.compile(r"(?m)^# /// script\r?\n((?:#(?: .*)?\r?\n)+?)# ///")
SUBAGENT_TOOLS, WEB_TOOLS = ("Agent", "Task"), ("WebFetch", "WebSearch")

# What a backend's traits may say that it offers.
HOST_FEATURES: tuple[NeedKind, ...] = (
    "subagents",
    "agent",
    "hook",
    "inline command",
    "server",
    "web",
    "condition",
)
OTHER_BACKEND = "Use {backend}."
WORDS = {  # for each kind of dependency, the words for its lack and for the fix
    "package": (
        "the Python package {}",
        "Declare it in the skill's requirements.txt, and add --install.",
    ),
    "npm package": (
        "the npm package {}",
        "Declare it in the skill's package.json, and add --install.",
    ),
    "command": (
        "the command {}",
        "Install it on your PATH, or fake it with the case's `stand_ins`. Then run afresh: "
        "--resume, --changed and --reuse-baseline keep the trials that lacked it.",
    ),
    "variable": ("the variable {}", "Pass it in with --env {}, or set it in the case's `env`."),
    "tool": ("the tool {}", "Mock it in the case's `tools`."),
    "reply": (
        "a reply to a call of {}",
        "Add one to its `replies`. The report lists each such call, with a reply to fill in.",
    ),
    "browser": (
        "Playwright's own browser",
        "--mount its folder, and name that in the case's `env` as PLAYWRIGHT_BROWSERS_PATH.",
    ),
    "network": ("the network", 'Set "network": true in the case, and add --allow-network.'),
    "file": ("{}, which git ignores", "Give it to trials with --include {}."),
    "value": (
        "the value of {}, which is masked in its output",
        "If it is no secret, set it in the case's `env` in place of --env {}.",
    ),
    "folder": (
        "the folder {}",
        "A trial works in a folder of its own. Name the files by relative paths, and give them in "
        "the case's `files` or `repo`. A folder of this machine can be read with --mount.",
    ),
    "condition": ("the case's `{}`", OTHER_BACKEND),
    "subagents": ("subagents", OTHER_BACKEND),
    "agent": ("the agent {}", OTHER_BACKEND),
    "hook": ("the {}", OTHER_BACKEND),
    "inline command": ("the `!` commands of {}", OTHER_BACKEND),
    "failed start": (
        "a working {}",
        "It could not start in the sandbox. Check its command, and give it the programs and "
        "packages that it needs, with --install or --mount.",
    ),
    "unconfined hook": (
        "the {}",
        "That kind of hook cannot run in the sandbox. Write it as a shell command to test it.",
    ),
    "server": (
        "the MCP server {}",
        "Mock its tools in the case's `tools`, or add --real-servers{with_backend}.",
    ),
    "remote server": ("the remote MCP server {}", "Mock its tools in the case's `tools`."),
    "web": (
        "the tool {}",
        "Mock it in the case's `tools`, or add --allow-network{with_backend}.",
    ),
    "shell": ("a shell", "Run again where the plan's Shell line names a sandbox."),
    "closed on macOS": (
        "{}",
        "On macOS a trial would share that with you and with other trials, so it is closed. Run "
        "evallib on Linux, where each has its own. On macOS, $TMPDIR can stand for /tmp, and a "
        'case with "network": true reaches localhost.',
    ),
    "developer tools": (
        "Apple's developer tools",
        "Install them with `xcode-select --install`. If you have them, put Homebrew's build of the "
        "program first on your PATH.",
    ),
    "answer": (
        "an answer to the agent's question",
        "Add `user` to the case, saying what the person wants and knows.",
    ),
    "more answers": (
        "more answers than the ten that the case's `user` gives",
        "Move some of what the person knows into the prompt, so that less has to be asked.",
    ),
}


class Need(BaseModel):
    """One thing that a skill or a trial depends on."""

    model_config = ConfigDict(frozen=True)

    kind: NeedKind
    name: str = ""

    @classmethod
    def of_tool(cls, name: str) -> "Need | None":
        """What a call of this tool needs, if it is one that users have and a trial may not."""
        if name in SUBAGENT_TOOLS:
            return cls(kind="subagents")
        if name in WEB_TOOLS:
            return cls(kind="web", name=name)
        return cls(kind="tool", name=name) if name.startswith("mcp__") else None

    @property
    def label(self) -> str:
        """The words that complete "the trial lacked …"."""
        return WORDS[self.kind][0].format(self.name)

    @property
    def cure(self) -> str:
        return self.cure_on("a backend that offers it")

    def cure_on(self, backend: str) -> str:
        """The cure, with these words for the backend to use, if another is needed."""
        with_backend = backend and f", with {backend}"
        return WORDS[self.kind][1].format(self.name, backend=backend, with_backend=with_backend)


@dataclass
class Declared:
    """The packages that a skill asks for, by the name of the file that does."""

    requirements: dict[str, str] = field(default_factory=dict)  # the text of each file, for pip
    listed: dict[str, list[str]] = field(default_factory=dict)  # by pyproject.toml or script
    npm: dict[str, dict[str, str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.python or any(self.npm.values()))

    @property
    def python(self) -> list[str]:
        """Each requirement or option, without comments."""
        texts = (re.sub(r"(?m)\\\n|(^|\s)#.*", "", text) for text in self.requirements.values())
        lines = [line.strip() for text in texts for line in text.splitlines()]
        return [*filter(None, lines), *(one for some in self.listed.values() for one in some)]


def scanned_text(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as content:
        return content.read(MAX_SCANNED)


def declared(files: Mapping[str, Path]) -> Declared:
    """The packages that a skill declares. Its templates and examples are not counted."""
    found = Declared()
    for name, file in sorted(files.items(), key=lambda item: item[0].count("/")):
        path = PurePosixPath(name)
        if path.parts[0] in ("assets", "templates", "examples", "references"):
            continue
        try:
            if path.name == "requirements.txt":
                found.requirements[name] = scanned_text(file)
            elif path.name == "pyproject.toml":
                project = tomllib.loads(scanned_text(file)).get("project", {})
                found.listed[name] = [one.strip() for one in project.get("dependencies", [])]
            elif path.name == "package.json":
                project = json.loads(scanned_text(file))
                for_development = project.get("devDependencies", {})
                found.npm[name] = for_development | project.get("dependencies", {})
            elif path.suffix in (".py", "") and (block := INLINE.search(scanned_text(file))):
                metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
                found.listed[name] = [one.strip() for one in metadata.get("dependencies", [])]
        except (ValueError, TypeError, AttributeError, RecursionError) as fault:
            raise InputError(f"The packages in {name} cannot be read ({fault}). Mend it.") from None
    return found
