"""The plan's lines on what every arm has around the skill, and on what there refers to it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evallib.measure.terminal import say
from evallib.store.records import PLUGINS_HOME, World
from evallib.suite.mentions import Mentions, text_of
from evallib.suite.plugin import Installed, Plugin, installed
from evallib.suite.text import first_few, plural
from evallib.suite.trial_files import named_files
from evallib.suite.world.gather import ABOVE


def say_world(world: World) -> dict[str, Any]:
    """Say what comes with the skill and what refers to it, and give that for the plan's JSON."""
    around = installed(world.folder)
    loose = [name for name in around.skills if ":" not in name]
    files = _other_files(world, around)
    parts = [_about(plugin, world) for plugin in around.plugins]
    if loose:
        parts.append(f"the skill{'s' if loose[1:] else ''} {first_few(loose)}")
    if files:
        parts.append(f"the file{'s' if files[1:] else ''} {first_few(files)}")
    if parts:
        say("With it", f"Every arm gets {'; and '.join(parts)}.")
    if referring := list(_referring_to(world.home.rpartition("/")[2], around)):
        effect = "An arm without the skill may call for it in vain, which counts as a result."
        say("Named by", f"{first_few(referring)}. {effect}")
    plugins = [plugin.name for plugin in around.plugins]
    return {"plugins": plugins, "skills": [*around.skills], "files": files, "named_by": referring}


def _about(plugin: Plugin, world: World) -> str:
    skills = [folder.name for folder in plugin.skill_folders]
    parts = [f"{plural(len(skills), 'skill')} ({first_few(skills)})"] if skills else []
    parts += [plural(count, what) for what, count in plugin.counts.items() if count]
    parts.append(f"{plural(len(named_files(plugin.root, limited=False)), 'file')} in all")
    is_ours = world.home.startswith(f"{PLUGINS_HOME}/{plugin.name}/")
    return f"{'the rest of' if is_ours else 'from'} the plugin {plugin.name}: {', '.join(parts)}"


def _other_files(world: World, around: Installed) -> list[str]:
    """List the world's files that are in no skill and no plugin."""
    homes = {one.folder for one in around.skills.values()} | {one.root for one in around.plugins}
    files = named_files(world.folder.absolute(), limited=False).items()
    others = (name for name, one in files if homes.isdisjoint([one, *one.parents]))
    return [name.removeprefix(f"{ABOVE}/") for name in others]


def _referring_to(skill: str, around: Installed) -> Iterator[str]:
    """Yield the skills, commands, agents and hooks whose text names this skill."""
    agents = {name: one for plugin in around.plugins for name, one in plugin.agents.items()}
    for name, other in (around.skills | agents).items():
        if Mentions(f"{other.description}\n{other.instructions}").names(skill):
            yield name
    for plugin in around.plugins:
        for event, groups in plugin.hooks.items():
            settings = json.dumps(groups, ensure_ascii=False).replace('\\"', "")
            texts = [settings, *map(text_of, _files_run_by(Mentions(settings), plugin))]
            if Mentions("\n".join(texts)).has_word(skill):
                yield f"the {event} hook of {plugin.name}"


def _files_run_by(hook: Mentions, plugin: Plugin) -> Iterator[Path]:
    """Yield the plugin's files that a hook names by path, or by name beside one of those."""
    for path in hook.paths_in_plugin:
        if (folder := (plugin.root / path).parent.resolve()).is_relative_to(plugin.root.resolve()):
            files = filter(Path.is_file, folder.glob("*"))
            yield from (file for file in files if hook.has_word(file.name))
