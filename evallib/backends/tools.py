"""Tools with Claude Code's names and inputs, confined to one folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from evallib.backends.sandbox import COMMAND_SECONDS
from evallib.backends.stage import Refused, Stage
from evallib.store.readable import as_text
from evallib.store.records import Event
from evallib.suite.assertions import compiled
from evallib.suite.text import matches_glob

MAX_RESULT = 60_000  # characters
MAX_FILE = 10_000_000
SEARCH_SECONDS = 2

# Each tool: what it does, and its inputs. Those marked ? are optional.
TOOLS = {
    "Skill": ("Load one of the listed skills and get its instructions.", "skill args?"),
    "Read": ("Read a file.", "file_path offset? limit?"),
    "Write": ("Write a file.", "file_path content"),
    "Edit": ("Replace exact text in a file.", "file_path old_string new_string replace_all?"),
    "Glob": ("List the files that match a pattern such as **/*.md.", "pattern path?"),
    "Grep": ("Find the lines that match a regular expression.", "pattern path? glob?"),
    "Bash": ("Run a shell command.", "command"),
}
FILE_TOOLS = ("Read", "Write", "Edit", "Glob", "Grep")
NOT_TEXT = {"offset": "integer", "limit": "integer", "replace_all": "boolean"}


def definitions(names: Sequence[str], *, optional_inputs: bool = True) -> list[dict[str, Any]]:
    def define(name: str) -> dict[str, Any]:
        description, inputs = TOOLS[name]
        required = [key for key in inputs.split() if not key.endswith("?")]
        offered = inputs.replace("?", "").split() if optional_inputs else required
        properties = {key: {"type": NOT_TEXT.get(key, "string")} for key in offered}
        schema = {"type": "object", "properties": properties, "required": required}
        return {"name": name, "description": description, "input_schema": schema}

    return [define(name) for name in names]


@dataclass
class Toolbox:
    folder: Stage
    offered: Sequence[str]
    skills: dict[str, str] = field(default_factory=dict)  # from name to what loading it gives

    def use(self, name: str, given: dict[str, Any]) -> Event:
        before = self.folder.state() if name == "Bash" and name in self.offered else None
        try:
            if name not in self.offered:
                raise Refused(f"There is no tool {name}. Use {', '.join(self.offered)}.")
            result, failed = getattr(self, name.lower())(**_checked(name, given)), False
        except OSError as fault:
            result, failed = fault.strerror or "That took too long.", True
        except (Refused, ValueError) as fault:
            result, failed = str(fault), True
        if len(result) > MAX_RESULT:
            result = f"{result[:MAX_RESULT]}\n[Cut here. Read on with offset and limit.]"
        changed = None if before is None else before != self.folder.state()
        text = self.folder.relative(result)
        return Event(tool=name, input=given, text=text, failed=failed, changed=changed)

    def _text(self, file_path: str) -> str:
        if (text := as_text(self.folder.place(file_path).read_bytes())) is None:
            raise Refused(f"{file_path} is not UTF-8 text.")
        return text

    def _files(self, path: str, pattern: str) -> Iterator[str]:
        top = self.folder.place(path)
        for file in [top] if top.is_file() else sorted(top.rglob("*")):
            inside = file.name if file == top else file.relative_to(top).as_posix()
            if file.is_file() and not file.is_symlink() and matches_glob(inside, pattern):
                yield file.relative_to(self.folder.root).as_posix()

    def skill(self, skill: str, args: str = "") -> str:
        name = skill.strip().removeprefix("/")
        if name not in self.skills:
            raise Refused(f"There is no skill {name}.")
        return self.skills[name]

    def read(self, file_path: str, offset: int = 1, limit: int | None = None) -> str:
        lines = self._text(file_path).splitlines(keepends=True)[max(offset, 1) - 1 :]
        return "".join(lines[:limit]) or "(empty)"

    def write(self, file_path: str, content: str) -> str:
        if len(content) > MAX_FILE:
            raise Refused("That file is over the limit of 10 MB.")
        place = self.folder.place(file_path, writing=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content.encode())
        return f"Wrote {file_path}."

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> str:
        text = self._text(file_path)
        count = text.count(old_string) if old_string else 0
        if count != 1 and not (count and replace_all):
            raise Refused(f"old_string occurs {count} times. It must occur once.")
        if count * len(new_string) > MAX_FILE:
            raise Refused("That file would be over the limit of 10 MB.")
        return self.write(file_path, text.replace(old_string, new_string))

    def glob(self, pattern: str, path: str = ".") -> str:
        return "\n".join(self._files(path, pattern)) or "No files found."

    def grep(self, pattern: str, path: str = ".", glob: str = "*") -> str:
        search = compiled(pattern).search
        hits = (
            f"{name}:{number}:{line}"
            for name in self._files(path, f"**/{glob}")
            for number, line in enumerate(
                (as_text(self.folder.place(name).read_bytes()) or "").split("\n"), 1
            )
            if search(line, timeout=SEARCH_SECONDS)
        )
        return "\n".join(hits) or "No matches found."

    def bash(self, command: str) -> str:
        assert self.folder.shell
        output, status = self.folder.shell.run(command)
        if status is None:
            raise Refused(f"Stopped after {COMMAND_SECONDS} s.\n{output}")
        if status:
            raise Refused(f"Exit code {status}\n{output}")
        return output or "(no output)"


def _checked(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The inputs that the tool knows, once they are all there and of the right type."""
    known = {}
    for written in TOOLS[name][1].split():
        key = written.removesuffix("?")
        kind = NOT_TEXT.get(key, "string")
        if isinstance(given.get(key), str if kind == "string" else int):
            known[key] = given[key]
        elif key == written or given.get(key) is not None:
            raise Refused(f"{name} needs {key}, of type {kind}.")
    return known


def working_tools(shell: str | None) -> list[str]:
    """What a trial is offered."""
    return [*FILE_TOOLS, "Bash"] if shell else [*FILE_TOOLS]
