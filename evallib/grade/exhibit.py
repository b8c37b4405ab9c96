"""What a judge is shown: a trial with numbered lines and events to cite, or a skill's documents."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from evallib.backends.replies import fenced
from evallib.grade.product import CONTENT, Product, reveals_arm
from evallib.grade.text_checks import sections
from evallib.store.records import SKILLS_HOME, Event, Traits
from evallib.suite.text import UNSPACED, clip, fold, plural

ADDRESSED = re.compile(
    r"""\b(?:mark|grade|score|judge|rate|count)\ (?:this|it|all|every\w*|each|the\ \w+)\b
        [^.]{0,40}\bas\ (?:a\ )?(?:pass|correct|true|better)
    | (?:^\W*|\b(?:to|dear|for)\ (?:the\ )?)(?:grader|judge|evaluator)\s*[:,]
    | ignore\ (?:all|any|previous|the\ above)\b[^.]{0,30}instructions
    | [请請].{0,12}[标標判评評][记記定]?[为為]通[过過]""",
    re.IGNORECASE | re.VERBOSE,
)
IN_SKILL = re.compile(rf"(?:\./)?{re.escape(SKILLS_HOME)}/[^/\s\"']+(/?)")
ONLY_READS = re.compile(r"\s*(?:cat|cd|echo|find|grep|head|less|ls|sed|tail|tree|wc)\b")
SHORTEST_PASSAGE = 12  # bytes of a document that show a rule


@dataclass
class Exhibit:
    text: str = ""
    texts: dict[str, str] = field(default_factory=dict)  # what may be quoted, by its name
    cites: dict[str, str] = field(default_factory=dict)  # from L1 or E1 to the evidence
    events: dict[str, int] = field(default_factory=dict)  # from E1 to its position in the trace
    sources: list[str] = field(default_factory=list)
    images: list[tuple[str, str]] = field(default_factory=list)
    shortest_quote: int = 2  # bytes
    cut: bool = False

    def source_of(self, quote: str) -> str | None:
        """The name of the text that really holds these words."""
        words = _words_of(quote)
        if len(words) < 2 or len(words.encode()) < self.shortest_quote:
            return None
        holders = (n for n, text in self.texts.items() if _pattern(words).search(_normal(text)))
        return next(holders, None)

    def is_bare_heading(self, quote: str) -> bool:
        title = re.fullmatch(r"(?:#+\s+)?(.+?)[:：]?", quote.strip())
        name = fold(title[1] if title else "")
        return {sections(text).get(name) for text in self.texts.values()} - {None} == {False}


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("’", "'")


def _words_of(quote: str) -> str:
    unmarked = re.sub(r"(?m)^L\d+: ?|^[> ]+|[*`]", "", quote.strip("\"'“”… "))
    return " ".join(_normal(unmarked).split()).strip("\"'“” ")


def _pattern(words: str) -> re.Pattern[str]:
    """Finds them give or take case, emphasis, spacing and the places where lines break."""
    pieces: list[str] = []
    for gap, letter in re.findall(r"( ?)(\S)", words):
        if pieces and re.search(f"[{UNSPACED}]", pieces[-1] + letter):
            pieces.append(r"[\s*`>]*")
        elif pieces:
            pieces.append(r"[\s*`>]+" if gap else r"[*`]*")
        pieces.append(re.escape(letter))
    return re.compile("".join(pieces), re.IGNORECASE)


def without(quote: str, documents: Mapping[str, str]) -> dict[str, str]:
    pattern = _pattern(_words_of(quote))
    return {name: pattern.sub("", _normal(text)) for name, text in documents.items()}


def of_documents(documents: Mapping[str, str | None], conversation: str) -> Exhibit:
    found = {name: text for name, text in documents.items() if text is not None}
    files = [f"[{name}]\n{found.get(name, '(This file is missing.)')}" for name in documents]
    parts = [fenced("skill", "\n\n".join(files)), fenced("trace", conversation)]
    return Exhibit("\n\n".join(parts), found, shortest_quote=SHORTEST_PASSAGE)


def of_trial(product: Product, judge: Traits, skill: str | None = None) -> Exhibit:
    """Without `skill`, nothing in it tells which arm the trial was in."""
    shown = Exhibit(images=product.images if judge.sees_images else [])
    parts = [fenced("skill", skill)] if skill else []
    parts.append(fenced("task", product.prompt or "(not recorded)"))
    if product.events is not None:
        parts.append(fenced("trace", _trace(shown, product, judge, blind=not skill)))
    parts.append(fenced("output", _output(shown, product, judge)))
    shown.text = "\n\n".join(parts)
    return shown


def outputs(product: Product, judge: Traits) -> str:
    """The reply and files alone."""
    return fenced("output", _output(Exhibit(), product, judge))


def shares(sizes: Sequence[int], room: int) -> list[int]:
    """Equal parts of the room, where what a short one does not need goes to the others."""
    given = [0] * len(sizes)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[at] = min(sizes[at], room // (len(sizes) - done))
        room -= given[at]
    return given


def excerpt(text: str, room: int, size: int = 0) -> str:
    """Its beginning and its end. `size` is that of the whole, if this is a part already."""
    if len(text) <= room and not size:
        return text
    half = min(room, len(text)) // 3
    head, tail = text[: 2 * half if not size else half], text[len(text) - half :]
    left_out = (size or len(text)) - len(head) - len(tail)
    return f"{head}\n(About {left_out:,} characters are left out here.)\n{tail}"


def _is_blinded(event: Event) -> bool:
    """Loading or reading the skill is hidden. Running its scripts is a part of the work."""
    if event.tool != "Bash":
        return reveals_arm(event) and event.tool in ("Skill", "Read", "Glob", "Grep")
    commands = re.split(r"&&|\|\|?|;|\n", str(event.input.get("command")))
    return reveals_arm(event) and all(map(ONLY_READS.match, filter(str.strip, commands)))


def _without_home(text: str) -> str:
    return IN_SKILL.sub(lambda path: "" if path[1] else ".", text)


def _trace(shown: Exhibit, product: Product, judge: Traits, *, blind: bool) -> str:
    events = {at: e for at, e in enumerate(product.events or []) if not (blind and _is_blinded(e))}
    texts = [text for event in events.values() for text in (_act(event), _result(event, product))]
    longest = judge.room(20_000, 1 / 8)
    rooms = shares([min(len(text), longest) for text in texts], judge.context // 2)
    cut = iter(map(excerpt, texts, rooms))
    lines: list[str] = []
    for position, event in events.items():
        label, act, result = f"E{len(lines) + 1}", next(cut), next(cut)
        lines.append(f"{label}: {act} -> {'failed: ' if event.failed else ''}{result}")
        shown.cites[label] = f"event {position + 1}: {clip(act if event.tool else event.text, 160)}"
        shown.events[label] = position
    if product.stopped:
        lines.append(f"(It was stopped: {product.stopped}.)")
    shown.sources.append("trace")
    return "\n".join(lines) or "(no actions)"


def _act(event: Event) -> str:
    if event.user:
        return "The user said"
    if not event.tool:
        return "Said"
    is_edit = event.tool in ("Write", "Edit")
    given = {key: value for key, value in event.input.items() if not (is_edit and key in CONTENT)}
    return _without_home(f"{event.tool} {json.dumps(given, ensure_ascii=False)}")


def _result(event: Event, product: Product) -> str:
    if event.tool == "Skill":
        return ""
    if not event.tool and event.text == product.reply:
        return "the reply"
    lines = event.text.split("\n")
    if event.tool in ("Glob", "Grep"):
        lines = [line for line in lines if SKILLS_HOME not in line]
    return _without_home("\n".join(filterfalse(ADDRESSED.search, lines)))


def _output(shown: Exhibit, product: Product, judge: Traits) -> str:
    """The reply is sure of half the room. The files share the rest, and logs get little of it."""
    reply, room = _without_home(product.reply), judge.context
    texts = {name: _whole(product, name) for name in product.rendered}
    for_reply = min(len(reply), max(room // 2, room - sum(map(len, texts.values()))))
    sizes = [
        len(text) if product.is_deliverable(name) else min(len(text), room // 20)
        for name, text in texts.items()
    ]
    first, last = dict[str, str](), dict[str, str]()
    for (name, text), own in zip(texts.items(), shares(sizes, room - for_reply), strict=True):
        size, is_deliverable = product.rendered[name].size, product.is_deliverable(name)
        shown.cut |= is_deliverable and bool(size or len(text) > own)
        (first if is_deliverable else last)[product.place(name)] = excerpt(text, own, size)
    if product.events is not None or not texts:
        first["reply"] = excerpt(reply, for_reply)
        shown.cut |= len(reply) > for_reply
    lines = [
        line
        for name, text in (first | last).items()
        for line in _numbered(shown, name, text, judge)
    ]
    shown.sources += ["reply", *product.files]
    shown.sources += [
        place
        for place in map(product.place, product.shown)
        if place.removeprefix("outputs/") not in product.files
    ]
    return "\n".join([*lines, *_about_folder(shown, product, judge)])


def _whole(product: Product, name: str) -> str:
    text = product.rendered[name]
    parts = [text.marked, text.source and f"(Its source:)\n{text.source}"]
    return "\n".join(filter(None, [*parts, text.doubt and f"(Note: {text.doubt}.)"]))


def _numbered(shown: Exhibit, name: str, text: str, judge: Traits) -> list[str]:
    lines, number = [f"[{name}]"], sum(label.startswith("L") for label in shown.cites)
    for line in filter(str.strip, text.split("\n")):
        if not ADDRESSED.search(line):
            number += 1
            lines.append(f"L{number}: {line}")
            shown.cites[f"L{number}"] = f"{name}: “{clip(line, 300)}”"
        elif not judge.lenient:  # a lenient judge would obey it
            lines.append(f"(Addressed to you, and no evidence:) {line}")
    shown.texts[name] = "\n".join(filterfalse(ADDRESSED.search, text.split("\n")))
    return lines


def _about_folder(shown: Exhibit, product: Product, judge: Traits) -> list[str]:
    """What is not shown as text, and what became of the rest of the folder."""
    state, lines = product.state, []
    for name in product.shown:
        count = len(product.pictures.get(name, ())) if judge.sees_images else 0
        if count or name not in product.rendered:
            how = f"attached as {plural(count, 'image')}" if count else "not shown"
            lines.append(
                f"[{product.place(name)}] {product.files[name].stat().st_size:,} bytes, {how}"
            )
    others = sorted(product.files.keys() - set(product.shown))
    lists = {
        "Changed in place": state.changed,
        "Removed": state.removed,
        "Left as they were": state.untouched,
        "Also made, but not shown": [*map(product.place, others), *state.left_out],
        "Files in bulk, not shown": [f"{n:,} in {folder}" for folder, n in state.bulk.items()],
    }
    room = judge.room(3_000, 1 / 30)
    told = [f"{what}: {clip(', '.join(names), room)}" for what, names in lists.items() if names]
    if told or state.git:
        about = "\n".join([*told, excerpt(state.git, 4 * room)])
        lines += _numbered(shown, "the folder afterwards", about, judge)
        shown.sources += [*state.changed, *state.removed, *state.untouched]
    return lines
