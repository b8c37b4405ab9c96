"""Parses YAML, keeping text as typed (`no`, `1.10`) and refusing alias bombs and repeated keys."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

MAX_DEPTH = 50
MAX_SIZE = 20_000_000  # characters once aliases are expanded, counting 10 for each value
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH}. Flatten it."
TAG = "tag:yaml.org,2002:"


class YamlError(Exception):
    """A fault in a YAML text. Its `args` are the place, and the fault with its cure."""

    def __init__(self, place: str, fault: str, cure: str = "") -> None:
        super().__init__(place, f"{fault} {cure}".strip())
        self.place = place
        self.fault = fault


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise YamlError(
                        _line(key), f"the key {key.value!r} is given twice.", "Keep one."
                    )
                seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _kind, _form in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "~|null|Null|NULL|",
    "int": "0|-?[1-9][0-9]{0,17}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.(0|[0-9]{0,3}[1-9])",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(TAG + _kind, re.compile(f"(?:{_form})$"), None)


def _line(node: Any) -> str:
    return f"line {node.start_mark.line + 1}"


def parse(text: str, note: Callable[[str, str], None] = lambda place, message: None) -> Any:
    """The data of a YAML text; several documents become a list."""
    try:
        _check_limits(text, note)
        found = [data for data in yaml.load_all(text, _Loader) if data is not None]
    except yaml.MarkedYAMLError as fault:
        mark = fault.problem_mark or fault.context_mark
        cure = "Check the indentation, and quote text that holds ': ' or starts with a symbol."
        if ":\xa0" in text:
            cure = "Replace the no-break spaces after colons with plain ones."
        place = f"line {mark.line + 1 if mark else 1}"
        if "nesting depth" in str(fault.problem):  # libyaml has no other way to tell
            raise YamlError(place, TOO_DEEP) from None
        raise YamlError(place, f"not valid YAML ({fault.problem}).", cure) from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise YamlError("", "not valid YAML.", "Remove control characters and !!tags.") from None
    return found[0] if len(found) == 1 else found or None


def as_sentence(item: Any) -> Any:
    """`- Note this: that` is a mapping to YAML. This gives back the sentence that was meant."""
    if isinstance(item, dict) and len(item) == 1:
        [(key, value)] = item.items()
        if " " in key.strip():
            return f"{key}: {value}"
    return item


def events(text: str) -> Iterator[Any]:
    yield from yaml.parse(text, _Loader)


def header_comment(scalar: str) -> str:
    """The comment in the first line of a block of text, as in `>- # why`, with its spaces."""
    header = re.match(r"[|>][-+\d]*([ \t]+#[^\r\n]*)", scalar)
    return header[1] if header else ""


def _check_limits(text: str, note: Callable[[str, str], None]) -> None:
    """Measure depth and expanded size from the events, before anything is built."""
    lines = text.split("\n")
    size = 0
    sizes: dict[str | None, int] = {}  # the expanded size of each YAML anchor
    open_nodes: list[tuple[str | None, int]] = []
    for event in events(text):
        if getattr(event, "tag", None) not in (None, "!", TAG + "str", TAG + "int", TAG + "float"):
            raise YamlError(_line(event), "a !tag is not supported.", "Put the text in quotes.")
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            size += 10
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 10
            size += sizes[event.anchor]
            end: Any = event.end_mark
            rest = lines[end.line][end.column :] if end.line < len(lines) else ""
            if not event.style and event.value and re.match(r" #[^\s#]", rest):
                note(_line(event), f"YAML drops {rest.strip()!r:.50} as a comment. Add quotes.")
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_nodes):
                raise YamlError(_line(event), f"*{event.anchor} refers to itself.", "Write it out.")
            size += sizes.get(event.anchor, 0)
        if len(open_nodes) > MAX_DEPTH:
            raise YamlError(_line(event), TOO_DEEP)
        if size > MAX_SIZE:
            raise YamlError(_line(event), "expands past the limit of 20 MB.", "Use fewer aliases.")
