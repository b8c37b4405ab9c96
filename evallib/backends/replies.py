"""Structured replies: fencing the material, asking for a shape, and finding the JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

import json_repair

OBJECT = re.compile(r'\{\s*"')
SCALARS = {str: "string", int: "integer", bool: "boolean"}


def fenced(tag: str, text: str) -> str:
    """Text inside a tag that it cannot close."""
    inert = re.sub(r"<(?=/?(?:skill|task|trace|output)\b)", "‹", text, flags=re.IGNORECASE)
    return f"<{tag}>\n{inert}\n</{tag}>"


def shape_of(**fields: Any) -> dict[str, Any]:
    """The schema of an object. A field is a type, a tuple of choices, [item] or another shape."""

    def schema(field: Any) -> dict[str, Any]:
        if isinstance(field, list):
            return {"type": "array", "items": schema(field[0])}
        if isinstance(field, tuple):
            return {"type": "string", "enum": list(field)}
        return field if isinstance(field, dict) else {"type": SCALARS[field]}

    return {
        "type": "object",
        "properties": {name: schema(field) for name, field in fields.items()},
        "required": list(fields),
        "additionalProperties": False,
    }


def json_in(text: str, key: str = "") -> dict[str, Any]:
    """The first object in a reply or, with `key`, the last that has it: others may be quotations.

    Some hosts take no schema, and some servers ignore it, so the JSON may be loose or cut short.
    """
    found = list(_objects(text))
    wanted = [one for one in found if key in one]
    if key and wanted:
        return wanted[-1]
    return found[0] if found else {}


def _objects(text: str) -> Iterator[dict[str, Any]]:
    at = 0
    while start := OBJECT.search(text, at):
        try:
            found, at = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        except json.JSONDecodeError as fault:
            is_cut = fault.msg.startswith("Unterminated string")  # half a text is not taken
            yield from _repaired(text[start.start() : fault.pos if is_cut else None])
            return
        except (RecursionError, ValueError):
            return
        yield found


def _repaired(text: str) -> list[dict[str, Any]]:
    try:
        found = json_repair.loads(text)
    except (RecursionError, ValueError):
        return []
    return [one for one in (found if isinstance(found, list) else [found]) if isinstance(one, dict)]


def objects_in(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The list of objects that was asked for under a key, without whatever else stands there."""
    rows = answer.get(key)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
