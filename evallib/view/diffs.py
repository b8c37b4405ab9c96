"""Shows what was taken out of a skill and what was put in, word by word."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import dropwhile

from evallib.compare.versions import Version
from evallib.measure.run import Run
from evallib.settings import is_interactive_notebook
from evallib.store.iteration import Iteration
from evallib.store.snapshot import without_private
from evallib.store.summary import Outline, Summary, folder_of
from evallib.store.workspace import open_iteration
from evallib.suite.text import HAN, KANA, changed_lines, first_few, width_of
from evallib.view.listing import ROW_WIDTH
from evallib.view.parts import inert, say, show

Piece = tuple[str, str]  # the tag (span, del or ins) and the text
MAX_WORDS = 2_000  # the longest passage that is compared word by word
ALIKE = 0.5  # lines that share less are shown whole, not woven together by chance words
MAX_TEXT, MAX_FILES = 200_000, 30


def _by_word(before: str, after: str) -> Iterator[Piece]:
    """Yield the kept, deleted and inserted words. Chinese goes character by character."""
    word = rf"^\s+|[{HAN}{KANA}]\s*|[^\s{HAN}{KANA}]+\s*"
    old, new = re.findall(word, before), re.findall(word, after)
    is_long = len(old) + len(new) > MAX_WORDS
    matcher = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)], is_long)
    if before.count("\n") != after.count("\n") and matcher.ratio() < ALIKE:
        yield from ((tag, text) for tag, text in (("del", before), ("ins", after)) if text)
        return
    for change, i, j, k, m in matcher.get_opcodes():
        gone, now = "".join(old[i:j]), "".join(new[k:m])
        if gone.endswith("\n") and now.endswith("\n"):  # the new words go on in the same line
            gone = f"{gone.rstrip()} "
        kept = [("span", now)] if change == "equal" else [("del", gone), ("ins", now)]
        yield from ((tag, words) for tag, words in kept if words)


def _by_line(before: str, after: str) -> Iterator[Piece]:
    """Yield the pieces of the lines that changed, with one line on either side."""
    old, new = (f"{text[:MAX_TEXT].rstrip()}\n".splitlines(True) for text in (before, after))
    for number, group in enumerate(SequenceMatcher(None, old, new).get_grouped_opcodes(1)):
        if number:
            yield "span", "…\n"
        for _, i, j, k, m in group:
            yield from _by_word("".join(old[i:j]), "".join(new[k:m]))


def diff(before: str, after: str | None) -> None:
    """Show a description and its rewrite, each whole, with the words that differ marked."""
    pieces = list(_by_word(before, after or ""))
    for title, text, other in (("The original", before, "ins"), ("The rewrite", after, "del")):
        if after and text:
            own = [piece for piece in pieces if piece[0] != other]
            show("diff", f"{title}: {inert(text)}", title=title, pieces=own)


def file_diffs(before: Mapping[str, str], after: Mapping[str, str], *, most: int = 40) -> int:
    """Show each text that differs, and give their number. Past the `most` rows, they are folded."""
    names = [name for name in {**after, **before} if before.get(name) != after.get(name)]
    files, markdown, rows = {}, [], 0
    for name in names[:MAX_FILES]:
        old, new = before.get(name, ""), after.get(name, "")
        files[name] = list(dropwhile(lambda piece: piece == ("span", "\n"), _by_line(old, new)))
        shown = "".join(words for _, words in files[name]).splitlines()
        rows += 1 + sum(1 + width_of(line) // ROW_WIDTH for line in shown)
        lines = "".join(f"\n    {line}" for line in changed_lines(old[:MAX_TEXT], new[:MAX_TEXT]))
        markdown.append(f"{inert(name)}\n{lines}")
    if unshown := len(names) - len(files):
        markdown.append(f"{unshown} more files changed.")
    if files:
        title = f"The edits to {first_few(names, 3)}"
        is_long = rows > most and not is_interactive_notebook()
        show("diffs", "\n\n".join(markdown), files=files, unshown=unshown, fold=is_long and title)
    return len(names)


def skill_changes(run: Run, before: Summary) -> None:
    """Show how the skill changed since an earlier round.

    Where that round's folder has gone, the history still has its SKILL.md.
    """
    now = Outline.of(run.iteration)
    if not (before.version and now):
        return
    old, new = (_texts_of(version, run.iteration) for version in (before.version, now))
    if folder := folder_of(run.iteration.folder.parent / before.name, before):
        for texts, iteration in ((old, open_iteration(folder)), (new, run.iteration)):
            shown = without_private(run.iteration, iteration.files())
            texts |= Version(shown).texts | {"SKILL.md": texts["SKILL.md"]}
    if not file_diffs(old, new, most=6):
        say("The skill is as it was.")


def _texts_of(version: Outline, iteration: Iteration) -> dict[str, str]:
    """Give the parts of a version as texts, with a digest standing in for each other file."""
    front = "\n".join(f"{key}: {value}" for key, value in version.front.items())
    parts = {"The description": version.description, "The front matter": front}
    digests = without_private(iteration, version.files)
    files = {name: f"(version {digest[:6]})" for name, digest in digests.items()}
    return parts | {"SKILL.md": version.body} | files
