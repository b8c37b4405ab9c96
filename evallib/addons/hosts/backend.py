"""A backend from a host's profile. It judges and writes on the same server, with no client."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar

from evallib.addons.hosts.profile import Profile
from evallib.addons.hosts.session import Session
from evallib.addons.openai_chat import OpenAI
from evallib.backends import clients, mock_servers, user
from evallib.backends.base import PROBE_TURNS
from evallib.backends.proxy import Finished
from evallib.errors import InputError, require_extra
from evallib.sandbox.shell import sandbox
from evallib.sandbox.stage import Stage, stage
from evallib.store.records import (
    UNSAFE,
    CallFailed,
    Event,
    OutOfBounds,
    Probe,
    ProbeSpec,
    Trace,
    TrialSpec,
)
from evallib.suite.skill import Skill, parse_skill, read_skill

NO_BUDGET = 10_000_000
READS_SKILL = re.compile(r"([^/\s'\"]+)/SKILL\.md")


class Host(OpenAI):
    profile: ClassVar[Profile]
    overhead = 8_000

    @classmethod
    def is_at_hand(cls) -> bool:
        return cls.has_key_or_server() and bool(shutil.which(cls.profile.program))

    @classmethod
    def listing_budget(cls, model: str) -> int:
        """The client applies its own, if it has one."""
        return NO_BUDGET

    def check(self) -> None:
        self._require_client()
        require_extra("hosts", "mcp", "openai", needed_by="This backend")
        super().check()
        if sandbox() != "bubblewrap":
            cause = (
                f"{self.profile.name} lets an agent read every file, so it runs only in bubblewrap."
            )
            raise InputError(f"{cause} Install that, on Linux: apt install bubblewrap.")

    def _require_client(self) -> None:
        profile = self.profile
        for program, how in {profile.program: profile.installing, **profile.also_needs}.items():
            if not shutil.which(program):
                raise InputError(
                    f"{profile.name} needs `{program}` on the PATH. Install it with: {how}"
                )

    def sight(self, skill: Skill) -> dict[str, Any]:
        """What the client tells its model of a skill. No model answers, so no command is run."""
        self._require_client()
        seen = []

        def record(request: Any) -> None:
            seen.append(request)
            raise Finished

        with stage("bubblewrap" if sandbox() == "bubblewrap" else UNSAFE) as folder:
            clients.install_whole(folder, skill)
            try:
                with (
                    suppress(Finished),
                    Session(self, self.profile, folder, record, self.timeout).open({}) as session,
                ):
                    session.say("Hello.")
            except CallFailed as fault:
                raise InputError(f"{self.profile.name} could not be asked: {fault}") from None
        return clients.sight(seen[0], skill, self.profile.entry)

    def probe(self, spec: ProbeSpec) -> Probe:
        """A load is read off the client's requests, since its own output can leave one out."""
        probe, names = Probe(query=spec.query), {name: name for name in spec.listing}
        if spec.head and spec.target:
            names[
                parse_skill(
                    self.ledger.file, spec.head.lstrip("\ufeff").replace("\r", "")
                ).stated_name
                or spec.target
            ] = spec.target
        calls: list[str] = []

        def watch(request: Any) -> None:
            calls[:] = _calls_in(request)
            found = [name for call in calls for name in _skills_in(call)]
            found += clients.LOADED.findall("\n".join(clients.texts_in(request)))
            probe.loaded = list(dict.fromkeys(names[name] for name in found if name in names))
            if spec.target in probe.loaded or session.proxy.usage.requests >= PROBE_TURNS:
                raise Finished

        with stage(sandbox()) as folder:
            clients.install_for(folder, spec)
            session = Session(self, self.profile, folder, watch, PROBE_TURNS * self.timeout)
            try:
                with self.tool_support.answer() as saw, folder.watched():
                    with suppress(Finished), session.open({}, rules=""):
                        session.say(spec.query)
                    saw(bool(calls))
            except (CallFailed, OutOfBounds) as fault:
                probe.error = str(fault)
        return probe

    def work(self, spec: TrialSpec, folder: Stage, trace: Trace) -> None:
        clients.install(folder, spec.listing | spec.crowded_out)
        mocks = mock_servers.by_server(spec.conditions.tools)
        trace.tools = [*self.profile.tools, *(tool.name for tool in spec.conditions.tools)]
        ours = {  # a client has one or the other form of a mock tool's name
            form: mock.name
            for server, tools in mocks.items()
            for name, mock in tools.items()
            for form in (f"mcp__{server}__{name}", f"{server}_{name}")
        }
        skill = read_skill(spec.skill) if spec.skill else None
        handed = skill and not spec.listing and (skill.stated_name or skill.name)
        if skill:
            ours[skill.stated_name or skill.name] = skill.name
        turns, before_prompt = spec.conditions.max_turns or self.trial_turns, 0

        def watch(request: Any) -> None:
            made = session.proxy.usage.requests
            if handed and spec.skill and not made:
                clients.require_body(request, spec.skill)
            if made - before_prompt >= turns:
                raise OutOfBounds(f"still working after {turns} turns")

        session = Session(self, self.profile, folder, watch, spec.conditions.timeout_seconds)
        if handed and skill:
            trace.events.append(Event.handing(skill.name))
        with self.tool_support.answer() as saw, session.open(mocks):
            for number, said in enumerate(chain([trace.prompt], user.turns(spec, trace))):
                before_prompt = session.proxy.usage.requests
                try:
                    session.say(
                        said, handed if handed and not number else None, is_first=not number
                    )
                finally:
                    trace.events += (
                        one for event in session.events for one in _with_loads(event, ours)
                    )
                    trace.events += folder.commands()
                    trace.usage, trace.seconds = session.proxy.usage, session.worked
                trace.reply = next((e.text for e in reversed(session.events) if not e.tool), "")
                saw(session.proxy.usage.requests - before_prompt > 1)


def _calls_in(request: Any) -> Iterator[str]:
    """Each tool call of the conversation so far, as its name and its arguments."""
    for item in request.get("input") or request.get("messages") or ():
        for call in [one["function"] for one in item.get("tool_calls") or ()] or [item]:
            if "name" in call and (given := call.get("arguments") or call.get("input")):
                yield f"{call['name']} {given}"


def _skills_in(call: str) -> list[str]:
    name, _, given = call.partition(" ")
    with suppress(ValueError, LookupError, TypeError):
        if name == "skill":
            return [json.loads(given)["name"]]
    return READS_SKILL.findall(given)


def _with_loads(event: Event, names: dict[str, str]) -> Iterator[Event]:
    """To read a SKILL.md is to load the skill."""
    if event.tool == "Skill":
        skill = str(event.input.get("skill"))
        event.input["skill"] = names.get(skill, skill)
    elif event.tool in ("Bash", "Read") and not event.failed:
        for skill in re.findall(r"skills/([^/\s]+)/SKILL\.md", json.dumps(event.input)):
            yield Event(tool="Skill", input={"skill": skill})
    elif event.tool:
        event.tool = names.get(event.tool, event.tool)
    yield event
