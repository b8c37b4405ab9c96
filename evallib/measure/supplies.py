"""--install, --env and --mount: what every trial is given, and what it will still lack.

An iteration remembers what its trials had, but only a command's own flags can hand it over.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from evallib.errors import InputError
from evallib.sandbox import packages
from evallib.sandbox.stage import stage
from evallib.settings import Settings
from evallib.store.calls import is_skill_text
from evallib.store.iteration import Iteration
from evallib.store.records import UNSAFE, Supplies, Trace, TrialSpec
from evallib.store.secrets import mask_of
from evallib.suite.conditions import SECRET_NAME, Conditions
from evallib.suite.contents import named_files
from evallib.suite.needs import Need, declared, needs

NEVER_MOUNTED = ("/proc", "/dev", "/run", "/sys", "/var/run")
LOOKUPS = {  # each succeeds if the thing is there
    "command": "command -v {}",
    "npm package": 'test -e ../node_modules/{0} || node -e "require.resolve(process.argv[1])" {0}',
    "package": "python3 -c 'import importlib.util as u, sys; u.find_spec(sys.argv[1]).name' {}",
}
NOT_THERE = re.compile(r"(?im)^.*(?:no such file|not exist|not found|ENOENT).*$")
WORD = re.compile(r"[\w@][\w@/-]*")


def chosen(settings: Settings, iteration: Iteration) -> Supplies:
    """What the flags give, on top of what the iteration has. While exploring, the flags alone."""
    had = Supplies() if iteration.manifest.chosen else iteration.manifest.supplies
    key = had.packages
    if settings.install and not (key and packages.is_built(key)):
        key = packages.key_of(iteration.versions, allow_builds=settings.allow_builds)
    variables = sorted({*had.variables, *settings.env})
    return Supplies(
        packages=key,
        variables=variables,
        mounts=sorted({*had.mounts, *mounts(settings, iteration)}),
    )


def mounts(settings: Settings, iteration: Iteration) -> list[Path]:
    for folder in settings.mount:
        real = folder.resolve()
        if not real.exists():
            raise InputError(f"--mount {folder}: there is no such folder. Check the path.")
        if real in (Path("/"), Path("/tmp")) or any(map(real.is_relative_to, NEVER_MOUNTED)):
            raise InputError(f"--mount {folder} would open the sandbox. Name the folder needed.")
        _workspace, *private = iteration.private
        if any(real.is_relative_to(one.resolve()) for one in private):
            cure = "Name its files in a case's `files`, or move it."
            raise InputError(
                f"--mount {folder} would show both arms the skill or its suite. {cure}"
            )
    return [Path(os.path.normpath(folder)) for folder in settings.mount]


def require(supplies: Supplies, settings: Settings, shell: str | None) -> None:
    """Refuse to go on without what the earlier trials had, or without what was asked for."""
    flags = [f"--env {name}" for name in supplies.variables if name not in settings.env]
    given = {os.path.normpath(folder) for folder in settings.mount}
    flags += [f"--mount {folder}" for folder in supplies.mounts if str(folder) not in given]
    if supplies.packages and not packages.is_built(supplies.packages) and not settings.install:
        flags.append("--install")
    if flags:
        raise InputError(f"This iteration was run with {' '.join(flags)}. Add that again.")
    for name in settings.env:
        if name not in os.environ:
            raise InputError(f"--env {name}: that variable is not set. Export it first.")
    if settings.install and shell in (None, UNSAFE):
        cure = "Install bubblewrap, and leave out --unsafe-shell."
        raise InputError(f"--install runs only within the sandbox. {cure}")


def require_network(settings: Settings, conditions: Iterable[Conditions]) -> bool:
    """Whether trials under these conditions reach the network. Only the flag can let them."""
    is_wanted = any(one.network for one in conditions)
    if is_wanted and not settings.allow_network:
        raise InputError(
            'The suite says "network": true, which lets its commands and the agent\'s reach the '
            "internet and this machine's own services. Add --allow-network if you trust the suite "
            "and the skill (in a notebook, allow_network = True), or take that line out."
        )
    return is_wanted


def install(
    supplies: Supplies, settings: Settings, iteration: Iteration, shell: str | None
) -> None:
    require(supplies, settings, shell)
    if shell and (key := supplies.packages) and not packages.is_built(key):
        print("Installing the skill's packages…", file=sys.stderr, flush=True)
        packages.build(key, iteration.versions, shell, allow_builds=settings.allow_builds)


def cure(need: Need, iteration: Iteration) -> str:
    is_installed = bool(iteration.manifest.supplies.packages)
    if "package" in need.kind and not is_installed and iteration.versions:
        try:
            wanted = declared(named_files(iteration.versions[-1]))
        except InputError as fault:
            return str(fault)
        if wanted.python if need.kind == "package" else any(wanted.npm.values()):
            return "Add --install, which builds the packages that the skill declares."
    return need.cure


def lacking(supplies: Supplies, iteration: Iteration, shell: str | None) -> list[Need]:
    """Of what the skill's files show that it needs. Some case may supply it, and that will do."""
    found = dict.fromkeys(need for home in iteration.versions for need in needs(named_files(home)))
    conditions = [case.conditions for case in iteration.suite.cases]
    given = {*supplies.variables}
    for one in conditions:
        given |= {*one.env, *one.stand_ins, *(tool.name for tool in one.tools)}
    if any(one.network for one in conditions):
        given.add("")  # the network has no name
    left = [need for need in found if need.name not in given] + _ignored_files_named(iteration)
    key = supplies.packages
    if key and not packages.is_built(key):  # they are looked for once they are built
        left = [need for need in left if need.kind not in LOOKUPS]
    if not shell:
        others = [need for need in left if need.kind not in LOOKUPS]
        return [Need(kind="shell"), *others] if len(others) < len(left) else others
    present = _present([need for need in left if need.kind in LOOKUPS], supplies, iteration, shell)
    return [need for need in left if need not in present]


def _ignored_files_named(iteration: Iteration) -> list[Need]:
    """Those that were left out, and that the skill's instructions name."""
    body = skill.body if (skill := iteration.skill()) else ""
    return [Need(kind="file", name=name) for name in iteration.suite.ignored if name in body]


def ignored_files_sought(iteration: Iteration, spec: TrialSpec, trace: Trace) -> list[Need]:
    """Those that were left out, and that a call then failed for or said were not there."""
    failures = "\n".join(
        f"{event.input}\n{event.text}" if event.failed else "\n".join(NOT_THERE.findall(event.text))
        for event in trace.events
        if event.tool and (event.failed or event.tool == "Bash")
    )
    input_folders = {Path(name).parts[0] for name in spec.inputs}
    found = []
    for name in iteration.suite.ignored:
        last = re.escape(Path(name).name)
        ending = r"[/'\"]" if name.endswith("/") else r"(?![\w-]|\.\w)"
        is_for_this_arm = spec.skill or not input_folders.isdisjoint(Path(name).parts)
        if is_for_this_arm and re.search(rf"(?<![\w.-]){last}{ending}", failures):
            found.append(Need(kind="file", name=name))
    return found


def looked_for(lacking: Iterable[Need], trace: Trace) -> list[Need]:
    """Those that its commands or their output name, and the files that we left out ourselves."""
    calls = (one for one in trace.events if one.tool == "Bash" and not is_skill_text(one))
    words = {word for one in calls for word in WORD.findall(f"{one.input} {one.text}")}
    return [need for need in lacking if need.kind == "file" or need.name in words]


def masked_values(spec: TrialSpec, trace: Trace) -> list[Need]:
    """Those of --env that checks cannot read in its output. To give a key away excuses nothing."""
    names = [name for name in spec.supplies.variables if not SECRET_NAME.search(name)]
    if not (names and spec.keep_in):
        return []
    files = named_files(spec.keep_in / "outputs", limited=False).values()
    contents = [trace.reply.encode(errors="replace"), *(file.read_bytes() for file in files)]
    masked = (name for name in names if any(mask_of(name) in one for one in contents))
    return [Need(kind="value", name=name) for name in masked]


def _present(
    wanted: Sequence[Need], supplies: Supplies, iteration: Iteration, shell: str
) -> set[Need]:
    if not wanted:
        return set()
    lookups = (LOOKUPS[need.kind].format(shlex.quote(need.name)) for need in wanted)
    script = "\n".join(f"({one}) >/dev/null 2>&1 && echo {at}" for at, one in enumerate(lookups))
    home = packages.home_of(supplies.packages) if supplies.packages else None
    with stage(shell, hidden=iteration.private, mounts=supplies.mounts, packages=home) as folder:
        assert folder.shell
        return {wanted[int(at)] for at in re.findall(r"(?m)^\d+$", folder.shell.run(script).output)}
