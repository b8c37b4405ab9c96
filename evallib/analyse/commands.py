"""Spells out, for one run, the commands that its advice names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evallib.analyse.figures import Finding


@dataclass(frozen=True)
class Commands:
    """What to type for one run. Its paths start from the folder in which evallib was started."""

    folder: str = "SKILL"  # the skill's
    options: str = ""  # the flags that lead from the skill to this workspace
    iteration: str = "ITERATION"
    made_by: str = "run"  # or "demo", "notebook" or "another tool"
    to_repeat: Sequence[str] = ()  # flags that no file may store, and that must be given again

    @property
    def skill(self) -> str:
        """The skill, as `run` and `grow` take it."""
        return f"{self.folder} {self.options}".strip()

    def carry_on(self, options: Mapping[str, Any]) -> Finding:
        """Say how to measure more in this very run, with these options."""
        if self.made_by == "another tool":
            return Finding("how.another-tool")
        if options.get("accept") and self.made_by != "run":
            return Finding(f"how.accept-in-{self.made_by}", at=self)
        if self.made_by == "notebook":
            values = [f"`{name} = {value!r}`" for name, value in options.items()]
            return Finding("how.parameters" if values else "how.notebook", values=values)
        words = ["demo", self.options] if self.made_by == "demo" else ["run", self.skill]
        words += ["--resume", *map(_flag, options, options.values())]
        code = "how.command-and-flags" if self.to_repeat else "how.command"
        flags = [f"`{flag}`" for flag in self.to_repeat]
        return Finding(code, command=" ".join(filter(None, words)), flags=flags)


def _flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {value}"
