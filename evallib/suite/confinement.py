"""Cuts plugins, skills and agents down to what Claude Code can be made to run in the sandbox.

The client runs outside it, and only its shell commands can be led inside. So this keeps what is
known to be safe, by name, and leaves out and names all else that the client could act on.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallib.suite.plugin import PLUGIN_MANIFEST, Plugin, installed, read_plugin
from evallib.suite.skill import head_and_body, parse_skill

# Not among them: PermissionRequest, whose answer would come before that of our guard, and the
# events of worktrees, whose answer would move the client to another folder.
EVENTS = """SessionStart SessionEnd Setup UserPromptSubmit UserPromptExpansion PreToolUse
PostToolUse PostToolUseFailure PostToolBatch PermissionDenied Stop StopFailure SubagentStart
SubagentStop PreCompact PostCompact Notification TaskCreated TaskCompleted TeammateIdle
InstructionsLoaded ConfigChange CwdChanged FileChanged Elicitation ElicitationResult
MessageDisplay"""
ANY_HOOK = "type if timeout once statusMessage onFailure"
HOOK_FIELDS = {
    "command": f"{ANY_HOOK} command async asyncRewake rewakeMessage rewakeSummary",
    "prompt": f"{ANY_HOOK} prompt model continueOnBlock",
    "mcp_tool": f"{ANY_HOOK} server tool input",
}
REMARKS = ("name", "description", "comment", "$comment", "$schema")  # nothing acts on these
PLACEHOLDER = re.compile(r"(\$\{CLAUDE_(?:PLUGIN_ROOT|PLUGIN_DATA|PROJECT_DIR)\})")
MANIFEST_FIELDS = """name displayName version description author homepage repository license
keywords metadata skills commands agents outputStyles userConfig"""
STARTED_BY_THE_CLIENT = {  # a plugin's files, and the fields of its manifest that stand for them
    "LSP servers": (".lsp.json", "lspServers"),
    "monitors": ("monitors/monitors.json", "monitors"),
    "settings": ("settings.json", "settings"),
    "workflows": ("workflows", "workflows"),
    "channels": ("", "channels"),
    "dependencies on other plugins": ("", "dependencies"),
}
HOOKS_FILE = "hooks/hooks.json"
UNCONFINED_FIELDS = ("mcpServers", "isolation", "memory", "permissionMode", "shell")
# With an escape or a tag, YAML can spell such a field without its letters.
MAY_BE_UNCONFINED = re.compile("|".join(["hooks", *UNCONFINED_FIELDS, r"\\[xuU\r\n]", "!!", "!<"]))
OPENS_FRONT_MATTER = re.compile(r"[\s\ufeff]*---")


@dataclass
class Confinement:
    """The changes that make some files safe to give to the client, and what is lost by them."""

    rewritten: dict[Path, str] = field(default_factory=dict)
    removed: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # each as "the monitors of harbour"
    _seen: set[Path] = field(default_factory=set, repr=False)  # the files that were read

    def add_plugin(self, plugin: Plugin) -> None:
        """Confine a plugin's manifest and hooks, and all its skills, commands and agents."""
        root, declared = plugin.root, plugin.manifest
        manifest = {key: declared[key] for key in MANIFEST_FIELDS.split() if key in declared}
        experimental = _mapping(declared.get("experimental"))
        for what, (file, key) in STARTED_BY_THE_CLIENT.items():
            has_file = bool(file) and (root / file).exists()
            if has_file or declared.get(key) or experimental.get(key):
                self.left_out.append(f"the {what} of {plugin.name}")
            if has_file and (root / file).is_file():
                self.removed.append(root / file)
        if isinstance(commands := manifest.get("commands"), dict):
            manifest["commands"] = {
                name: self._declared_command(one, f"{plugin.name}:{name}")
                for name, one in commands.items()
            }
        self.rewritten[root / PLUGIN_MANIFEST] = json.dumps(manifest, indent=2)

        hooks = self._hooks(plugin.hooks, plugin.name)
        if hooks or (root / HOOKS_FILE).exists():
            self.rewritten[root / HOOKS_FILE] = json.dumps({"hooks": hooks}, indent=2)
        if any(json.loads(file.read_bytes()).get("modules") for file in plugin.hook_files):
            self.left_out.append(f"the hook modules of {plugin.name}")
        for name in plugin.servers.keys() - local_servers(plugin).keys():
            self.left_out.append(f"the remote MCP server {name} of {plugin.name}")
        if re.search(r'\.(mcpb|dxt)"', json.dumps(declared.get("mcpServers"))):
            self.left_out.append(f"the MCP bundles of {plugin.name}")
        self.add_folder(root)
        for one in (*plugin.commands.values(), *plugin.agents.values()):
            if one.folder != root / PLUGIN_MANIFEST:  # a manifest may name a file of any ending
                self._add_file(one.folder, root)

    def add_folder(self, folder: Path) -> None:
        """Confine the front matter of every Markdown file in a folder."""
        for file in sorted(folder.rglob("*.[mM][dD]")):
            if file.is_file():
                self._add_file(file, folder)

    def apply(self) -> None:
        for file in self.removed:
            file.unlink(missing_ok=True)
        for file, text in self.rewritten.items():
            file.parent.mkdir(exist_ok=True)
            file.unlink(missing_ok=True)
            file.write_bytes(text.encode(errors="replace"))

    def _add_file(self, file: Path, top: Path) -> None:
        if file not in self._seen and file not in self.rewritten:
            self._seen.add(file)
            text = file.read_bytes().decode(errors="replace")
            owner = file.relative_to(top.parent).as_posix()
            if (confined := self._front_matter(text, owner)) != text:
                self.rewritten[file] = confined

    def _declared_command(self, declared: Any, owner: str) -> Any:
        if "content" not in _mapping(declared):
            return declared
        return declared | {"content": self._front_matter(str(declared["content"]), owner)}

    def _front_matter(self, text: str, owner: str) -> str:
        """Give a file's text with confined front matter.

        Any in doubt is written anew as we read it, so that the client cannot read it otherwise.
        """
        head, body = (part.decode() for part in head_and_body(text.encode(errors="replace")))
        if not OPENS_FRONT_MATTER.match(text) or not MAY_BE_UNCONFINED.search(head or text):
            return text
        front = parse_skill(Path(), head.lstrip("\ufeff").replace("\r\n", "\n")).front
        if "hooks" in front:
            front["hooks"] = self._hooks(front["hooks"], owner)
        for key in UNCONFINED_FIELDS:
            if front.pop(key, None) not in (None, "bash"):
                self.left_out.append(f"the field {key} of {owner}")
        lines = (
            f"{key}: {json.dumps(value, ensure_ascii=False, default=str)}\n"
            for key, value in front.items()
            if re.fullmatch(r"[\w-]+", str(key))
        )
        written = "".join(lines).replace("---", r"-\u002d-") or "{}\n"  # the client stops at ---
        return f"---\n{written}---\n{body}"

    def _hooks(self, events: Any, owner: str) -> dict[str, list[Any]]:
        if events and not isinstance(events, dict):
            self.left_out.append(f"the hooks of {owner}, which cannot be read")
        kept = {}
        for event, groups in _mapping(events).items():
            if event not in EVENTS.split():
                self.left_out.append(f"the {event} hooks of {owner}")
            elif confined := list(self._groups(groups, event, owner)):
                kept[event] = confined
        return kept

    def _groups(self, groups: Any, event: str, owner: str) -> Iterator[dict[str, Any]]:
        for group in map(_mapping, _list(groups)):
            hooks = (self._hook(_mapping(one), event, owner) for one in _list(group.get("hooks")))
            if kept := list(filter(None, hooks)):
                yield {"matcher": str(group.get("matcher") or ""), "hooks": kept}

    def _hook(self, hook: Mapping[str, Any], event: str, owner: str) -> dict[str, Any] | None:
        kind = str(hook.get("type", "unreadable"))
        if not can_be_confined(hook):
            kind = str(hook.get("shell", kind))
            self.left_out.append(f"the {kind} hook on {event} of {owner}")
            return None
        fields = HOOK_FIELDS[kind].split()
        for key in sorted(hook.keys() - {*fields, *REMARKS, "args", "shell"}, key=str):
            self.left_out.append(f"the field {key} of a hook on {event} of {owner}")
        kept = {key: hook[key] for key in fields if key in hook}
        if kind == "command" and "args" in hook:  # the client would start this with no shell
            kept["command"] = " ".join(map(_word, [hook.get("command"), *_list(hook["args"])]))
        return kept


def can_be_confined(hook: Mapping[str, Any]) -> bool:
    """Say whether a hook is of a kind that runs in the sandbox, or that runs no program."""
    return str(hook.get("type")) in HOOK_FIELDS and hook.get("shell", "bash") == "bash"


def _word(argument: Any) -> str:
    """Quote an argument for a shell, which is still to fill in the client's variables."""
    parts = filter(None, PLACEHOLDER.split(str(argument)))
    quoted = (f'"{one}"' if PLACEHOLDER.fullmatch(one) else shlex.quote(one) for one in parts)
    return "".join(quoted) or "''"


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def local_servers(plugin: Plugin) -> dict[str, dict[str, Any]]:
    """Those of a plugin's MCP servers that are programs, and so can run in the sandbox."""
    return {
        name: server
        for name, server in plugin.servers.items()
        if server.get("type", "stdio") == "stdio" and isinstance(server.get("command"), str)
    }


def confinement_of(home: Path) -> Confinement:
    """Confine all in a trial's `.claude` folder, or in a snapshot's world."""
    found = Confinement(removed=sorted(home.glob("settings*.json")))
    among_skills = (file.parent.parent for file in home.glob(f"skills/*/{PLUGIN_MANIFEST}"))
    for plugin in (*installed(home).plugins, *map(read_plugin, among_skills)):
        found.add_plugin(plugin)
    for folder in sorted(home.glob("skills/*/")):
        found.add_folder(folder)
    for folder in sorted(home.glob("*/")):
        found.add_folder(folder)
    return found
