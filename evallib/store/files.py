"""Atomic writes and versioned reads."""

import json
import os
import uuid
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from evallib.errors import InputError
from evallib.suite.documents import complaint

FORMAT = 1
Model = TypeVar("Model", bound=BaseModel)


def write(path: Path, content: str | bytes) -> Path:
    """Replace a file in one step, so that a kill leaves the old content or the new."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        os.replace(draft, path)
    except OSError as fault:
        cure = "Free some space, or choose another folder with --workspace or --out."
        raise InputError(f"Cannot write {path}: {fault.strerror}. {cure}") from None
    return path


def write_json(path: Path, data: Any) -> Path:
    return write(path, json.dumps(data, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def save(path: Path, record: BaseModel) -> Path:
    return write_json(path, {"format": FORMAT, **record.model_dump(mode="json")})


def restore(path: Path, model: type[Model]) -> Model | None:
    """A saved record, or None if there is no such file."""
    cure = "Restore the file, or delete it to have it made again."
    try:
        data = json.loads(path.read_bytes())
        if data.get("format", FORMAT) > FORMAT:
            raise InputError(f"{path} was written by a newer evallib. Upgrade to open it.")
        return model.model_validate(data)
    except FileNotFoundError:
        return None
    except ValidationError as fault:
        raise InputError(f"{path} is damaged: {complaint(fault)} {cure}") from None
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged. {cure}") from None


def relative(path: Path, start: Path) -> str:
    """A path to store. Windows has no relative path between drives."""
    same_drive = path.anchor == start.anchor
    return Path(os.path.relpath(path.resolve(), start.resolve()) if same_drive else path).as_posix()
