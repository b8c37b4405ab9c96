"""Scans a skill's files for the packages, commands and keys that it uses, and looks for them."""

import ast
import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evallib.lacks.shell import is_needed_by_skill
from evallib.sandbox import packages
from evallib.sandbox.folder import TrialFolder, trial_folder
from evallib.store.iteration import Iteration
from evallib.store.records import TrialEnvironment
from evallib.suite.dependencies import Need, scanned_text
from evallib.suite.plugin import PLUGIN_MANIFEST
from evallib.suite.trial_files import named_files
from evallib.suite.trial_setup import SECRET_NAME

PLUGIN_PART = re.compile(r".*/SKILL\.md|(commands|agents)/.*\.md")
SHELL_BLOCK = re.compile(r"(?ms)^[ \t]*```(?:bash|sh|shell|zsh|console)[ \t]*\n(.*?)^[ \t]*```")
COMMAND_LINE = re.compile(r"(?m)(?:^[ \t]*(?:\$ )?|&& |\| )([a-z][a-z0-9_+-]+)(?= +[^=\s(]|$)")
NOT_COMMANDS = re.compile(r"""(?ms)<<-? ?['"]?(\w+).*?^\s*\1$|"[^"]*"|'[^']*'|\\\n|#[^\n]*""")
BUILT_IN = """alias break case cd continue declare do done elif else esac eval exec exit export fi
for function if local popd pushd read return set shift source then trap type unset until wait while
command sudo apt apt-get brew winget choco dnf yum pacman conda open xdg-open time"""
CALLED = re.compile(
    r"""(?:subprocess\.\w+\(\s*\[\s*|\b(?:spawn|execFile)(?:Sync)?\()["']([\w.+-]+)["']"""
)
ALLOWED_COMMAND = re.compile(r"Bash\(([a-z][\w+-]*)[ :)]")
JS_IMPORT = re.compile(
    r"""(?:\brequire\(|\bfrom\s+|\bimport\s+)["']((?:@[\w.-]+/)?\w[\w.-]*)["'/]"""
)
NODE_MODULES = """assert buffer child_process crypto dns events fs http http2 https module net os
path perf_hooks process querystring readline stream string_decoder timers tls tty url util vm
worker_threads zlib"""
READ_VARIABLE = re.compile(
    r"""(?:environ(?:\.get\(|\[)|getenv\()["']([A-Z]\w+)|process\.env\.([A-Z]\w+)|\$\{?([A-Z]\w+)"""
)
HOST_TOOL = re.compile(r"\b(?:mcp__[\w-]+__[\w-]+|WebFetch|WebSearch)\b")
FETCHES = re.compile(
    r"\b(?:requests|httpx)\.(?:get|post|put|Session|Client|AsyncClient)\b|\burlopen\(|\bfetch\("
    r"|\b(?:curl|wget) "
)
REMOTE = re.compile(r"https?://(?!localhost|127\.|0\.0\.0\.0|(?:www\.)?(?:example\.|w3\.)|schemas)")
# A missing module of a package that is there is the agent's slip, unless that is a bare namespace.
FIND_PACKAGE = """from importlib.util import find_spec; from sys import argv
find_spec(argv[1].split(".")[0]).origin or find_spec(argv[1]).name"""
LOOKUPS = {  # for each kind of dependency, a command that succeeds if it is there
    "command": "command -v {}",
    "npm package": 'test -e ../node_modules/{0} || node -e "require.resolve(process.argv[1])" {0}',
    "package": f"PATH=${{{{PATH#*:}}}} python3 -c '{FIND_PACKAGE}' {{}}",  # stand-ins aside
}


def not_supplied(iteration: Iteration, supplies: TrialEnvironment, shell: str | None) -> list[Need]:
    """List what the skill's files show that it needs, and that no flag or case supplies."""
    found = dict.fromkeys(need for home in iteration.versions for need in needs(named_files(home)))
    conditions = [case.conditions for case in iteration.suite.cases]
    given = {*supplies.variables}
    for one in conditions:
        given |= {*one.env, *one.stand_ins, *(tool.name for tool in one.tools)}
    if any(one.network for one in conditions):
        given.add("")  # the network has no name
    left = [need for need in found if need.name not in given]
    key = supplies.packages
    if key and not packages.is_built(key):  # they are looked for once they are built
        left = [need for need in left if need.kind not in LOOKUPS]
    if not shell:
        others = [need for need in left if need.kind not in LOOKUPS]
        is_needed = len(others) < len(left) or is_needed_by_skill(iteration)
        return [Need(kind="shell"), *others] if is_needed else others
    with trial_folder(shell, None, supplies, iteration.private) as folder:
        return still_missing(left, folder)


def still_missing(needs: Sequence[Need], folder: TrialFolder) -> list[Need]:
    """Look in a sandbox for the commands and packages among these needs, and drop those found."""
    lookups = [
        f"({LOOKUPS[need.kind].format(shlex.quote(need.name))}) >/dev/null 2>&1 && echo {at}"
        for at, need in enumerate(needs)
        if need.kind in LOOKUPS
    ]
    if not (lookups and folder.shell):
        return list(needs)
    script = "\n".join([f"cd {shlex.quote(str(folder.root))}", *lookups])
    found = folder.shell.run(script).output.splitlines()
    return [need for at, need in enumerate(needs) if str(at) not in found]


def needs(files: Mapping[str, Path]) -> list[Need]:
    """What a skill's instructions and scripts use. A Python package is named as it is imported."""
    own = {part for name in files for part in PurePosixPath(name).with_suffix("").parts}
    texts = texts_that_run(files).items()
    found = (need for name, text in texts for need in _in_file(PurePosixPath(name).suffix, text))
    return [need for need in dict.fromkeys(found) if need.name not in own]


def texts_that_run(files: Mapping[str, Path]) -> dict[str, str]:
    """Read SKILL.md and the scripts among these files, but not templates, examples or tests."""
    found = {}
    for name, file in files.items():
        is_script = PurePosixPath(name).suffix in (".py", ".js", ".mjs", ".cjs", ".sh")
        is_aside = re.search(r"(^|/)(assets|templates|examples|references|tests?)[/_]", name)
        is_part = PLUGIN_MANIFEST in files and PLUGIN_PART.fullmatch(name)
        if name == "SKILL.md" or is_part or (is_script and not is_aside):
            found[name] = scanned_text(file)
    return found


def _in_file(suffix: str, text: str) -> Iterator[Need]:
    commands = CALLED.findall(text)
    if suffix == ".md":
        yield from filter(None, map(Need.of_tool, HOST_TOOL.findall(text)))
        commands = ALLOWED_COMMAND.findall(text)
        text = "\n".join(SHELL_BLOCK.findall(text))
        commands += COMMAND_LINE.findall(NOT_COMMANDS.sub(" ", text))
    elif suffix == ".py":
        yield from (Need(kind="package", name=name) for name in _imports(text))
    elif suffix != ".sh":
        names = (name for name in JS_IMPORT.findall(text) if name not in NODE_MODULES.split())
        yield from (Need(kind="npm package", name=name) for name in names)
        commands.append("node")
    yield from (Need(kind="command", name=one) for one in commands if one not in BUILT_IN.split())
    for name in map("".join, READ_VARIABLE.findall(text)):
        if SECRET_NAME.search(name) and not re.search(rf"(?m)^\s*(?:\w+ )?{name}=", text):
            yield Need(kind="variable", name=name)
    if FETCHES.search(text) and REMOTE.search(text):
        yield Need(kind="network")


def _imports(code: str) -> list[str]:
    names = []
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    tops = (name.partition(".")[0] for name in names)
    return [name for name in tops if name not in sys.stdlib_module_names]
