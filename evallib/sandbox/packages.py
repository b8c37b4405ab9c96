"""--install: builds the pip and npm packages of a skill and a repo, once, inside the sandbox."""

import configparser
import json
import os
import posixpath
import re
import shlex
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evallib.errors import InputError
from evallib.sandbox.folder import TrialFolder, trial_folder
from evallib.sandbox.local_index import folders_named
from evallib.sandbox.policy import packages_home
from evallib.store.files import copy, locked, write
from evallib.store.iteration import Iteration
from evallib.store.records import CallFailed, TrialEnvironment
from evallib.suite.dependencies import declared
from evallib.suite.plugin import PLUGIN_MANIFEST
from evallib.suite.text import digest
from evallib.suite.trial_files import file_digest, named_files

BUILD_SECONDS = 1_800
LONGEST_LAUNCHER = 2_000  # bytes in the script that pip writes for a package's command
BUILT = "built"  # the file that is written last, to mark a build as complete
INSTALLER_VARIABLE = re.compile(
    r"(pip|npm_config)_|(https?|all|no)_proxy$|.*(cert|ca_bundle)", re.I
)
ELSEWHERE = re.compile(r"(pip_|npm_config_)?(target|prefix|root|user|global|cache.*|config_file)")
# A wheel is only unpacked. Anything else runs its author's code in order to be built.
RUNS_CODE = re.compile(r"--no-binary|-e\b|--editable|(?!-)(?!.*\.whl\b)(\.|[^;]*(/|\.zip|\.tar))")
INCLUDE = re.compile(r"(?m)^\s*(?:-r|-c|--requirement|--constraint)[ =]*(\S+)")
FROM_GIT = re.compile(r"git[+:@]|git(hub|lab):|bitbucket:|[\w.-]+/[\w.-]+(#|$)|.*\.git(#|$)")
ALLOW = "If you trust it, add --allow-builds."


def is_built(key: str) -> bool:
    return (packages_home(key) / BUILT).exists()


def sources_of(iteration: Iteration) -> list[Path]:
    """List the folders whose packages every arm gets. The skill comes last, so that it wins."""
    return [*([iteration.world.folder] if iteration.world else []), *iteration.versions]


def projects_in(folders: Sequence[Path]) -> Iterator[dict[str, Path]]:
    """Yield the files of each skill and plugin in these folders. Each declares its own packages."""
    for folder in folders:
        files = named_files(folder, limited=False)
        if "SKILL.md" in files and PLUGIN_MANIFEST not in files:
            yield files
            continue
        marks = ("/SKILL.md", f"/{PLUGIN_MANIFEST}")
        roots = {name.removesuffix(mark) for name in files for mark in marks if name.endswith(mark)}
        for root in sorted(roots, reverse=True):  # so a plugin follows the skills within it
            within = [name for name in files if name.startswith(f"{root}/")]
            yield {name.removeprefix(f"{root}/"): files.pop(name) for name in within}
        yield files


def key_of(versions: Sequence[Path], *, allow_builds: bool) -> str:
    """Digest all that a build depends on. Gives a blank if these skills declare no packages."""
    parts = []
    for files in projects_in(versions):
        if wanted := declared(files):
            npm_versions = [one for some in wanted.npm.values() for one in some.values()]
            lines = [*_python_lines(files), *npm_versions]
            is_local = any(re.search(r"(^|[\s=])\.|file:|\.whl|^-f|--find", one) for one in lines)
            own = [n for n in files if n != "SKILL.md" and (is_local or "package" in n)]
            parts.append([lines, wanted.npm, {name: file_digest(files[name]) for name in own}])
    return digest(parts, sys.executable, sys.version, allow_builds) if parts else ""


def _python_lines(files: Mapping[str, Path]) -> list[str]:
    """List a skill's Python requirements, with those of the files that they include."""
    wanted, waiting = declared(files), list(declared(files).requirements)
    for name in waiting:
        for included in INCLUDE.findall(wanted.requirements[name]):
            other = posixpath.normpath(PurePosixPath(name).parent / included)
            if other not in files:
                raise InputError(f"{name} includes {included}, which is not in the skill. Add it.")
            if other not in wanted.requirements:
                wanted.requirements[other] = files[other].read_text("utf-8-sig", "replace")
                waiting.append(other)
    return wanted.python


def build(key: str, versions: Sequence[Path], shell: str, *, allow_builds: bool) -> None:
    """Install the packages of these versions of a skill. Where they disagree, the last wins."""
    home = packages_home(key)
    home.parent.mkdir(parents=True, exist_ok=True)
    with locked(home.parent, home.name, seconds=BUILD_SECONDS):
        if is_built(key):
            return
        shutil.rmtree(home, ignore_errors=True)
        for name in ("wheels", "node_modules"):
            (home / name).mkdir(parents=True)
        variables, settings = _installers_settings()
        mounts = folders_named(" ".join([*variables.values(), *settings.values()]))
        supplies = TrialEnvironment(packages=key, mounts=mounts)
        try:
            with trial_folder(shell, variables, supplies, network=True, building=True) as folder:
                for name, text in settings.items():
                    write(folder.base / "home" / name, text)
                _Build(folder, home, allow_builds).of(versions)
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise
        write(home / BUILT, "")


def _installers_settings() -> tuple[dict[str, str], dict[str, str]]:
    """Gather pip's and npm's variables and files, less those that choose where things go."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if INSTALLER_VARIABLE.match(name) and not ELSEWHERE.fullmatch(name.lower())
    }
    pip = configparser.RawConfigParser(strict=False)
    try:
        pip.read(_pip_files(), encoding="utf-8")
    except (configparser.Error, UnicodeError) as fault:
        raise InputError(f"pip's settings cannot be read ({type(fault).__name__}).") from None
    lines = []
    for section in pip.sections():
        lines.append(f"[{section}]")
        options = (one for one in pip.items(section) if not ELSEWHERE.fullmatch(one[0]))
        lines += [f"{name} = {' '.join(value.split())}" for name, value in options]
    own_npmrc = os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"
    npmrc = re.sub(r"(?m)^\s*(prefix|global|cache)\b.*", "", _read("/etc/npmrc", own_npmrc))
    variables |= {name: os.environ.get(name, "") for name in re.findall(r"\$\{(\w+)\}", npmrc)}
    variables = {
        name: v for name, v in variables.items() if not name.lower().endswith("userconfig")
    }
    netrc = _read(os.environ.get("NETRC") or Path.home() / ".netrc")
    return variables, {".config/pip/pip.conf": "\n".join(lines), ".npmrc": npmrc, ".netrc": netrc}


def _pip_files() -> list[Path]:
    """List pip's files of settings, in the order in which it reads them."""
    if (chosen := os.environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folders = [Path("/etc/xdg/pip"), Path("/etc"), Path.home() / ".pip", own / "pip"]
    if sys.platform == "darwin":
        support = "Library/Application Support/pip"
        folders = [Path("/", support), *folders[2:], Path.home() / support]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files


def _read(*files: Path | str) -> str:
    return "\n".join(Path(f).read_text("utf-8", "replace") for f in files if os.path.isfile(f))


class _Build:
    """Runs pip and npm in a sandbox, to fill the folder `home`."""

    def __init__(self, folder: TrialFolder, home: Path, allow_builds: bool) -> None:
        self.folder = folder
        self.home = home
        self.allow_builds = allow_builds

    def of(self, versions: Sequence[Path]) -> None:
        python, npm = self.home / "python", dict[str, str]()
        for number, files in enumerate(filter(declared, projects_in(versions))):
            place = self.folder.root / str(number)
            for name, file in files.items():
                copy(file, place / name)
            self._install_with_pip(place)
            npm |= dict(self._npm_packages(place))
        if npm:
            write(self.home / "package.json", json.dumps({"private": True, "dependencies": npm}))
            scripts = f"--ignore-scripts={str(not self.allow_builds).lower()}"
            quiet = ("--no-audit", "--no-fund", "--no-update-notifier")
            self._run("npm", "npm", "install", "--install-links", scripts, *quiet, at=self.home)
        for name in ("package.json", "package-lock.json", "node_modules/.package-lock.json"):
            (self.home / name).unlink(missing_ok=True)  # they name the registry, maybe with a login
        # A trial has evallib's own packages without --install, so it does not lose them with it.
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(python)}))
        if packages.is_dir() and packages.resolve().is_relative_to(self.home):
            write(packages / "evallib.pth", "\n".join(site.getsitepackages()))
            self._share_programs(python / "bin")

    def _share_programs(self, programs: Path) -> None:
        """Copy the Python programs beside evallib, such as pytest, so that they see the build."""
        for file in filter(os.path.isfile, Path(sys.executable).parent.iterdir()):
            if file.stat().st_size < LONGEST_LAUNCHER and not os.path.lexists(programs / file.name):
                first, _, rest = file.read_bytes().partition(b"\n")
                if first.startswith(b"#!") and b"python" in first and not os.path.islink(programs):
                    write(programs / file.name, b"#!/usr/bin/env python3\n" + rest).chmod(0o755)

    def _install_with_pip(self, skill: Path) -> None:
        files = named_files(skill)
        for line in () if self.allow_builds else _python_lines(files):
            if RUNS_CODE.match(line):
                raise InputError(f"--install needs {line}, which runs code as it is built. {ALLOW}")
        wanted, wheels = declared(files), self.folder.base / "tmp" / f"wheels-{skill.name}"
        asked = [word for name in wanted.requirements for word in ("-r", name)]
        asked += ["--", *(one for some in wanted.listed.values() for one in some)]
        if not wanted.python:
            return
        self._run("Python", sys.executable, "-m", "venv", self.home / "python")
        pip = (self.home / "python/bin/python", "-m", "pip", "--disable-pip-version-check")
        kinds = "--prefer-binary" if self.allow_builds else "--only-binary=:all:"
        self._run("pip", *pip, "wheel", kinds, "--wheel-dir", wheels, *asked, at=skill)
        found = sorted(wheels.glob("*.whl"))
        if found:
            self._run("pip", *pip, "--isolated", "install", "--no-index", "--no-deps", *found)
            self._run("pip", "cp", *found, self.home / "wheels")

    def _npm_packages(self, skill: Path) -> Iterator[tuple[str, str]]:
        for name, packages in declared(named_files(skill)).npm.items():
            if (lock := (skill / name).with_name("package-lock.json")).exists():
                copy(lock, self.home / lock.name)
            for package, version in packages.items():
                if local := re.match(r"file:(.*)|(\..*)", str(version)):
                    place = (skill / name).parent / local[local.lastindex or 0]
                    yield package, f"file:{self._local(place)}"
                elif FROM_GIT.match(str(version)) and not self.allow_builds:
                    raise InputError(
                        f"{package} comes from git, and runs code as it is built. {ALLOW}"
                    )
                else:
                    yield package, version

    def _local(self, package: Path) -> Path:
        """Strip a local package's scripts, since npm runs `prepare` whatever it is told."""
        package = package.resolve()
        if package.is_relative_to(self.folder.root) and not self.allow_builds:
            with suppress(OSError, ValueError, TypeError):
                about = json.loads((package / "package.json").read_bytes())
                write(package / "package.json", json.dumps(about | {"scripts": {}}))
        return package

    def _run(self, installer: str, *words: object, at: Path | None = None) -> None:
        assert self.folder.shell
        command = f"cd {shlex.quote(str(at or self.folder.root))} && {shlex.join(map(str, words))}"
        try:
            output, status = self.folder.shell.run(command, BUILD_SECONDS)
        except CallFailed as fault:
            output, status = str(fault), 1
        if status == 0:
            return
        lines = re.sub(r"//[^/\s]+@", "//", self.folder.relative(output)).strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines[-3:]
        cure = "Check the packages that are declared, and the network."
        if "No matching distribution" in output and not self.allow_builds:
            cure += f" A package with no wheel must be built, which runs its code. {ALLOW}"
        said = " ".join(errors)[:500] or "it took too long"
        raise InputError(f"--install failed in {installer}: {said}. {cure}")
