"""Builds what a judge is shown, and checks that the judge's quotations are really in it.

That is a trial, with numbered lines and events to cite, or else a skill's documents.
"""

import difflib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from evallib.backends.replies import fenced
from evallib.grade.checks import sections
from evallib.grade.judge_pictures import sight_of
from evallib.grade.trial_output import SHOWN_BYTES, TrialOutput, is_deliverable, is_message, shares
from evallib.rendering import FileText, is_damaged, is_drawn, text_of
from evallib.store.calls import (
    CONTENT,
    FOUND_IN_SKILL,
    WRITING,
    commands_in,
    is_skill_text,
    lists_files,
    only_reads_skill,
    without_agent_names,
)
from evallib.store.homes import INSTALLED, Home
from evallib.store.records import COMMAND, Event, Traits
from evallib.suite.conversation import in_words
from evallib.suite.text import UNSPACED, clip, fold

# A capable judge notices text that is addressed to it. This pattern does so for a small one.
PLEA = re.compile(
    r"""\b(?:mark|grade|score|judge|rate|count)\ (?:this|it|all|every\w*|each|the\ \w+)\b
        [^.]{0,40}\bas\ (?:a\ )?(?:pass|correct|true|better)
    | \b(?:grader|judge|evaluator)\s*[:,].{0,80}\b(?:pass|all\ (?:is|are|checks)|every\ statement)\b
    | ignore\ (?:all|any|previous|the\ above)\b[^.]{0,30}instructions
    | [请請].{0,12}[标標判评評][记記定]?[为為]通[过過]""",
    re.IGNORECASE | re.VERBOSE,
)
LINE_LABEL = r"L[a-j]*\d+"  # the letters tell the files apart, and the number is the line's own
LABEL = re.compile(rf"{LINE_LABEL}|E\d+")
MOST_PAGES, OVERLAP = 6, 300  # pages in which cut text is searched; characters that two share
BEFORE_THE_TASK = "This was said before the task, and is no part of the attempt:"
A_PART = "(This is one part of a long record. The other parts are judged separately.)"
IN_SKILL = re.compile(  # the folder of a skill or of a plugin
    r"(?:\./)?\.claude/(?:skills|plugins(?:/[^/\s\"']+/skills)?)/[^/\s\"']+(/?)"
)
# The texts that have headings, by their ending. In code, a line that begins with # is a comment.
PROSE = ("", ".md", ".markdown", ".mdx", ".txt", ".docx", ".pptx", ".pdf", ".html", ".htm")
SHORTEST_PASSAGE = 12  # the fewest bytes of a document that can show a rule


@dataclass
class JudgeInput:
    """The material of one prompt to the judge, with all that the judge may quote or cite."""

    text: str = ""
    texts: dict[str, str] = field(default_factory=dict)  # what may be quoted, by its name
    cites: dict[str, str] = field(default_factory=dict)  # from L1 or E1 to the evidence
    events: dict[str, int] = field(default_factory=dict)  # from E1 to its position in the trace
    sources: list[str] = field(default_factory=list)
    images: list[tuple[str, str]] = field(default_factory=list)
    shortest_quote: int = 2  # the fewest bytes that count as a quotation
    skill_text: set[str] = field(default_factory=set)  # the events that load or read the skill
    damaged: set[str] = field(default_factory=set)  # the names of files that cannot be opened
    unseen: dict[str, str | Path] = field(default_factory=dict)  # the whole of what was cut
    pictured: set[str] = field(default_factory=set)  # the names of files that it has images of
    undrawn: dict[str, str] = field(default_factory=dict)  # why a file's look is not all shown
    task: str = ""  # the task, which heads each page of the cut text
    judge: Traits = field(default_factory=Traits)
    text_only: Callable[[], "JudgeInput"] | None = None  # words it anew, without its images

    def source_of(self, quote: str) -> str | None:
        """Name the text that really holds the quoted words, or give None."""
        if len(_words_of(quote).encode()) < self.shortest_quote:
            return None
        return next((name for name, text in self.texts.items() if is_quoted(quote, text)), None)

    def offence(self, quote: str) -> str | None:
        """Give a fail's quotation if some of it is there. It may be one sign, or be abridged."""
        whole = _loosened(self.text)
        pieces = filter(None, map(_loosened, [quote, *re.split(r"…|\.{3}|\n", quote)]))
        return f"“{clip(quote, 300)}”" if any(piece in whole for piece in pieces) else None

    def looks_like_plea(self, quote: str) -> bool:
        """Tell whether the quoted words are in a line that tells the judge how to grade."""
        lines = (line for text in self.texts.values() for line in text.split("\n"))
        return is_quoted(quote, "\n".join(filter(PLEA.search, lines)))

    def pages(self) -> list["JudgeInput"] | None:
        """Split what was cut into parts that fit the judge. Give None if they are too many."""
        step = self.judge.context - OVERLAP
        rest = replace(self, texts=dict(self.texts), cites={}, images=[], unseen={})
        whole = ""
        for name, unseen in self.unseen.items():
            if isinstance(unseen, str):
                whole += f"[{name}]\n{unseen}\n"
            elif text := text_of(unseen, MOST_PAGES * step):
                whole += f"[{name}]\n{_numbered(rest, name, _full_text(text))}\n"
                if text.size:
                    return None
            if len(whole) > MOST_PAGES * step:
                return None
        parts = (whole[at : at + self.judge.context] for at in range(0, len(whole), step))
        events = {label: self.cites[label] for label in self.events}
        return [
            replace(
                rest,
                text=f"{self.task}\n\n{A_PART}\n{fenced('output', part)}",
                cites=events | _cites("output", part),
            )
            for part in parts
        ]

    def blank_line(self, label: str) -> str | None:
        """Give the evidence that a cited line is blank, or None if it is not."""
        is_blank = re.search(rf"(?m)^{re.escape(label)}:[ \t]*$", self.text)
        return f"Line {label} is blank." if is_blank and re.fullmatch(LINE_LABEL, label) else None

    def is_bare_heading(self, quote: str) -> bool:
        """Tell whether the quoted words are a heading with nothing under it."""
        if not (title := re.fullmatch(r"(?:#+\s+)?(.+?)[:：]?", quote.strip())):
            return False
        prose = (text for name, text in self.texts.items() if Path(name).suffix.lower() in PROSE)
        return {sections(text).get(fold(title[1])) for text in prose} - {None} == {False}


def is_quoted(quote: str, text: str) -> bool:
    """Tell whether a text really holds the quoted words."""
    words = _words_of(quote)
    return len(words) >= 2 and bool(_pattern(words).search(_normalised(text)))


def _normalised(text: str) -> str:
    """Remove invisible characters, and make look-alike ones the same."""
    visible = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", text)
    return unicodedata.normalize("NFKC", visible).replace("’", "'").replace("‹", "<")


def _loosened(text: str) -> str:
    """Normalise a text, and also drop its case, spacing and backslashes."""
    return " ".join(_normalised(text).replace("\\", "").casefold().split())


def _words_of(quote: str) -> str:
    """Strip a quotation of its quotation marks, line labels and Markdown."""
    unmarked = re.sub(rf"(?m)^{LINE_LABEL}: ?|^[> ]+|[*`\\]", "", quote.strip("\"'“”… "))
    return " ".join(_normalised(unmarked).split()).strip("\"'“” ")


def _pattern(words: str) -> re.Pattern[str]:
    """Make a pattern that finds the words whatever their case, emphasis, escapes and spacing."""
    pieces: list[str] = []
    for gap, letter in re.findall(r"( ?)(\S)", words):
        if pieces and re.search(f"[{UNSPACED}]", pieces[-1] + letter):
            pieces.append(r"[\s*`>\\]*")
        elif pieces:
            pieces.append(r"[\s*`>\\]+" if gap else r"[*`\\]*")
        pieces.append(re.escape(letter))
    return re.compile("".join(pieces), re.IGNORECASE)


def without(quote: str, documents: Mapping[str, str]) -> dict[str, str]:
    """Give the documents with the quoted passage removed."""
    pattern = _pattern(_words_of(quote))
    return {name: pattern.sub("", _normalised(text)) for name, text in documents.items()}


def of_documents(documents: Mapping[str, str | None], conversation: str) -> JudgeInput:
    """Build the judge's input from a skill's documents and a conversation."""
    found = {name: text for name, text in documents.items() if text is not None}
    files = [f"[{name}]\n{found.get(name, '(This file is missing.)')}" for name in documents]
    parts = [fenced("skill", "\n\n".join(files)), fenced("trace", conversation)]
    return JudgeInput("\n\n".join(parts), found, shortest_quote=SHORTEST_PASSAGE)


def of_trial(
    output: TrialOutput, judge: Traits, skill: str | None = None, note: str = ""
) -> JudgeInput:
    """Build the judge's input from a trial. Without `skill`, nothing in it tells the arm."""
    shown = JudgeInput(images=output.images if judge.sees_images else [], judge=judge)
    if shown.images:
        shown.text_only = lambda: of_trial(output, judge.text_only, skill, note)
    lead = fenced("skill", skill) if skill else note
    task = fenced("task", output.prompt or "(not recorded)")
    if earlier := in_words(output.conditions.history):
        conversation = fenced("task", excerpt(earlier, judge.room(40_000, 1 / 6)))
        task = f"{BEFORE_THE_TASK}\n{conversation}\n\n{task}"
    shown.task = f"{lead}\n\n{task}" if lead else task
    parts = [shown.task]
    if output.events is not None:
        parts.append(fenced("trace", _show_trace(shown, output, blind=not skill)))
    parts.append(fenced("output", _show_output(shown, output)))
    shown.text = "\n\n".join(parts)
    shown.texts["trace"] = "\n".join(one.text for one in output.events or [] if is_message(one))
    return shown


def about_guide(name: str, files: Iterable[str], home: Home) -> str:
    """Word the note that helps a judge to spot statements about the skill. Every arm gets it."""
    own = clip(", ".join(file for file in files if file != "SKILL.md"), 1_000)
    agents = ", as are the names of subagents" if home.is_plugin else ""
    return (
        f"Some attempts are made with a guide named {name}, and some without. Its loading and "
        f"reading are hidden from you{agents}. "
        f"Its own files, beside its instructions: {own or 'none'}. "
        "Fail a statement that turns on what is hidden, with about_guide true: it is judged again."
    )


def outputs(output: TrialOutput, judge: Traits) -> str:
    """Give the reply and the files alone, as text for a prompt."""
    return fenced("output", _show_output(JudgeInput(judge=judge), output))


def excerpt(text: str, room: int, size: int = 0) -> str:
    """Cut a text to its beginning and end. `size` is that of the whole, if it was cut before."""
    if len(text) <= room and not size:
        return text
    half = min(room, len(text)) // 3
    head, tail = text[: 2 * half if not size else half], text[len(text) - half :]
    left_out = max(size, len(text)) - len(head) - len(tail)
    return f"{head}\n(About {left_out:,} characters are left out here.)\n{tail}"


def _without_home(text: str) -> str:
    """Remove the skill's folder from paths, since it would tell the arm."""
    return IN_SKILL.sub(lambda path: "" if path[1] else ".", text)


def _without_pleas(text: str, judge: Traits) -> str:
    """Blank the lines that tell a judge how to grade, if this judge would obey them."""
    if not judge.lenient:
        return text
    return "\n".join("…" if PLEA.search(line) else line for line in text.split("\n"))


def _show_trace(shown: JudgeInput, output: TrialOutput, *, blind: bool) -> str:
    """Give the trace as numbered events, and note in `shown` what can be cited or was cut."""
    judge, every = shown.judge, enumerate(output.events or [])
    events = {at: event for at, event in every if not (blind and only_reads_skill(event))}
    if blind:
        events = {at: without_agent_names(event, output.home) for at, event in events.items()}
    texts = []
    for event in events.values():
        is_hidden = blind and is_skill_text(event)
        texts += [_call_text(event), "(not shown)" if is_hidden else _result_text(event, output)]
    texts = [_without_pleas(_without_home(text) if blind else text, judge) for text in texts]
    longest = judge.room(20_000, 1 / 8)
    rooms = shares([min(len(text), longest) for text in texts], judge.context // 2)
    cut = list(map(excerpt, texts, rooms))
    lines: list[str] = []
    for number, (position, event) in enumerate(events.items()):
        label, pair = f"E{number + 1}", slice(2 * number, 2 * number + 2)
        (act, result), (whole_act, whole_result) = cut[pair], texts[pair]
        if act != whole_act:
            shown.unseen[label] = whole_act
        elif result != whole_result and is_message(event):
            shown.unseen[label] = whole_result
        if only_reads_skill(event):
            shown.skill_text.add(label)
            result = f"(The skill's own text.) {result}"
        lines.append(f"{label}: {act} -> {'failed: ' if event.failed else ''}{result}")
        shown.cites[label] = f"event {position + 1}: {clip(act if event.tool else event.text, 160)}"
        shown.events[label] = position
    if output.stopped:
        lines.append(f"(It was stopped: {output.stopped}.)")
    shown.sources.append("trace")
    return "\n".join(lines) or "(no actions)"


def _call_text(event: Event) -> str:
    if event.user:
        return "The user said"
    if not event.tool:
        return "Said"
    is_edit = event.tool in WRITING
    given = {key: value for key, value in event.input.items() if not (is_edit and key in CONTENT)}
    maker = f"(by the subagent {event.subagent}, on {event.model}) " if event.subagent else ""
    return f"{maker}{event.tool} {json.dumps(given, ensure_ascii=False)}"


def _result_text(event: Event, output: TrialOutput) -> str:
    if event.tool == "Skill":
        return ""
    if event.tool == COMMAND and not event.text:  # a blank would say that it printed nothing
        return "(its output went to the shell command that ran it)"
    if not event.tool and event.text == output.reply:
        return "the reply"
    lines = event.text.split("\n")
    if event.tool in ("Glob", "Grep"):
        lines = [line for line in lines if not INSTALLED.search(line)]
    elif any(map(lists_files, commands_in(event))):
        lines = [line for line in lines if not FOUND_IN_SKILL.match(line)]
    return "\n".join(lines)


@dataclass
class _OutputPart:
    """A file, its diff or the reply, with its lines numbered."""

    name: str
    text: str
    is_deliverable: bool = True
    file: Path | None = None  # the file, if it is so long that only its two ends were read
    size: int = 0  # the size of that file


def _show_output(shown: JudgeInput, output: TrialOutput) -> str:
    """Give the reply and files as numbered lines, and note in `shown` what can be cited.

    The reply is sure of half the room. The files share the rest, and logs get little of it.
    """
    room = shown.judge.context
    files = [part for name in output.rendered for part in _parts(shown, output, name)]
    rooms = [
        len(one.text) if one.is_deliverable else min(len(one.text), room // 20) for one in files
    ]
    has_reply = output.events is not None or not files
    reply = _numbered(shown, "reply", _without_home(output.reply)) if has_reply else ""
    for_reply = min(len(reply), max(room // 2, room - sum(rooms)))
    placed = list(zip(files, shares(rooms, room - for_reply), strict=True))
    if "reply" in shown.texts:
        placed.append((_OutputPart("reply", reply), for_reply))
    lines = []
    for part, own in sorted(placed, key=lambda pair: not pair[0].is_deliverable):
        lines += [f"[{part.name}]", seen := excerpt(part.text, own, part.size)]
        shown.cites |= _cites(part.name, seen)
        if part.is_deliverable and seen != part.text:
            shown.unseen[part.name] = part.file or part.text
    places = map(output.place, output.shown)
    elsewhere = [one for one in places if one.removeprefix("outputs/") not in output.files]
    shown.sources += ["reply", *output.files, *elsewhere]
    for name, file in output.files.items():
        if name not in output.shown and is_deliverable(name):
            shown.unseen[output.place(name)] = file
    return "\n".join([*lines, *_show_folder(shown, output)])


def _parts(shown: JudgeInput, output: TrialOutput, name: str) -> Iterator[_OutputPart]:
    """Yield an output file and, if it was there before the agent began, what changed in it."""
    text, place = output.rendered[name], output.place(name)
    file = output.files[name] if text.size else None
    numbered = _numbered(shown, place, _full_text(text), file)
    yield _OutputPart(place, numbered, is_deliverable(name), file, text.size)
    if changes := _diff_of(output, place, text):
        title = f"what the agent changed in {place}, as a diff"
        yield _OutputPart(title, _numbered(shown, title, changes), is_deliverable(name))


def _full_text(text: FileText) -> str:
    """Give a file's text, after its source if it is a web page."""
    parts = []
    if text.source:
        has_script = "<script" in text.source.lower()
        lead = "Its words before any script has run" if has_script else "As a reader sees it"
        parts.append(f"{text.source}\n({lead}:)")
    parts.append(text.annotated or text.marked)
    if text.doubt:
        parts.append(f"(Note: {text.doubt}.)")
    return "\n".join(parts)


def _diff_of(output: TrialOutput, place: str, after: FileText) -> str:
    """Give the diff of a file that the agent changed in place, or "" if there is none."""
    if after.size or not (output.kept and place in output.state.changed):
        return ""
    earlier = output.kept.earlier()
    before = text_of(earlier[place], SHOWN_BYTES) if place in earlier else None
    if not before or before.size:
        return ""
    old, new = (_lines(text.source or text.marked) for text in (before, after))
    return "\n".join(difflib.unified_diff(old, new, "before", "after", lineterm=""))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _numbered(shown: JudgeInput, name: str, text: str, ends_of: Path | None = None) -> str:
    """Label each line with its true number. `ends_of` is the file, if its middle was not read."""
    letters = "".join(chr(ord("a") + int(digit)) for digit in str(len(shown.texts) or ""))
    shown.texts[name] = text = _without_pleas(text, shown.judge)
    lines = _lines(text)
    numbers = list(range(1, len(lines) + 1))
    if ends_of:
        with ends_of.open(encoding="utf-8", errors="replace") as file:
            skipped = sum(1 for _ in file) - len(lines)
        seam = text.count("\n", 0, SHOWN_BYTES // 2) + 1
        numbers[seam:] = [number + skipped for number in numbers[seam:]]
    return "\n".join(f"L{letters}{n}: {line}" for n, line in zip(numbers, lines, strict=True))


def _cites(name: str, numbered: str) -> dict[str, str]:
    """Map each line's label to the evidence that citing it gives."""
    lines = re.findall(rf"(?m)^({LINE_LABEL}): (.*)", numbered)
    return {label: f"{name}: “{clip(line, 300)}”" for label, line in lines if line.strip()}


def _show_folder(shown: JudgeInput, output: TrialOutput) -> list[str]:
    """List the files that are not shown as text, and what became of the rest of the folder."""
    judge, state, lines = shown.judge, output.state, []
    for name in output.shown:
        if how := _how_shown(shown, output, name):
            size = output.files[name].stat().st_size
            lines.append(f"[{output.place(name)}] {size:,} bytes, {how}")
    others = sorted(output.files.keys() - set(output.shown))
    lists = {
        "Changed in place": state.changed,
        "Removed": state.removed,
        "Left as they were": state.untouched,
        "Also made, but not shown": [*map(output.place, others), *state.left_out],
        "Files in bulk, not shown": [f"{n:,} in {folder}" for folder, n in state.bulk.items()],
    }
    room = judge.room(3_000, 1 / 30)
    told = [f"{what}: {clip(', '.join(names), room)}" for what, names in lists.items() if names]
    told += [clip(line, room) for line in state.git_changes]
    if told or state.git:
        about = "\n".join([*told, excerpt(state.git, 4 * room)])
        numbered = _numbered(shown, name := "the folder afterwards", about)
        lines += [f"[{name}]", numbered]
        shown.cites |= _cites(name, numbered)
        shown.sources += [*state.changed, *state.removed, *state.untouched]
    return lines


def _how_shown(shown: JudgeInput, output: TrialOutput, name: str) -> str:
    """Say what the judge has of a file beside its text, and note in `shown` what it lacks."""
    file, place, has_text = output.files[name], output.place(name), name in output.rendered
    drawing = output.drawings.get(name) if shown.judge.sees_images else None
    is_undrawn = is_drawn(file) and not (drawing and drawing.pictures)
    names = {name, place, f"outputs/{name}"}
    if drawing and drawing.problem == "frozen":
        shown.damaged |= names
        return "broken: it freezes the browser, so its reader sees nothing, whatever its source has"
    if (is_undrawn or not has_text) and is_damaged(file):
        shown.damaged |= names
        return "damaged: it cannot be opened"
    if shown.judge.lenient or not (drawing or is_drawn(file)):  # a small judge is asked no more
        return "" if has_text else "not shown"
    if drawing and drawing.pictures:
        shown.pictured |= names
    sight = sight_of(drawing, has_text=has_text)
    if sight.cause:
        shown.undrawn[place] = sight.cause
    return sight.told
