"""All that differs from one host to the next."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from evallib.store.records import Event


@dataclass
class Launch:
    """What a session's client must be told."""

    model: str
    url: str  # of its server, with /v1
    home: Path
    rules: str  # for its model, in every arm
    prelude: Path  # a file that each of the agent's shells must read first, as BASH_ENV
    servers: Mapping[str, list[str]]  # the command of each MCP server


class Profile(ABC):
    name: ClassVar[str]
    program: ClassVar[str]
    installing: ClassVar[str]  # the command that gets it
    also_needs: ClassVar[Mapping[str, str]] = {}  # other programs, each with that command
    tools: ClassVar[tuple[str, ...]]  # those of ours that its calls are shown as
    entry: ClassVar[str]  # a pattern for the skill NAME in its listing; group 1 is the description

    @abstractmethod
    def files(self, launch: Launch) -> dict[str, str]:
        """By their path in its home."""

    @abstractmethod
    def variables(self, launch: Launch) -> dict[str, str]: ...

    @abstractmethod
    def command(
        self, launch: Launch, prompt: str, skill: str | None, is_first: bool
    ) -> tuple[list[str], str]:
        """Its arguments and its standard input. `skill` is one to hand over."""

    @abstractmethod
    def events(self, line: dict[str, Any]) -> Iterator[Event]:
        """From a line of its output, with our names for the tools and their inputs."""

    @abstractmethod
    def failure(self, line: dict[str, Any]) -> str | None:
        """What went wrong, if that line says so."""
