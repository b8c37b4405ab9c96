"""Says what trials will lack, what one trial did lack, and what probes lack."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from evallib.lacks import errors, host, macos, paths, programs
from evallib.sandbox.folder import trial_folder
from evallib.sandbox.proof import sandbox
from evallib.store.calls import is_skill_text
from evallib.store.iteration import Iteration
from evallib.store.records import CallFailed, Trace, Traits, TrialEnvironment, TrialSpec
from evallib.store.secrets import mask_of
from evallib.suite.dependencies import Need
from evallib.suite.plugin import installed, read_plugin
from evallib.suite.trial_files import named_files
from evallib.suite.trial_setup import SECRET_NAME

WORD = re.compile(r"[\w@][\w@/-]*")


def in_own_files(iteration: Iteration, supplies: TrialEnvironment, shell: str | None) -> list[Need]:
    """List what the skill's own files call for, and no flag, case or sandbox has."""
    return programs.not_supplied(iteration, supplies, shell) + paths.ignored_but_named(iteration)


def before_trials(specs: Sequence[TrialSpec], own: list[Need], traits: Traits) -> list[Need]:
    """List what trials of these cases will lack. `own` is what `in_own_files` gave."""
    if not specs:
        return own
    with trial_folder() as folder:  # what is installed is alike in all cases
        folder.arrange(TrialSpec(prompt="", skill=specs[0].skill, world=specs[0].world))
        staged = host.Staged(specs[0], folder)
        skills = staged.likely_loaded()
        needs = [*own, *staged.needs(skills), *paths.folders_named(specs, skills)]
        needs += macos.named_by(specs, skills)
    by_case = [host.not_offered(needs, spec, traits) for spec in specs]
    found = [need for need in by_case[0] if all(need in lacked for lacked in by_case)]
    for spec in specs:
        found += host.not_offered(host.conditions_of(spec), spec, traits)
    return list(dict.fromkeys(found))


def in_probes(iteration: Iteration) -> list[Need]:
    """List the hooks that speak before the agent chooses a skill, and that probes do not run."""
    manifest, world = iteration.manifest, iteration.world
    plugins = installed(world.folder).plugins if world else []
    if manifest.plugin:
        plugins.append(read_plugin(iteration.staged()))
    hooks = (host.hooks_fired(one.hooks, one.name, (), host.BEFORE_A_CHOICE) for one in plugins)
    needs = dict.fromkeys(need for some in hooks for need in some)
    lacked = [need for need in needs if need.kind not in manifest.traits.offers]
    if len(lacked) < len(needs) and not sandbox():  # the backend would run them in it
        lacked.append(Need(kind="shell"))
    return lacked


def in_trial(staged: host.Staged, trace: Trace, traits: Traits) -> list[Need]:
    """List what a finished trial needed, and did not have."""
    spec, folder = staged.spec, staged.folder
    if trace.error or folder.disk.was_full:  # it was not measured, or the agent filled the disk
        return trace.lacked
    skills, called = staged.loaded(trace), {event.tool for event in trace.events if event.tool}
    wanted = [*host.conditions_of(spec), *_refused(spec, trace), *staged.needs(skills, called)]
    found = [*trace.lacked, *_of_the_case(spec, trace), *host.not_offered(wanted, spec, traits)]
    found += paths.folders_failed_on(spec, skills, trace) + macos.refused_in(spec, trace)
    named = errors.named_in(trace, spec, folder)
    with suppress(CallFailed, OSError):  # where the sandbox cannot be searched, the errors stand
        named = programs.still_missing(named, folder)
    return list(dict.fromkeys(found + named))


def _of_the_case(spec: TrialSpec, trace: Trace) -> Iterator[Need]:
    """Yield the replies, mock tools and shell that a case was to give, and did not."""
    yield from (Need(kind="reply", name=call.name) for call in trace.unmatched)
    mocks = (tool.name for tool in spec.conditions.tools)
    yield from (Need(kind="tool", name=name) for name in mocks if name not in trace.tools)
    if spec.scripted and not spec.shell:
        yield Need(kind="shell")


def _refused(spec: TrialSpec, trace: Trace) -> Iterator[Need]:
    """Yield what the agent wanted in calling tools that it was not offered."""
    for tool in (one.tool for one in trace.events if one.failed and one.tool not in trace.tools):
        if tool == "Bash" and not spec.shell:
            yield Need(kind="shell")
        elif tool == "AskUserQuestion" and not spec.conditions.user:
            yield Need(kind="answer")
        elif need := Need.of_tool(tool or ""):
            yield need


def looked_for(lacking: Sequence[Need], trace: Trace) -> list[Need]:
    """Keep missing files, a shell, what a trial's commands name, and tools that its reply names."""
    calls = (one for one in trace.events if one.tool == "Bash" and not is_skill_text(one))
    words = {word for one in calls for word in WORD.findall(f"{one.input} {one.text}")}
    tools = [need for need in lacking if need.kind == "tool" and need.name in trace.reply]
    unasked = ("file", "shell")  # the agent cannot know of these, so it does not ask
    return [need for need in lacking if need.kind in unasked or need.name in words or need in tools]


def with_no_error(spec: TrialSpec, trace: Trace, own: list[Need], traits: Traits) -> list[Need]:
    """List what a trial lacked though no call failed. `own` is what `in_own_files` gave."""
    sought = looked_for(own, trace) if trace.skill_used else []
    return _masked_values(spec, trace) + host.not_offered(sought, spec, traits)


def _masked_values(spec: TrialSpec, trace: Trace) -> list[Need]:
    """List the --env values that were masked in a trial's output, where checks miss them.

    A secret's name is left out, since giving a key away excuses no failed check.
    """
    names = [name for name in spec.supplies.variables if not SECRET_NAME.search(name)]
    if not (names and spec.keep_in):
        return []
    files = named_files(spec.keep_in / "outputs", limited=False).values()
    contents = [trace.reply.encode(errors="replace"), *(file.read_bytes() for file in files)]
    masked = (name for name in names if any(mask_of(name) in one for one in contents))
    return [Need(kind="value", name=name) for name in masked]
