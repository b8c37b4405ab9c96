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
    suite: str = ""  # the flags that name its tests, which only --resume remembers
    for_checks: str = ""  # --install and --mount, if the trials had them
    variables: str = ""  # and --env
    to_repeat: Sequence[str] = ()  # flags that open the sandbox or name a server: never spelled out

    @property
    def skill(self) -> str:
        """The skill and its tests, as `grow` and `tune` take them."""
        return _line(self.folder, self.options, self.suite, self.for_checks, self.variables)

    @property
    def to_grade(self) -> str:
        """The iteration, as `grade` takes it."""
        return _line(self.iteration, self.for_checks)

    @property
    def to_confirm(self) -> str:
        """The iteration, as `gate --confirm` takes it."""
        return _line(self.to_grade, self.variables)

    def carry_on(self, options: Mapping[str, Any]) -> Finding:
        """Say how to measure more in this very run, with these options."""
        if self.made_by == "another tool":
            return Finding("how.another-tool")
        if options.get("accept") and self.made_by != "run":
            return Finding(f"how.accept-in-{self.made_by}", at=self)
        if self.made_by == "notebook":
            values = [f"`{name} = {value!r}`" for name, value in options.items()]
            return Finding("how.parameters" if values else "how.notebook", values=values)
        words = ["demo"] if self.made_by == "demo" else ["run", self.folder]
        words += [self.options, self.for_checks, self.variables]
        words += ["--resume", *map(_flag, options, options.values())]
        code = "how.command-and-flags" if self.to_repeat else "how.command"
        flags = [f"`{flag}`" for flag in self.to_repeat]
        return Finding(code, command=_line(*words), flags=flags)


def _line(*words: str) -> str:
    return " ".join(filter(None, words))


def _flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {value}"
