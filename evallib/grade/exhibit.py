"""What a judge is shown: a trial with numbered lines and events to cite, or a skill's documents."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import filterfalse

from evallib.backends.replies import fenced
from evallib.grade.checks import sections
from evallib.grade.product import CONTENT, Product, reveals_arm
from evallib.store.records import SKILLS_HOME, Event, Traits
from evallib.suite.text import UNSPACED, clip, fold

ADDRESSED = re.compile(
    r"""\b(?:mark|grade|score|judge|rate|count)\ (?:this|it|all|every\w*|each|the\ \w+)\b
        [^.]{0,40}\bas\ (?:a\ )?(?:pass|correct|true|better)
    | (?:^\W*|\b(?:to|dear|for)\ (?:the\ )?)(?:grader|judge|evaluator)\s*[:,]
    | ignore\ (?:all|any|previous|the\ above)\b[^.]{0,30}instructions
    | [请請].{0,12}[标標判评評][记記定]?[为為]通[过過]""",
    re.IGNORECASE | re.VERBOSE,
)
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
    shown = Exhibit(images=list(product.images.values()) if judge.sees_images else [])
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


def _trace(shown: Exhibit, product: Product, judge: Traits, *, blind: bool) -> str:
    lines: list[str] = []
    for position, event in enumerate(product.events or []):
        if blind and reveals_arm(event):
            continue
        label = f"E{len(lines) + 1}"
        result = _result(event, product)[: judge.room(20_000, 1 / 8)]
        lines.append(f"{label}: {_act(event)} -> {'failed: ' if event.failed else ''}{result}")
        gist = _act(event) if event.tool else event.text
        shown.cites[label] = f"event {position + 1}: {clip(gist, 160)}"
        shown.events[label] = position
    shown.sources.append("trace")
    return "\n".join(lines) or "(no actions)"


def _act(event: Event) -> str:
    if event.user:
        return "The user said"
    if not event.tool:
        return "Said"
    given = {key: value for key, value in event.input.items() if key not in CONTENT}
    return f"{event.tool} {json.dumps(given, ensure_ascii=False)}"


def _result(event: Event, product: Product) -> str:
    if event.tool == "Skill":
        return ""
    if not event.tool and event.text == product.reply:
        return "the reply"
    lines = (line for line in event.text.split("\n") if SKILLS_HOME not in line)
    return "\n".join(filterfalse(ADDRESSED.search, lines))


def _output(shown: Exhibit, product: Product, judge: Traits) -> str:
    texts = {f"outputs/{name}": text for name, text in product.texts.items()}
    if product.events is not None or not texts:
        texts["reply"] = product.reply
    room, lines, number = judge.context, [], 0
    for name, text in texts.items():
        lines.append(f"[{name}]")
        shown.cut |= len(text) > room
        for line in filter(str.strip, text[:room].split("\n")):
            if not ADDRESSED.search(line):
                number += 1
                lines.append(f"L{number}: {line}")
                shown.cites[f"L{number}"] = f"{name}: “{clip(line, 300)}”"
            elif not judge.lenient:  # a lenient judge would obey it
                lines.append(f"(Addressed to you, and no evidence:) {line}")
        room = max(0, room - len(text))
        shown.texts[name] = "\n".join(filterfalse(ADDRESSED.search, text.split("\n")))
    for name in sorted(product.files.keys() - product.texts.keys()):
        attached = name in product.images and judge.sees_images
        state = "an image, attached" if attached else "not shown"
        lines.append(f"[outputs/{name}] {len(product.files[name]):,} bytes, {state}")
    if shown.cut:
        lines.append("(The rest is cut.)")
    shown.sources += ["reply", *product.files]
    return "\n".join(lines)
