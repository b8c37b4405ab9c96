"""Reads a plugin by Claude Code's rules, and lists what is installed in a `.claude` folder."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite.parsing import read_text
from evallib.suite.skill import Skill, parse_skill, read_skill, skill_file

PLUGIN_MANIFEST = ".claude-plugin/plugin.json"
MARKETPLACE = ".claude-plugin/marketplace.json"
PLUGIN_NAME = re.compile(r"\w[\w.@+-]{0,99}")  # it names a folder in each trial
ABOUT_THE_ENTRY = ("source", "strict", "category", "tags")  # a marketplace's keys, not a plugin's
USUAL_PARTS = ("commands", "agents", "hooks", "output-styles", "bin", ".mcp.json", ".lsp.json")
DECLARED_PARTS = ("commands", "agents", "hooks", "outputStyles", "mcpServers", "lspServers")


@dataclass
class Plugin:
    """A plugin's folder, with its manifest and what a marketplace's entry adds to that."""

    root: Path
    manifest: dict[str, Any]
    shares_root: bool = False  # it is a marketplace's root, and has only the skills that it lists

    @property
    def name(self) -> str:
        return str(self.manifest["name"])

    @property
    def suite_folder(self) -> Path:
        """The folder of its own suite: `experimental.evals` of the manifest, or else evals/."""
        experimental = self.manifest.get("experimental")
        named = experimental.get("evals") if isinstance(experimental, dict) else None
        path = Path(named if isinstance(named, str) else "")
        is_usable = path.parts and not path.anchor and ".." not in path.parts
        return self.root / (path if is_usable else "evals")

    @property
    def skill_folders(self) -> list[Path]:
        """The folders of its skills. Paths in the manifest add to `skills/`."""
        places = self._declared_paths("skills")
        if not self.shares_root:
            places.insert(0, self.root / "skills")
        found = []
        for place in filter(Path.is_dir, places):
            found += [place] if skill_file(place) else sorted(place.glob("*/"))
        if not found and "skills" not in self.manifest:
            found = [self.root]
        return [folder for folder in dict.fromkeys(found) if skill_file(folder)]

    @property
    def skills(self) -> dict[str, Skill]:
        """Its skills, by the host's name for each: `PLUGIN:NAME`."""
        return {f"{self.name}:{one.name}": read_skill(one) for one in self.skill_folders}

    @property
    def commands(self) -> dict[str, Skill]:
        """Its commands, by the host's name. Each reads as a skill whose folder is its file."""
        declared = self.manifest.get("commands")
        found: dict[str, Skill | None]
        if isinstance(declared, dict):
            found = {name: self._declared_command(one) for name, one in declared.items()}
        else:
            files = self._markdown("commands")
            found = {name: parse_skill(file, read_text(file)) for name, file in files.items()}
        return {f"{self.name}:{name}": command for name, command in found.items() if command}

    @property
    def agents(self) -> dict[str, Skill]:
        """Its agents, by the host's name. Each reads as a skill whose folder is its file."""
        found = {}
        for name, file in self._markdown("agents").items():
            agent = parse_skill(file, read_text(file))
            folders = name.split(":")[:-1]
            found[":".join([self.name, *folders, agent.stated_name or file.stem])] = agent
        return found

    @property
    def hook_files(self) -> list[Path]:
        """The files that declare its hooks. The manifest may hold more hooks itself."""
        return self._settings_files("hooks", "hooks/hooks.json")

    @property
    def hooks(self) -> dict[str, list[Any]]:
        """For each event, its groups of hooks, as `{"matcher": …, "hooks": […]}`."""
        found: dict[str, list[Any]] = {}
        for events in self._settings("hooks", self.hook_files):
            for event, groups in events.items():
                if isinstance(groups, list):
                    found.setdefault(event, []).extend(groups)
        return found

    @property
    def server_files(self) -> list[Path]:
        """The files that declare its MCP servers. The manifest may hold more servers itself."""
        return self._settings_files("mcpServers", ".mcp.json")

    @property
    def servers(self) -> dict[str, dict[str, Any]]:
        """The settings of its MCP servers, by name."""
        parts = self._settings("mcpServers", self.server_files)
        return {name: one for part in parts for name, one in part.items() if isinstance(one, dict)}

    @property
    def counts(self) -> dict[str, int]:
        """How many it has of each kind of part, besides its skills."""
        return {
            "command": len(self.commands),
            "agent": len(self.agents),
            "hook": sum(map(len, self.hooks.values())),
            "MCP server": len(self.servers),
        }

    @property
    def other_parts(self) -> list[Path]:
        """The files and folders that a host loads, besides its skills."""
        usual = [self.root / name for name in USUAL_PARTS]
        declared = [path for key in DECLARED_PARTS for path in self._declared_paths(key)]
        commands = [one.folder for one in self.commands.values()]
        parts = dict.fromkeys([*usual, *declared, *commands])
        whole = (self.root, self.root / PLUGIN_MANIFEST)
        return [one for one in parts if one.exists() and one not in whole]

    def _declared(self, key: str) -> list[Any]:
        value = self.manifest.get(key, [])
        return value if isinstance(value, list) else [value]

    def _declared_paths(self, key: str) -> list[Path]:
        return [self._within(one) for one in self._declared(key) if isinstance(one, str)]

    def _within(self, path: str) -> Path:
        place = Path(os.path.normpath(self.root / path))
        if not place.is_relative_to(self.root):
            cause = f"The plugin {self.name} in {self.root} names {path}, which is outside it"
            raise InputError(f"{cause}. Claude Code refuses that too. Give a path that starts ./")
        return place

    def _markdown(self, kind: str) -> dict[str, Path]:
        """The files of commands or agents, by name. Paths in the manifest replace the folder."""
        found = {}
        for place in self._declared_paths(kind) if kind in self.manifest else [self.root / kind]:
            top = place if place.is_dir() else place.parent
            for file in sorted(place.rglob("*.md")) if place.is_dir() else [place]:
                if file.is_file():
                    found[":".join(file.relative_to(top).with_suffix("").parts)] = file
        return found

    def _declared_command(self, declared: Any) -> Skill | None:
        fields = declared if isinstance(declared, dict) else {}
        file = self._within(str(fields.get("source", PLUGIN_MANIFEST)))
        if "content" in fields:
            command = parse_skill(file, str(fields["content"]))
        elif "source" in fields and file.is_file():
            command = parse_skill(file, read_text(file))
        else:
            return None
        if "description" in fields:
            command.front["description"] = fields["description"]
        return command

    def _settings_files(self, key: str, usual: str) -> list[Path]:
        files = dict.fromkeys([self.root / usual, *self._declared_paths(key)])
        return [file for file in files if file.suffix == ".json" and file.is_file()]

    def _settings(self, key: str, files: list[Path]) -> Iterator[dict[str, Any]]:
        """Yield the mappings under a key, from these files and from the manifest."""
        for part in (*map(_read_object, files), *self._declared(key)):
            if isinstance(part, dict) and isinstance(inner := part.get(key, part), dict):
                yield inner


def _read_object(file: Path) -> dict[str, Any]:
    """Read a plugin's JSON file. One that is not there is empty."""
    if not file.is_file():
        return {}
    try:
        data = json.loads(read_text(file))
    except json.JSONDecodeError as fault:
        cause = f"{file}, line {fault.lineno}: {fault.msg}"
        raise InputError(f"{cause}. Claude Code cannot read it either. Mend the JSON.") from None
    if not isinstance(data, dict):
        raise InputError(f"{file} must hold one JSON object, between {{ and }}.")
    return data


def _up_to_repository(folder: Path) -> Iterator[Path]:
    """Yield a folder and those above it, up to its repository's root and short of the home."""
    for one in (folder, *folder.parents):
        if Path.home().is_relative_to(one):
            return
        yield one
        if (one / ".git").exists():
            return


def _entries_of(market: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Yield the entries of the marketplace in a folder, each with the folder that it names."""
    catalogue = _read_object(market / MARKETPLACE)
    about, entries = catalogue.get("metadata"), catalogue.get("plugins")
    base = str(about.get("pluginRoot", "")) if isinstance(about, dict) else ""
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and isinstance(source := entry.get("source"), str):
            start = base if os.path.isdir(market / base / source) else ""
            yield entry, Path(os.path.normpath(market / start / source))


def plugins_at(root: Path) -> list[Plugin]:
    """The plugins whose root is this folder. A marketplace may declare several there."""
    root = Path(os.path.abspath(root))
    own, found = _read_object(root / PLUGIN_MANIFEST), []
    for market in _up_to_repository(root):
        for entry in (entry for entry, folder in _entries_of(market) if folder == root):
            added = {key: value for key, value in entry.items() if key not in ABOUT_THE_ENTRY}
            shares_root = root == market and "skills" in added.keys() - own.keys()
            found.append(Plugin(root, added | own, shares_root))
    if not found and (root / PLUGIN_MANIFEST).is_file():
        found.append(Plugin(root, own))
    for plugin in found:
        if not PLUGIN_NAME.fullmatch(str(plugin.manifest.setdefault("name", root.name))):
            cure = "Use letters, digits and hyphens."
            raise InputError(f"The plugin in {root} has the name {plugin.name!r}. {cure}")
    return found


def read_plugin(root: Path) -> Plugin:
    """Read the plugin in a folder. It needs no manifest, as with `claude --plugin-dir`."""
    root = Path(os.path.abspath(root))
    return next(iter(plugins_at(root)), None) or Plugin(root, {"name": root.name})


def plugin_of(skill: Path) -> Plugin | None:
    """The nearest plugin that has the skill in this folder among its skills, if any does."""
    for root in _up_to_repository(skill):
        for plugin in plugins_at(root):
            if skill in plugin.skill_folders:
                return plugin
    return None


def plugins_in_repository(top: Path) -> list[Plugin]:
    """The plugins at a repository's root, in its marketplace or in its usual folders."""
    manifests = (file for depth in ("*", "*/*") for file in top.glob(f"{depth}/{PLUGIN_MANIFEST}"))
    roots = [top, *sorted(file.parent.parent for file in manifests)]
    found = []
    with suppress(InputError):  # one that cannot be read is not this skill's problem
        roots += [root for _, root in _entries_of(top) if root.is_relative_to(top)]
    for root in dict.fromkeys(roots):
        with suppress(InputError):
            found += plugins_at(root)
    return found


def name_among(asked: str, names: Collection[str]) -> str | None:
    """The name that a call asks for. It may leave `PLUGIN:` off a name that is unique."""
    asked = asked.strip().removeprefix("/")
    if asked in names:
        return asked
    matches = [one for one in names if one.endswith(f":{asked}")]
    return matches[0] if len(matches) == 1 else None


@dataclass
class Installed:
    """What a host finds in a `.claude` folder."""

    plugins: list[Plugin] = field(default_factory=list)
    skills: dict[str, Skill] = field(default_factory=dict)  # commands too, by the host's names

    def named(self, name: str) -> str | None:
        """The host's name for the skill or command that a call asks for, if there is one."""
        return name_among(name, self.skills)

    def plugin_with(self, skill: Skill) -> Plugin | None:
        return next((one for one in self.plugins if skill.folder.is_relative_to(one.root)), None)


def _is_plugin(plugin: Plugin) -> bool:
    has_manifest = (plugin.root / PLUGIN_MANIFEST).exists()
    return bool(has_manifest or plugin.skill_folders or plugin.other_parts)


def installed(folder: Path) -> Installed:
    """Read a trial's `.claude` folder, or a snapshot's world, which is laid out alike."""
    folder = Path(os.path.abspath(folder))
    plugins = [
        Plugin(root, {"name": root.name} | _read_object(root / PLUGIN_MANIFEST))
        for root in sorted(folder.glob("plugins/*/"))
    ]
    plugins = [one for one in plugins if _is_plugin(one)]
    loose = (one for one in sorted(folder.glob("skills/*/")) if skill_file(one))
    commands = Plugin(folder, {"name": ""}).commands
    skills = {
        name.removeprefix(":"): one
        for name, one in commands.items()
        if one.folder.resolve().is_relative_to(folder.parent.resolve())
    }
    skills |= {one.name: read_skill(one) for one in loose}
    for plugin in plugins:
        skills |= plugin.commands | plugin.skills
    return Installed(plugins, skills)
