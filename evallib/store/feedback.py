"""feedback.json: written as the standard's flat map, and read in that form and the viewer's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from evallib.store.files import locked, restore, save, write_json
from evallib.store.trials import Trial
from evallib.suite.documents import load


class _Kept(BaseModel):
    """What we last wrote, to tell it from what others wrote, and what those others wrote."""

    written: dict[str, str] = {}
    theirs: list[tuple[str, str]] = []


def _in_file(folder: Path) -> Iterator[tuple[str, str]]:
    if not (file := folder / "feedback.json").exists():
        return
    data = (document := load(file)).data
    rows = data.get("reviews") if isinstance(data, dict) else data
    if isinstance(rows, list) and all(isinstance(row, dict) and "run_id" in row for row in rows):
        pairs = [(row["run_id"], row.get("feedback") or "") for row in rows]
    else:
        pairs = list(data.items()) if isinstance(data, dict) else [("", None)]
    for name, comment in pairs:
        if not isinstance(comment, str) and (comment is not None or not name):
            raise document.refuse(name, 'write each comment as "eval-1": "text".')
        yield str(name), (comment or "").strip()


def _kept(folder: Path) -> _Kept:
    kept = restore(folder / "reviews" / "feedback.json", _Kept) or _Kept()
    new = [(name, text) for name, text in _in_file(folder) if kept.written.get(name) != text]
    kept.theirs = list(dict.fromkeys(kept.theirs + new))
    return kept


def eval_name(folder: Path, trial: Trial) -> str:
    parts = trial.folder.relative_to(folder).parts
    return next(part for part in parts if part != trial.arm)


def comments(folder: Path, trials: Sequence[Trial]) -> dict[str, str]:
    """Everyone's comments, by eval folder. An empty one means reviewed and fine."""
    found: dict[str, list[str]] = defaultdict(list)
    names = sorted({eval_name(folder, trial) for trial in trials}, key=len, reverse=True)
    for given, comment in _kept(folder).theirs:
        name = next((name for name in names if f"{given}-".startswith(f"{name}-")), given)
        about = given.removeprefix(name).strip("-").partition("-run-")[0]
        found[name] += _marked(comment, about)
    for trial in trials:
        for review in trial.reviews:
            found[eval_name(folder, trial)] += _marked(review.comment.strip(), trial.arm)
    return {name: "\n".join(_distinct(texts)) for name, texts in found.items()}


def _marked(comment: str, arm: str) -> list[str]:
    """The comment, if there is one, with its arm unless that is the skill's own."""
    if not comment:
        return []
    return [comment if arm in ("", "with_skill") else f"({arm}) {comment}"]


def _distinct(texts: Sequence[str]) -> list[str]:
    """Someone who edits the file keeps our comments within theirs."""
    return [
        t for t in dict.fromkeys(texts) if not any(f"\n{t}" in f"\n{o}" for o in {*texts} - {t})
    ]


def write_feedback(folder: Path, trials: Sequence[Trial]) -> None:
    """What someone else put in the file is kept before the file is replaced."""
    with locked(folder, "reviews"):
        kept, now = _kept(folder), comments(folder, trials)
        if now or kept.written:
            save(folder / "reviews" / "feedback.json", kept.model_copy(update={"written": now}))
        write_json(folder / "feedback.json", now)
