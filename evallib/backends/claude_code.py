"""The `claude-code` backend: the real client, in a project and a home of its own."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from evallib.backends import clients, mock_servers, user
from evallib.backends.api import RETRIES
from evallib.backends.base import PROBE_TURNS, WHERE_TO_WRITE
from evallib.backends.claude import Claude
from evallib.backends.prices import Price, price_of
from evallib.backends.proxy import Finished
from evallib.backends.session import Session
from evallib.backends.tools import MAX_RESULT, working_tools
from evallib.errors import InputError, require_extra, warn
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
from evallib.suite.skill import Skill, head_and_body, read_skill

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
SIGN_IN = (
    f"For a subscription, run `claude setup-token` and set {TOKEN} to what it prints. "
    "For a key, set ANTHROPIC_API_KEY."
)
# All that the client finds on its PATH. Given git, it would run that on a trial's own repository.
PROGRAMS = "bash sh cat env uname"
A_DAY = str(86_400_000)  # milliseconds
ELSEWHERE = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
SUBSCRIPTION = "your subscription, within its usage limits"
USED_UP = "the usage limit was reached"
LIMIT = "anthropic-ratelimit-unified"
# Left in, these would make the arms differ in more than the skill.
OWN_MODEL = re.compile(rb"(?m)^(model|effort) *:.*\n")
LISTED = r"(?ms)^- NAME(?:: (.*?))?(?=\n- [\w:.-]+(?::|$)|\n*</system-reminder>|\n\n[A-Z#<]|\Z)"
SWITCHED_OFF = """NONESSENTIAL_TRAFFIC AUTO_MEMORY BACKGROUND_TASKS FILE_MENTIONS GIT_INSTRUCTIONS
LEGACY_MODEL_REMAP MODEL_ACCESS_FALLBACK"""
# A skill's own hooks and !`commands` would run outside the sandbox.
SETTINGS = {"disableAllHooks": True, "disableSkillShellExecution": True}
SETTINGS["switchModelsOnFlag"] = False  # or a refusal would hand the task to another model


class ClaudeCode(Claude):
    """It inherits the Messages API's prices and errors, and the plain test of a model."""

    traits = Traits(
        about="It ran in the real Claude Code client.",
        real_host=True,
        provider="anthropic",
        shortest_cached=1_024,
    )
    overhead = 12_000
    imports = ()

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url, ledger)
        self.payer = "your API key" if self.login else ""
        if TOKEN in self.login:
            self.payer = SUBSCRIPTION
            self.price = Price(input=0, output=0)
            self.tool_support.is_known = True

    @classmethod
    def is_at_hand(cls) -> bool:
        return bool(os.environ.get(TOKEN) or shutil.which("claude"))

    @property
    def login(self) -> dict[str, str]:
        token = os.environ.get(TOKEN) if self.key is None else None
        return {TOKEN: token} if token else super().login

    def check(self) -> None:
        _require_client()
        for name in ELSEWHERE:
            if os.environ.get(name, "").lower() not in ("", "0", "false"):
                cure = "Unset it to use Anthropic's own API, or name a gateway with --base-url."
                raise InputError(f"{name} is set, and evallib cannot reach Claude there. {cure}")
        if not self.login and not self.base_url:
            cause = "The claude-code backend runs apart from your own login, so it needs a token."
            raise InputError(f"{cause} {SIGN_IN}")
        super().check()

    def readings(self, prefix: float, requests: float) -> float:
        return requests

    def price_for(self, model: str) -> Price | None:
        return self.price if self.payer == SUBSCRIPTION else super().price_for(model)

    def notice(self, headers: Mapping[str, str]) -> None:
        """Past its limit, a subscription may go on and charge for each call."""
        is_over = headers.get(f"{LIMIT}-status") == "rejected"
        is_paying = is_over and headers.get(f"{LIMIT}-overage-status", "").startswith("allowed")
        if is_over and not is_paying:  # the client calls any 429 a usage limit, so we go by this
            self.ledger.close(USED_UP)
        if not is_paying or "extra usage" in self.payer:
            return
        self.payer, self.price = "your subscription's extra usage", price_of(self.model)
        cause = "your subscription is past its limit, and each call is now charged as extra usage"
        if self.ledger.may_pass or (self.ledger.has_cap and self.ledger.max_cost is None):
            self.ledger.close(f"{cause}. To pay for it, add --yes or --max-cost")
        else:
            warn(f"{cause.capitalize()}.")

    def sight(self, skill: Skill) -> dict[str, Any]:
        """What the client tells its model of a skill. No request leaves this machine."""
        _require_client()
        seen: list[Any] = [None]

        def record(request: Any) -> None:
            seen.append(request)
            raise Finished

        with stage() as folder, suppress(Finished, CallFailed):
            clients.install_whole(folder, skill)
            self._run(Session(folder, Trace(), on_first_request=record), ["Hello."], {})
        if not seen[-1]:
            raise InputError("Claude Code did not start. Reinstall the claude-code extra.")
        return clients.sight([seen[-1].get("system"), seen[-1]["messages"]], skill, LISTED)

    def ask(self, spec: AskSpec) -> Reply:
        with stage() as folder:
            session = Session(folder, Trace())
            plain = {"tools": [], "system_prompt": "", "verbatim_prompts": True, "max_turns": 1}
            try:
                self._run(session, [spec.message["content"]], plain)
            except (CallFailed, OutOfBounds) as fault:
                return Reply(error=str(fault))
        return Reply(text=session.trace.reply)

    def probe(self, spec: ProbeSpec) -> Probe:
        """The client offers all its tools, and runs only those that read."""
        with stage() as folder:
            clients.install_for(folder, spec)
            trace = Trace(tools=["Skill", "ToolSearch", "Read", "Glob", "Grep"])
            session = Session(folder, trace, until=spec.target)
            try:
                with folder.watched():
                    self._run(session, [_as_text(spec.query)], {"max_turns": PROBE_TURNS})
            except (CallFailed, OutOfBounds) as fault:
                trace.error = str(fault)
        return Probe(query=spec.query, loaded=session.loaded, error=trace.error)

    def work(self, spec: TrialSpec, folder: Stage, trace: Trace) -> None:
        clients.install(folder, spec.listing | spec.crowded_out)
        session = Session(folder, trace, spec.conditions.timeout_seconds)
        if spec.skill:
            _keep_to_one_model(folder.root / SKILLS_HOME / spec.skill.name / "SKILL.md")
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
                session.on_first_request = partial(clients.require_body, skill=spec.skill)
        options = {
            "tools": built_in,
            "mcp_servers": {
                name: {"type": "sdk", "name": name, "instance": mock_servers.server(name, tools)}
                for name, tools in mock_servers.by_server(mocks).items()
            },
            "system_prompt": {"type": "preset", "preset": "claude_code", "append": WHERE_TO_WRITE},
            "max_turns": spec.conditions.max_turns or self.trial_turns,
        }
        session.names = {mock_servers.served_name(tool.name): tool.name for tool in mocks}
        self._run(session, chain([prompt], map(_as_text, user.turns(spec, trace))), options)
        if session.turns_used:
            raise OutOfBounds(f"still working after {session.turns_used} turns")

    def _run(self, session: Session, prompts: Iterable[Any], options: Mapping[str, Any]) -> None:
        """One session, with each of its requests in the ledger. Raises CallFailed."""
        with self.tool_support.answer() as watch:
            self._talk(session, prompts, options)
            if session.trace.tools:
                watch(
                    any(
                        e.tool and e != Event.handing(e.input.get("skill", ""))
                        for e in session.trace.events
                    )
                )

    def _talk(self, session: Session, prompts: Iterable[Any], options: Mapping[str, Any]) -> None:
        with session.open_proxy(self) as proxy, ThreadPoolExecutor(1) as thread:
            talk = session.talk(
                iter(prompts), self._options(session.folder, proxy.url) | dict(options)
            )
            try:  # on a thread, since a notebook's own loop is already running
                thread.submit(copy_context().run, asyncio.run, talk).result()
            finally:
                session.trace.usage = proxy.usage
        session.require_model()
        if proxy.ended_by:
            raise proxy.ended_by
        if not session.failure:
            return
        if proxy.limit:
            raise OutOfBounds(proxy.limit)
        if session.status == 401:
            raise InputError(f"The server refused the login (401). {SIGN_IN}")
        for status, words in proxy.failures[-1:]:
            self.refuse_if_hopeless(status, words)
        if self.ledger.capped == USED_UP:
            raise CallFailed(f"{USED_UP}; resume when it resets")
        raise CallFailed(session.failure)

    def _options(self, folder: Stage, url: str) -> dict[str, Any]:
        """The client inherits this environment, so each of its own variables is blanked first."""
        environment = {name: "" for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE"))}
        environment |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in SWITCHED_OFF.split()}
        # It looks for skills and memory in the folders above its project, as far as its home.
        environment |= dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), str(folder.base))
        environment |= (self.login or {"ANTHROPIC_API_KEY": "none"}) | {
            "ANTHROPIC_CUSTOM_HEADERS": os.environ.get("ANTHROPIC_CUSTOM_HEADERS", ""),
            "ANTHROPIC_BASE_URL": url,
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            "API_TIMEOUT_MS": A_DAY,  # the proxy keeps time, and may hold a request back for a cap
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


def _require_client() -> None:
    require_extra("claude-code", "claude_agent_sdk", needed_by="The claude-code backend")


def _keep_to_one_model(file: Path) -> None:
    head, body = head_and_body(file.read_bytes())
    file.write_bytes(OWN_MODEL.sub(b"", head) + body)


def _as_text(prompt: str) -> str:
    """A leading slash would run one of the client's own commands."""
    return f"The user writes: {prompt}" if prompt.lstrip().startswith("/") else prompt
