"""Shows the skill's own text, with the standing of each passage in its margin."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

import pandas as pd

from evallib.analyse.figures import Finding
from evallib.settings import is_interactive_notebook
from evallib.store.frames import Frames, Row
from evallib.store.summary import PassageResult
from evallib.suite.documents import documents_in, read_documents
from evallib.suite.text import clip, first_few
from evallib.suite.trial_files import named_files
from evallib.view.cases import NotebookRecords
from evallib.view.listing import Block, Stretch, blocks_of, stretches
from evallib.view.margins import Margin, margins_of
from evallib.view.parts import markdown_table, show
from evallib.view.wording import sentences, worded

# What a margin can say. The first have checks, and stand in the order in which they need attention.
TESTED = ("harms", "ignored", "known", "helps", "unsure", "tested")
MARKS = (*TESTED, "untested", "background")
TO_ACT_ON = ("harms", "ignored", "known")
MOST_NOTABLE = 24  # passages that report.md lists
ROOM = 28  # rows of text that a report gives the skill's files
Margins = Mapping[str, Margin]  # by the place of the passage


def skill_map(
    run: NotebookRecords, rows: pd.DataFrame | Sequence[Row] | None = None, *, update: bool = False
) -> None:
    """Show the skill with the standings in these rows, which may be a summary's `rules`.

    With no rows, a passage is only tested or untested, which takes no trial. `update` redraws such
    a map where the notebook already shows it.
    """
    saved, has_standings = run.saved, rows is not None
    if not (passages := _passages(saved.passages if rows is None else rows)):
        return
    margins = margins_of(saved, passages, has_standings=has_standings)
    pressing = TO_ACT_ON if has_standings else ("untested",)
    notable, texts = _notable(margins, pressing), _texts(saved)
    taken = defaultdict[str, set[int]](set)  # also by passages that the rows leave out
    for one in saved.skill_map.passages:
        taken[one.file].update(range(one.line, one.last_line + 1))
    by_file = {
        name: blocks_of(texts.get(name, ""), list(own), taken[name])
        for name, own in groupby(passages, lambda one: one.file)
    }
    is_whole = has_standings and is_interactive_notebook()
    if is_whole:
        in_sight = {name: [Stretch(blocks, is_folded=False)] for name, blocks in by_file.items()}
    else:
        in_sight = stretches(by_file, notable, ROOM)
    files = [_file(name, blocks, in_sight.get(name), margins) for name, blocks in by_file.items()]
    markdown = _markdown(passages, margins, notable)
    key, footnotes = _key(margins.values()), _footnotes(passages, margins.values())
    display_id = None if has_standings else "evallib-tested-passages"
    show(
        "skill_map",
        markdown,
        display_id=display_id,
        update=update,
        key=key,
        footnotes=footnotes,
        files=files,
        margins=margins,
        is_whole=is_whole,
    )


def _passages(rows: pd.DataFrame | Sequence[Row]) -> list[PassageResult]:
    """Read rows as passages, file by file, however they were sorted."""
    frame = pd.DataFrame(rows).drop(columns=["with_skill", "baseline"], errors="ignore")
    passages = [PassageResult.model_validate(row) for row in frame.to_dict("records")]
    order = {name: at for at, name in enumerate(dict.fromkeys(one.file for one in passages))}
    return sorted(passages, key=lambda one: (one.file != "SKILL.md", order[one.file], one.line))


def _texts(saved: Frames) -> dict[str, str]:
    """Read the files that have passages, for their headings."""
    files = read_documents(named_files(saved.iteration.staged(), limited=False))
    return documents_in(files, saved.passages["file"].unique().tolist()).texts


def _notable(margins: Margins, pressing: Sequence[str]) -> list[str]:
    """List the passages that most need attention, in that order."""
    order = dict.fromkeys([*pressing, *TESTED])
    places = [place for mark in order for place, one in margins.items() if one.mark == mark]
    return places[:MOST_NOTABLE]


def _file(
    name: str, blocks: list[Block], in_sight: Sequence[Stretch] | None, margins: Margins
) -> Row:
    """Give a file's stretches, each with the words on its fold if it is folded."""
    found = in_sight or [Stretch(blocks, is_folded=False)]
    parts = [(some, _fold(some, margins) if is_folded else None) for some, is_folded in found]
    return {
        "name": name,
        "is_open": bool(in_sight),
        "tally": _tally(blocks, margins),
        "parts": parts,
    }


def _fold(blocks: Sequence[Block], margins: Margins) -> Row:
    first, last = blocks[0].lines[0].number, blocks[-1].lines[-1].number
    headings = [clip(one.lines[0].text.strip("# "), 40) for one in blocks if one.level]
    holds = filter(None, [_tally(blocks, margins), first_few(headings, 2)])
    lines = worded(Finding("margin.lines", first=first, last=last))
    return {"lines": lines, "holds": " · ".join(holds)}


def _tally(blocks: Sequence[Block], margins: Margins) -> str:
    counts = Counter(margins[block.passage.place].mark for block in blocks if block.passage)
    return ", ".join(f"{counts[mark]:,} {mark}" for mark in MARKS if counts[mark])


def _key(margins: Iterable[Margin]) -> list[Row]:
    """Explain each mark that is on the map, with its count and its first passage."""
    anchors = defaultdict(list)
    for one in margins:
        anchors[one.mark].append(one.anchor)
    return [
        {"mark": mark, "meaning": sentences()[f"margin.{mark}"]}
        | {"count": len(anchors[mark]), "first": anchors[mark][0]}
        for mark in MARKS
        if mark in anchors and mark != "background"
    ]


def _footnotes(passages: Sequence[PassageResult], margins: Collection[Margin]) -> list[str]:
    applying = {
        "by-model": any(one.by_model for one in margins),
        "background": any(one.mark == "background" for one in margins),
        "caution": any(one.with_skill_verdicts for one in passages),
    }
    return [sentences()[f"margin.{code}"] for code, applies in applying.items() if applies]


def _markdown(passages: Sequence[PassageResult], margins: Margins, notable: Collection[str]) -> str:
    """Give report.md a table of the notable passages that have a check, and the key to it."""
    tested = [one for one in passages if margins[one.place].mark in TESTED]
    if not (listed := [one for one in tested if one.place in notable]):
        return ""
    own = [margins[one.place] for one in listed]
    rows = [
        (one.place, margin.label, clip(one.text, 100), f"{margin.counts}. {margin.note}")
        for one, margin in zip(listed, own, strict=True)
    ]
    parts = [markdown_table(["line", "standing", "passage", "its checks"], rows)]
    if more := len(tested) - len(listed):
        parts.append(worded(Finding("margin.more-passages", count=more)))
    parts.append("\n".join(f"- **{one['mark']}:** {one['meaning']}" for one in _key(own)))
    return "\n\n".join([*parts, *_footnotes(listed, own)])
