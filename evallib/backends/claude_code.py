"""The `claude-code` backend: the real client, in a project and a home of its own."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from importlib.util import find_spec
from itertools import chain
from typing import Any

from evallib.backends import mock_servers, user
from evallib.backends.base import PROBE_TURNS, WHERE_TO_WRITE
from evallib.backends.claude import NO_CREDIT, RETRIES, SPENT, Hosted, api_key
from evallib.backends.prices import Price
from evallib.backends.session import Session
from evallib.backends.tools import MAX_RESULT, working_tools
from evallib.errors import InputError
from evallib.sandbox.stage import Stage, stage
from evallib.store.ledger import Ledger
from evallib.store.records import (
    SKILLS_HOME,
    AskSpec,
    CallFailed,
    Event,
    OutOfBounds,
    Probe,
    ProbeSpec,
    Reply,
    Trace,
    Traits,
    TrialSpec,
)
from evallib.suite.skill import read_skill

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
SIGN_IN = (
    f"For a subscription, run `claude setup-token` and set {TOKEN} to what it prints. "
    "For a key, set ANTHROPIC_API_KEY."
)
# All that the client finds on its PATH. Given git, it would run that on a trial's own repository.
PROGRAMS = "bash sh cat env uname"
A_DAY = str(86_400_000)  # milliseconds
SWITCHED_OFF = "NONESSENTIAL_TRAFFIC AUTO_MEMORY BACKGROUND_TASKS FILE_MENTIONS GIT_INSTRUCTIONS"
# A skill's own hooks and !`commands` would run outside the sandbox.
SETTINGS = {"disableAllHooks": True, "disableSkillShellExecution": True}


class ClaudeCode(Hosted):
    traits = Traits(about="It ran in the real Claude Code client.", shortest_cached=1_024)
    overhead = 12_000

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url, ledger)
        self.login, self.payer = api_key(), "your API key"
        if token := os.environ.get(TOKEN):
            self.login, self.payer = {TOKEN: token}, "your subscription, within its usage limits"
            self.price = Price(input=0, output=0)
        elif not self.login:  # a server of the user's own may need none
            self.login, self.payer = {"ANTHROPIC_API_KEY": "none"}, ""

    def check(self) -> None:
        super().check()
        if not find_spec("claude_agent_sdk"):
            cure = "pip install '.[claude-code]' in evallib's folder."
            raise InputError(f"The claude-code backend needs its extra: {cure}")
        if not self.payer and not self.base_url:
            cause = "The claude-code backend runs apart from your own login, so it needs a token."
            raise InputError(f"{cause} {SIGN_IN}")

    def ask(self, spec: AskSpec) -> Reply:
        with stage() as folder:
            session = Session(folder, Trace())
            plain = {"tools": [], "system_prompt": "", "verbatim_prompts": True, "max_turns": 1}
            try:
                self._run(session, [spec.message["content"]], plain)
            except CallFailed as fault:
                return Reply(error=str(fault))
        return Reply(text=session.trace.reply)

    def probe(self, spec: ProbeSpec) -> Probe:
        """The client offers all its tools, and runs only those that read."""
        with stage() as folder:
            _install(folder, spec.listing | spec.crowded_out)
            trace = Trace(tools=["Skill", "ToolSearch", "Read", "Glob", "Grep"])
            session = Session(folder, trace, until=spec.target)
            try:
                self._run(session, [_as_text(spec.query)], {"max_turns": PROBE_TURNS})
            except CallFailed as fault:
                trace.error = str(fault)
        return Probe(query=spec.query, loaded=session.loaded, error=trace.error)

    def work(self, spec: TrialSpec, folder: Stage, trace: Trace) -> None:
        _install(folder, spec.listing | spec.crowded_out)
        built_in, mocks = ["Skill", *working_tools(spec.shell)], spec.conditions.tools
        trace.tools = [*built_in, *(tool.name for tool in mocks)]
        prompt = _as_text(trace.prompt)
        if spec.skill and not spec.listing:
            name, hidden = spec.skill.name, read_skill(spec.skill).front.get("user-invocable")
            if hidden is False or not re.fullmatch(r"[\w-]+", name):
                prompt = f"Use the skill {name} for this task.\n\n{prompt}"
            else:
                prompt = f"/{name} {prompt}"
                trace.events.append(Event.handing(name))
        options = {
            "tools": built_in,
            "mcp_servers": mock_servers.servers(mocks),
            "system_prompt": {"type": "preset", "preset": "claude_code", "append": WHERE_TO_WRITE},
            "max_turns": spec.conditions.max_turns or self.trial_turns,
        }
        names = {mock_servers.served_name(tool.name): tool.name for tool in mocks}
        session = Session(folder, trace, spec.conditions.timeout_seconds, names=names)
        self._run(session, chain([prompt], map(_as_text, user.turns(spec, trace))), options)
        if session.turns_used:
            raise OutOfBounds(f"still working after {session.turns_used} turns")

    def _run(self, session: Session, prompts: Iterable[Any], options: Mapping[str, Any]) -> None:
        """One session, with each of its requests in the ledger. Raises CallFailed."""
        with session.open_meter(self) as meter, ThreadPoolExecutor(1) as thread:
            talk = session.talk(
                iter(prompts), self._options(session.folder, meter.url) | dict(options)
            )
            try:  # on a thread, since a notebook's own loop is already running
                thread.submit(copy_context().run, asyncio.run, talk).result()
            finally:
                session.trace.usage = meter.usage
        if meter.ended_by:
            raise meter.ended_by
        if session.status in (401, 403):
            raise InputError(f"The server refused the login ({session.status}). {SIGN_IN}")
        if session.status == 404:
            raise InputError(f"The server has no model {self.model!r} (404). Check --model.")
        if session.failure and (session.limited or (session.status == 429 and TOKEN in self.login)):
            self.ledger.close("the usage limit was reached")
            raise CallFailed("the usage limit was reached; resume when it resets")
        if session.failure and NO_CREDIT.search(session.failure):
            self.ledger.close(SPENT)
        if session.failure:
            raise CallFailed(session.failure)

    def _options(self, folder: Stage, url: str) -> dict[str, Any]:
        """The client inherits this environment, so each of its own variables is blanked first."""
        environment = {name: "" for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE"))}
        environment |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in SWITCHED_OFF.split()}
        # It looks for skills and memory in the folders above its project, as far as its home.
        environment |= dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(folder.base))
        environment |= self.login | {
            "ANTHROPIC_BASE_URL": url,
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            "API_TIMEOUT_MS": A_DAY,  # the meter keeps time, and may hold a request back for a cap
            "CLAUDE_CONFIG_DIR": str(folder.base / "client"),
            "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
            "BASH_MAX_OUTPUT_LENGTH": str(MAX_RESULT),
        }
        if os.name == "posix":
            (programs := folder.base / "programs").mkdir()
            for name in PROGRAMS.split():
                (programs / name).symlink_to(shutil.which(name) or name)
            environment |= {"PATH": str(programs), "SHELL": str(programs / "bash")}
        above = [
            f"{parent.as_posix().rstrip('/')}/{name}"
            for parent in folder.root.parents
            for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/**")
        ]
        return {
            "model": self.model,
            "cwd": folder.root,
            "env": environment,
            "system_prompt": {"type": "preset", "preset": "claude_code"},
            "setting_sources": ["project"],
            "settings": json.dumps(SETTINGS | {"claudeMdExcludes": above}),
            "strict_mcp_config": True,
            "permission_mode": "default",
            "extra_args": {"no-session-persistence": None},
            "max_buffer_size": 50_000_000,
        }


def _install(folder: Stage, descriptions: Mapping[str, str]) -> None:
    """Real skills with only their metadata, which is all that decides loading."""
    for name, text in descriptions.items():
        if not (folder.root / (file := f"{SKILLS_HOME}/{name}/SKILL.md")).exists():
            front = f"description: {json.dumps(text, ensure_ascii=False)}"
            folder.put(file, f"---\n{front}\n---\nDo what the user asked.\n".encode())


def _as_text(prompt: str) -> str:
    """A leading slash would run one of the client's own commands."""
    return f"The user writes: {prompt}" if prompt.lstrip().startswith("/") else prompt
