"""What the real clients have in common: the skills that they find, and what they say of them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evallib.sandbox.stage import Stage
from evallib.store.records import SKILLS_HOME, CallFailed, ProbeSpec
from evallib.suite.contents import contents
from evallib.suite.skill import Skill, read_skill, skill_file

STAND_IN = "Do what the user asked. (This is the skill {}, now loaded.)"
LOADED = re.compile(r"\(This is the skill (\S+), now loaded\.\)")


def install(
    folder: Stage, descriptions: Mapping[str, str], heads: Mapping[str, str] | None = None
) -> None:
    """Real skills with only their metadata, which is all that decides loading."""
    for name, text in descriptions.items():
        front = f"name: {json.dumps(name)}\ndescription: {json.dumps(text, ensure_ascii=False)}"
        head = (heads or {}).get(name) or f"---\n{front}\n---\n"
        if not (folder.root / (file := f"{SKILLS_HOME}/{name}/SKILL.md")).exists():
            folder.put(file, f"{head}\n{STAND_IN.format(name)}\n".encode())


def install_for(folder: Stage, spec: ProbeSpec) -> None:
    install(folder, spec.listing | spec.crowded_out, {spec.target or "": spec.head})


def install_whole(folder: Stage, skill: Skill) -> None:
    """Its SKILL.md byte for byte, under its own file name, and what else says how it is listed."""
    for name, file in contents(skill.folder).files.items():
        if name == "SKILL.md" or name.startswith("agents/"):
            own = (skill_file(skill.folder) or file).name if name == "SKILL.md" else name
            folder.put(f"{SKILLS_HOME}/{skill.name}/{own}", file.read_bytes())


def texts_in(value: Any) -> Iterator[str]:
    """Every string of a request, whichever API it is for."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def require_body(request: Any, skill: Path) -> None:
    """A host may withhold a skill without a word, and the trial would then be a baseline."""
    plain = (
        line.strip() for line in read_skill(skill).body.split("\n") if not re.search("[$!@]", line)
    )
    lines = sorted(filter(None, plain), key=len)[-3:]
    if lines and not any(line in text for text in texts_in(request) for line in lines):
        cure = "See what it makes of SKILL.md with `evallib check --host`"
        raise CallFailed(f"the host did not give the agent the skill. {cure}")


def sight(request: Any, skill: Skill, entry: str) -> dict[str, Any]:
    """`entry` is a pattern for one skill in the host's listing, with a blank for its name."""
    names = "|".join(map(re.escape, skill.aliases))
    for text in texts_in(request):
        if found := list(re.finditer(entry.replace("NAME", f"(?:{names})"), text)):
            return {"listed": True, "description": (found[-1][1] or "").strip() or None}
    return {"listed": False, "description": None}
