"""Shows the skill's own text, with the standing of each passage in its margin."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

import pandas as pd

from evallib.analyse.figures import Finding
from evallib.store.frames import Frames, Row
from evallib.store.summary import PassageResult
from evallib.suite.documents import documents_in, read_documents
from evallib.suite.text import clip, first_few, plural
from evallib.suite.trial_files import named_files
from evallib.view.listing import Block, blocks_of, stretches
from evallib.view.margins import Margin, margins_of
from evallib.view.outputs import NotebookRecords
from evallib.view.parts import markdown_table, show
from evallib.view.wording import sentences, worded

# What a margin can say. The first have checks, and stand in the order in which they need attention.
TESTED = ("harms", "ignored", "known", "helps", "unsure", "tested")
MARKS = (*TESTED, "untested", "background")
TO_ACT_ON = ("harms", "ignored", "known")
MOST_NOTABLE = 40  # passages that are never folded
SHORT_SKILL = 60  # lines of passages, up to which nothing is folded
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
    notable, texts = _notable(passages, margins, pressing), _texts(saved)
    taken = defaultdict[str, set[int]](set)  # also by passages that the rows leave out
    for one in saved.skill_map.passages:
        taken[one.file].update(range(one.line, one.last_line + 1))
    files: list[Row] = []
    for name, own in groupby(passages, lambda one: one.file):
        blocks = blocks_of(texts.get(name, ""), list(own), taken[name])
        is_open = not files or any(mark in pressing for mark in _marks(blocks, margins))
        files.append({"name": name, "is_open": is_open} | _listing(blocks, margins, notable))
    has_results = any(one.with_skill_verdicts for one in passages)
    caution = sentences()["margin.caution"] if has_results else ""
    markdown = _markdown([one for one in passages if one.place in notable], margins)
    key = _key(margins.values())
    display_id = None if has_standings else "evallib-tested-passages"
    show(
        "skill_map",
        markdown,
        display_id=display_id,
        update=update,
        key=key,
        caution=caution,
        files=files,
        margins=margins,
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


def _notable(
    passages: Sequence[PassageResult], margins: Margins, pressing: Sequence[str]
) -> set[str]:
    """Choose the passages that stay in sight: all of a short skill, or else the most pressing."""
    if sum(one.last_line - one.line + 1 for one in passages) <= SHORT_SKILL:
        return set(margins)
    order = dict.fromkeys([*pressing, *TESTED])
    places = [place for mark in order for place, one in margins.items() if one.mark == mark]
    return set(places[:MOST_NOTABLE])


def _listing(blocks: Sequence[Block], margins: Margins, notable: Collection[str]) -> Row:
    """Cut a file into parts, each with the words on its fold if it is folded."""
    parts = [
        (some, _fold(some, margins) if is_folded else None)
        for some, is_folded in stretches(blocks, notable)
    ]
    return {"tally": _tally(blocks, margins), "parts": parts}


def _fold(blocks: Sequence[Block], margins: Margins) -> Row:
    first, last = blocks[0].lines[0].number, blocks[-1].lines[-1].number
    headings = [clip(one.lines[0].text.strip("# "), 40) for one in blocks if one.level]
    holds = filter(None, [_tally(blocks, margins), first_few(headings, 3)])
    lines = worded(Finding("margin.lines", first=first, last=last))
    return {"lines": lines, "holds": " · ".join(holds)}


def _marks(blocks: Sequence[Block], margins: Margins) -> Counter[str]:
    return Counter(margins[block.passage.place].mark for block in blocks if block.passage)


def _tally(blocks: Sequence[Block], margins: Margins) -> str:
    counts = _marks(blocks, margins)
    return ", ".join(f"{counts[mark]:,} {mark}" for mark in MARKS if counts[mark])


def _key(margins: Iterable[Margin]) -> list[Row]:
    """Explain each mark that is on the map, with its count and its first passage."""
    anchors = defaultdict(list)
    for one in margins:
        anchors[one.mark].append(one.anchor)
    return [
        {"mark": mark, "meaning": sentences()[f"margin.{mark}"]}
        | {"count": plural(len(anchors[mark]), "passage"), "first": anchors[mark][0]}
        for mark in MARKS
        if mark in anchors
    ]


def _markdown(passages: Sequence[PassageResult], margins: Margins) -> str:
    """Give report.md a table of the passages that have a check, and the key to it."""
    tested = [(one, margins[one.place]) for one in passages if margins[one.place].mark in TESTED]
    rows = [
        (one.place, margin.mark, clip(one.text, 100), f"{margin.counts}. {margin.notes}")
        for one, margin in tested
    ]
    table = markdown_table(["line", "standing", "passage", "its checks"], rows)
    key = [f"- **{one['mark']}:** {one['meaning']}" for one in _key(its for _, its in tested)]
    return "\n".join([table, "", *key]) if rows else ""
