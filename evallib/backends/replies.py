"""Structured replies: fencing the material, asking for a shape, and finding the JSON."""

import re
from typing import Any

from pydantic_core import from_json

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


def json_in(text: str) -> dict[str, Any]:
    """The first object in a reply, or its finished part. Some servers ignore the schema."""
    start = re.search(r'\{\s*"', text)
    try:
        return dict(from_json(text[start.start() :], allow_partial=True)) if start else {}
    except ValueError:
        return {}


def objects_in(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The list of objects that was asked for under a key, without whatever else stands there."""
    rows = answer.get(key)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
