"""Sets Claude Code up for one folder: its variables, settings, plugins and mock tools."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from itertools import product, takewhile
from pathlib import Path
from typing import Any

from evallib import system
from evallib.backends.claude_code.guard import CHECKED_LAST
from evallib.backends.claude_code.login import LOGIN_FOLDER, Login, config_folder, login_folder
from evallib.backends.host import mock_server
from evallib.sandbox.folder import TrialFolder
from evallib.sandbox.policy import CLIENT_HOME, CLIENT_TMP
from evallib.store.records import HOST_HOME, UNSAFE
from evallib.suite.confinement import confinement_of
from evallib.suite.skill import head_and_body, skill_file
from evallib.suite.trial_setup import MockTool

REQUEST_LOG = f"{CLIENT_HOME}/requests"
# The client would run these on the trial's files, outside the sandbox.
WITHHELD_PROGRAMS = "gh hg jj p4 sl pdfinfo pdftoppm"
NOT_THERE = "#!/bin/sh\nexit 127\n"
# The client's own shell only starts our prefix. It must not run the user's start-up files.
PLAIN_SHELL = '#!{bash}\nsource() {{ :; }}; export -f source\nHOME={home} exec {bash} "$@"\n'
LOADED_FROM_ABOVE = "skills commands agents output-styles workflows"
# The real git would run outside the sandbox, on a repository that the agent can write. This one
# calls every folder ignored, so the client loads no skills from a `.claude` that is not ours.
NO_GIT = '#!/bin/sh\ncase " $* " in *" check-ignore "*) exit 0 ;; esac\nexit 128\n'
# Left in, these would make the arms differ in more than the skill.
OWN_MODEL = re.compile(rb"(?m)^(model|effort) *:.*\n")
SWITCHED_OFF = """NONESSENTIAL_TRAFFIC AUTO_MEMORY FILE_MENTIONS GIT_INSTRUCTIONS LEGACY_MODEL_REMAP
MODEL_ACCESS_FALLBACK IN_PROCESS_SHELL_READS SHELL_HEAD_START AGENT_PROGRESS_SUMMARIES"""
OWN_PROCESS = ("/proc/**/environ", "/proc/**/cmdline")  # these would show its key
SPECIAL = re.compile(r"[][*?()\\]")  # in the path of a rule


def project_options(folder: TrialFolder, prefix: Path, login: Login) -> dict[str, Any]:
    """Make the folder safe for the client. Gives the SDK's options for working in it."""
    confinement_of(folder.root / HOST_HOME).apply()
    installed = folder.installed()
    for skill in installed.skills.values():
        _keep_to_one_model(skill_file(skill.folder) or skill.folder)
    _shut_out_folders_above(folder.base)
    (folder.base / REQUEST_LOG).mkdir()
    settings = folder.base / "settings.json"
    settings.write_bytes(json.dumps({**login.settings, **_settings(folder)}).encode())
    return {
        "cwd": folder.root,
        "env": _environment(folder, prefix, login),
        "system_prompt": {"type": "preset", "preset": "claude_code"},
        "setting_sources": ["project"],
        "settings": str(settings),
        "plugins": [{"type": "local", "path": str(plugin.root)} for plugin in installed.plugins],
        "strict_mcp_config": True,
        "permission_mode": "default",
        "wait_for_background_agents": True,
        "forward_subagent_text": True,
        "include_hook_events": True,
        "max_buffer_size": 50_000_000,
    }


def mock_servers(folder: TrialFolder, mocks: Iterable[MockTool]) -> dict[str, Any]:
    """Give the settings of one server with all the mock tools, each under its own whole name."""
    if not (tools := {mock.name: mock for mock in mocks}):
        return {}
    server = mock_server("mock", tools, folder)
    return {"mock": {"type": "sdk", "name": "mock", "instance": server, "alwaysLoad": True}}


def _shut_out_folders_above(base: Path) -> None:
    """The client seeks skills above its project, up to the user's home or a repository's top."""
    above = takewhile(lambda parent: parent != Path.home(), base.parents)
    kinds = LOADED_FROM_ABOVE.split()
    if any(os.path.isdir(parent / HOST_HOME / kind) for parent in above for kind in kinds):
        (base / ".git").touch()


def _environment(folder: TrialFolder, prefix: Path, login: Login) -> dict[str, str]:
    """The client keeps the user's HOME, where providers' credentials lie, but not its own files."""
    home = str(folder.base / CLIENT_HOME)
    found = {LOGIN_FOLDER: home, **login.variables}
    found |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in SWITCHED_OFF.split()}
    found |= {
        "TMPDIR": str(folder.base),
        "OTEL_LOG_RAW_API_BODIES": f"file:{folder.base / REQUEST_LOG}",
        "CLAUDE_CONFIG_DIR": home,
        "XDG_RUNTIME_DIR": home,  # or its sockets would lie in CLIENT_TMP, which the sandbox sees
        "CLAUDE_CODE_TMPDIR": str(folder.base / CLIENT_TMP),
        "CLAUDE_CODE_SHELL_PREFIX": str(prefix),
        "CLAUDE_CODE_SDK_READS_SESSION_STATE": "1",
        "MCP_CONNECTION_NONBLOCKING": "0",  # so that a slow server's tools are in every trial
        **dict.fromkeys(("MCP_CONNECT_TIMEOUT_MS", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"), "30000"),
        "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    }
    # A relative folder on the PATH would be one of the trial's.
    path = [one for one in login.get("PATH").split(os.pathsep) if os.path.isabs(one)]
    if system.WINDOWS:  # there a script cannot stand in for a program
        path = [one for one in path if not _has_withheld_program(one)]
        found["GIT_DIR"] = str(folder.base / "no-repository")  # git then reads no file of a trial's
    else:
        programs = _own_programs(folder.base)
        path.insert(0, str(programs))
        found["SHELL"] = str(programs / "shell/bash")
    return found | {"PATH": os.pathsep.join(path), "NoDefaultCurrentDirectoryInExePath": "1"}


def _has_withheld_program(folder: str) -> bool:
    names = product(WITHHELD_PROGRAMS.split(), (".exe", ".com", ".cmd", ".bat"))
    return any(os.path.exists(os.path.join(folder, name + ending)) for name, ending in names)


def _own_programs(base: Path) -> Path:
    """Make the folder that comes first on the client's PATH, with its shell in a subfolder."""
    shell = PLAIN_SHELL.format(bash=shutil.which("bash"), home=shlex.quote(str(base)))
    scripts = {"git": NO_GIT, "shell/bash": shell}
    scripts |= dict.fromkeys(WITHHELD_PROGRAMS.split(), NOT_THERE)
    (base / "programs/shell").mkdir(parents=True)
    for name, script in scripts.items():
        (base / "programs" / name).write_bytes(os.fsencode(script))
        (base / "programs" / name).chmod(0o700)
    return base / "programs"


def _settings(folder: TrialFolder) -> dict[str, Any]:
    above = [
        f"{parent.as_posix().rstrip('/')}/{name}"
        for parent in folder.root.parents
        for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
    ]
    return {
        "disableAllHooks": not folder.shell,
        "disableSkillShellExecution": not folder.shell,
        "allowedHttpHookUrls": [],
        "disableClaudeAiConnectors": True,
        "syncClaudeAiSkills": False,
        "syncClaudeAiPlugins": False,
        "switchModelsOnFlag": False,  # or a refusal would hand the task to another model
        "claudeMdExcludes": above,
        "permissions": {
            "ask": CHECKED_LAST,  # even where a hook, or a skill's `allowed-tools`, allows the call
            "allow": ["Bash"],  # for `!` commands, about which the client asks nobody
            # It reads each CLAUDE.md with no tool call, and a command can make that a link.
            "deny": [f"Read(/{path})" for path in _never_read(folder)],
        },
    }


def _never_read(folder: TrialFolder) -> list[str]:
    """List, as patterns, the private places that the trial's commands cannot read either."""
    if system.WINDOWS:  # nothing makes links there, and a rule a file would overfill a command line
        return []
    # The home is denied entry by entry, since the guard leads a new file in `~` to the trial's.
    shown = [folder.base, *folder.mounts, Path.home().resolve() / folder.base.name]
    if folder.shell:
        if folder.shell.policy.kind == UNSAFE:
            return []
        shown += folder.shell.policy.visibility().shown
    above = {parent for path in shown for parent in path.parents}
    hidden = [*folder.hidden, config_folder().resolve(), login_folder().resolve()]
    private = {part for path in hidden for part in _parts_not_shown(path, {*shown}, above)}
    return [*OWN_PROCESS, *(SPECIAL.sub(r"\\\g<0>", part.as_posix()) for part in sorted(private))]


def _parts_not_shown(path: Path, shown: set[Path], above_shown: set[Path]) -> Iterator[Path]:
    """Yield a private folder or, if a trial is shown something in it, all the rest of it."""
    if path in shown:
        return
    if path not in above_shown:
        yield path
    elif os.access(path, os.R_OK | os.X_OK) and path.is_dir():
        for entry in sorted(path.iterdir()):
            if not entry.is_symlink():
                yield from _parts_not_shown(entry, shown, above_shown)


def _keep_to_one_model(file: Path) -> None:
    head, body = head_and_body(file.read_bytes())
    if OWN_MODEL.search(head):
        file.write_bytes(OWN_MODEL.sub(b"", head) + body)
