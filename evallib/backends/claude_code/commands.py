"""Runs all that Claude Code starts in the trial's sandbox: Bash, `!` commands, hooks and servers.

The client puts its shell prefix (`prefix.py`) before each of them, and that leads here.
"""

import json
import os
import re
import shlex
import socket
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from evallib.backends.background import BackgroundServer
from evallib.sandbox import posix
from evallib.sandbox.folder import ToolRefused, TrialFolder
from evallib.sandbox.policy import CLIENT_TMP, PLUGIN_DATA
from evallib.sandbox.shell import MAX_FILE_KB
from evallib.sandbox.stand_ins import NOT_FOUND
from evallib.store.records import CallFailed
from evallib.suite.confinement import local_servers
from evallib.suite.plugin import Plugin

FILE_TOOL_SECONDS = 30
PREFIX = "prefix.py"
NOT_RUN = 126  # a shell's status for a program that it could not start
IN_FOLDER = f'ulimit -f {MAX_FILE_KB} 2>/dev/null; cd "$1" 2>/dev/null; eval "set --; $2"'
# The client's record of its own shell, whose PATH is not the sandbox's.
SNAPSHOT = re.compile(r"\Asource .*?shell-snapshots.*? \|\| true && ")
SAVES_FOLDER = " && pwd -P >| "  # a call of Bash ends with this, and the name of a file
FOLDER_FILE = re.compile(r"claude-\w+-cwd(?='?$)")
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Program(NamedTuple):
    """What to run in the sandbox, and its variables beyond the sandbox's own."""

    command: str
    variables: Mapping[str, str]


class CommandServer:
    """Runs the client's commands, and holds them still while one of its file tools works."""

    def __init__(self, folder: TrialFolder) -> None:
        self.folder = folder
        self.prefix = folder.base / "prefix"
        self.hooks_not_found: list[str] = []  # those that called for a program that is not there
        self._servers: dict[str, Program] = {}  # by the command that the client has for each
        self._running: dict[socket.socket, str] = {}
        self._holders: set[str] = set()  # the calls for which the sandbox is paused
        self._changed = threading.Condition()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Answer the prefix during this block. With no shell there is none, so nothing runs."""
        if not self.folder.shell:
            yield
            return
        # A socket's path must be short, which one in the user's temporary folder may not be.
        with tempfile.TemporaryDirectory(prefix="evallib-", dir="/tmp") as private:
            address, program = Path(private, "shell"), Path(__file__).with_name(PREFIX)
            words = shlex.join([sys.executable, "-I", "-S", str(program), str(address)])
            self.prefix.write_bytes(os.fsencode(f'#!/bin/sh\nexec {words} "$@"\n'))
            self.prefix.chmod(0o700)
            with BackgroundServer(self._answer, address):
                try:
                    yield
                finally:
                    self.stop_all()
                    for call in list(self._holders):
                        self.release(call)
                    with self._changed:
                        self._changed.wait_for(lambda: not self._running, FILE_TOOL_SECONDS)

    @property
    def is_busy(self) -> bool:
        """Whether anything but a server is running."""
        return any(command not in self._servers for command in list(self._running.values()))

    def stop_all(self) -> None:
        for connection in list(self._running):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)

    def hold(self, call: str) -> None:
        """Pause the sandbox, where a command could swap a file for a link as a tool opens it."""
        with self._changed:
            self._holders.add(call)
            if self.folder.shell:
                self.folder.shell.pause()

    def release(self, call: str) -> None:
        with self._changed:
            if self._holders == {call} and self.folder.shell:
                self.folder.shell.resume()
            self._holders.discard(call)
            self._changed.notify_all()

    def add_servers(self, plugin: Plugin) -> dict[str, dict[str, str]]:
        """Give the client's settings for a plugin's MCP servers, by its names for them.

        It gets only a name to call for, since it would fill in `${…}` from its own variables, and
        set a server's `env` outside the sandbox.
        """
        assert self.folder.shell
        data = self.folder.base / PLUGIN_DATA / re.sub(r"[^\w-]", "-", f"{plugin.name}-inline")
        own = {
            "CLAUDE_PLUGIN_ROOT": str(plugin.root),
            "CLAUDE_PLUGIN_DATA": str(data),
            "CLAUDE_PROJECT_DIR": str(self.folder.root),
        }
        known = self.folder.shell.environment | own

        def filled(text: Any) -> str:
            return VARIABLE.sub(lambda one: str(known.get(one[1]) or one[2] or ""), str(text))

        settings = {}
        for name, server in local_servers(plugin).items():
            words = map(filled, [server["command"], *(server.get("args") or ())])
            variables = {key: filled(value) for key, value in (server.get("env") or {}).items()}
            folder = shlex.quote(filled(server.get("cwd", ".")))
            command = f'mkdir -p "$CLAUDE_PLUGIN_DATA"; cd {folder} && exec {shlex.join(words)}'
            alias = f"evallib-server-{uuid.uuid4().hex}"
            self._servers[alias] = Program(command, own | variables)
            settings[f"plugin:{plugin.name}:{name}"] = {"type": "stdio", "command": alias}
        return settings

    def _answer(self, connection: socket.socket, *_: Any) -> None:
        assert sys.platform != "win32"
        _message, streams, _flags, _address = posix.recv_fds(connection, 1, 3)
        try:
            with connection.makefile("rb") as lines:
                asked = json.loads(lines.readline())
            self._running[connection] = asked["command"]
            status = self._run(asked, streams, connection)
            is_hook = not (asked["command"] in self._servers or SAVES_FOLDER in asked["command"])
            if is_hook and status == NOT_FOUND:
                self.hooks_not_found.append(asked["command"])
        except (CallFailed, ToolRefused, OSError) as fault:
            if isinstance(fault, OSError):
                self.folder.note(fault)
            os.write(streams[2], f"{fault}\n".encode(errors="replace"))
            status = NOT_RUN
        finally:
            for stream in streams:
                os.close(stream)
            with self._changed:
                self._running.pop(connection, None)
                self._changed.notify_all()
        connection.sendall(b"%d" % (1 if status is None else status))

    def _run(self, asked: Mapping[str, Any], streams: list[int], caller: socket.socket) -> Any:
        """Run a command until it ends, or its caller does. Gives its status, or else None."""
        assert self.folder.shell
        with self._program(asked["command"], asked["variables"]) as (command, variables):
            words = ["bash", "-c", IN_FOLDER, "bash", asked["folder"] or ".", command]
            with self._changed:
                if not self._changed.wait_for(lambda: not self._holders, FILE_TOOL_SECONDS):
                    raise ToolRefused("A file is still being read or written. Try again.")
                job = self.folder.shell.start(words, streams, variables)
            return job.wait(or_until_readable=caller)

    @contextmanager
    def _program(self, command: str, given: Mapping[str, str]) -> Iterator[Program]:
        """Adapt a command to the sandbox, from which the client's own files cannot be written.

        The client would follow any link that a command left in the place of such a file.
        """
        scratch = self.folder.base / "io"
        variables = dict(given)
        if file := given.get("CLAUDE_ENV_FILE"):
            variables["CLAUDE_ENV_FILE"] = str(scratch / f"env-{Path(file).name}")
        work, is_bash, ending = command.rpartition(SAVES_FOLDER)
        if not (is_bash and (wanted := FOLDER_FILE.search(ending))):
            yield self._servers.get(command) or Program(command, variables)
            return
        from_hooks = (
            f'for env_file in {shlex.quote(str(scratch))}/env-*; do . "$env_file"; done 2>/dev/null'
        )
        with (scratch / uuid.uuid4().hex).open("x+b") as ended_in:
            saving = f"{SAVES_FOLDER}{shlex.quote(ended_in.name)}"
            yield Program(f"{from_hooks}; {SNAPSHOT.sub('', work)}{saving}", variables)
            if place := os.fsdecode(ended_in.read(4096)).removesuffix("\n"):
                self._report_folder(place, self.folder.base / CLIENT_TMP / wanted[0])

    def _report_folder(self, place: str, file: Path) -> None:
        """Tell the client where a command ended. From outside the project, it goes back to that."""
        is_inside = "\0" not in place and Path(os.path.realpath(place)).is_relative_to(
            self.folder.root
        )
        file.write_bytes(os.fsencode(place if is_inside else os.sep))
