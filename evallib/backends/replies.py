"""Structured replies: asking for a shape, and finding the JSON in what comes back."""

import re
from typing import Any

from pydantic_core import from_json

SCALARS = {str: "string", int: "integer", bool: "boolean"}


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
