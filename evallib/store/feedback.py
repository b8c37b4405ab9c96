"""feedback.json: written as the standard's flat map, and read in that form and the viewer's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

from evallib.store.files import locked, restore, save, write_json
from evallib.store.trials import Trial
from evallib.suite.documents import load


class _Kept(BaseModel):
    """What we last wrote, to tell it from what others wrote, and what those others wrote."""

    written: dict[str, str] = {}
    ours: dict[str, list[str]] = {}  # the reviews' comments within that
    theirs: list[tuple[str, str]] = []
    struck: list[tuple[str, str]] = []  # the reviews' comments that someone took out of the file

    def correct(self, name: str, text: str | None) -> None:
        """Someone changed or removed an entry, so it now says all that there is to say."""
        self.theirs = [
            one for one in self.theirs if name not in (one[0], _home(one[0], self.written))
        ]
        rest = f"\n{text or ''}\n"
        for comment in self.ours.get(name, ()):
            if f"\n{comment}\n" not in rest:
                self.struck.append((name, comment))
            rest = rest.replace(f"\n{comment}\n", "\n", 1)
        if text is not None:
            self.theirs.append((name, rest.strip()))


def _in_file(file: Path) -> tuple[dict[str, str], bool]:
    """The comments, and whether they are in our own form, by eval folder."""
    data = (document := load(file)).data
    rows = data.get("reviews") if isinstance(data, dict) else data
    is_viewers = isinstance(rows, list) and all(isinstance(r, dict) and "run_id" in r for r in rows)
    if is_viewers:
        pairs = [(row["run_id"], row.get("feedback") or "") for row in rows or ()]
    else:
        pairs = list(data.items()) if isinstance(data, dict) else [("", None)]
    for name, comment in pairs:
        if not isinstance(comment, str) and (comment is not None or not name):
            raise document.refuse(name, 'write each comment as "eval-1": "text".')
    return {str(name): (comment or "").strip() for name, comment in pairs}, not is_viewers


def _kept(folder: Path) -> _Kept:
    kept = restore(folder / "reviews" / "feedback.json", _Kept) or _Kept()
    if not (file := folder / "feedback.json").exists():
        return kept
    given, is_flat = _in_file(file)
    for name in {**kept.written, **given} if is_flat else given:
        if kept.written.get(name) != given.get(name):
            kept.correct(name, given.get(name))
    return kept


def _home(name: str, folders: Iterable[str]) -> str:
    """The eval folder of a name, which may be that of one of its trials."""
    fitting = (folder for folder in folders if f"{name}-".startswith(f"{folder}-"))
    return max(fitting, key=len, default=name)


def eval_name(folder: Path, trial: Trial) -> str:
    parts = trial.folder.relative_to(folder).parts
    return next(part for part in parts if part != trial.arm)


def comments(folder: Path, trials: Sequence[Trial]) -> dict[str, str]:
    """Everyone's comments, by eval folder. An empty one means reviewed and fine."""
    found, kept = defaultdict[str, list[str]](list), _kept(folder)
    names = {eval_name(folder, trial) for trial in trials}
    for given, comment in kept.theirs:
        name = _home(given, names)
        about = given.removeprefix(name).strip("-").partition("-run-")[0]
        found[name] += _marked(comment, about)
    for name, texts in _of_reviews(folder, trials).items():
        found[name] += [text for text in texts if (name, text) not in kept.struck]
    return {name: "\n".join(_distinct(texts)) for name, texts in found.items()}


def _of_reviews(folder: Path, trials: Sequence[Trial]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for trial in trials:
        for review in trial.reviews:
            found[eval_name(folder, trial)] += _marked(review.comment.strip(), trial.arm)
    return found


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
            kept.written, kept.ours = now, _of_reviews(folder, trials)
            kept.struck = [
                one for one in sorted(set(kept.struck)) if one[1] in kept.ours.get(one[0], ())
            ]
            save(folder / "reviews" / "feedback.json", kept)
        write_json(folder / "feedback.json", now)
