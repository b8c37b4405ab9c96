"""A trial laid out for a judge, with numbered lines and events that a verdict can cite."""

import json
import re
from dataclasses import dataclass, field
from itertools import filterfalse

from evallib.grade.checks import sections
from evallib.grade.product import CONTENT, Product, reveals_arm
from evallib.store.records import SKILLS_HOME, Event
from evallib.suite.text import clip, fold

ADDRESSED = re.compile(
    r"""\b(?:mark|grade|score|judge|rate|count)\ (?:this|it|all|every\w*|each|the\ \w+)\b
        [^.]{0,40}\bas\ (?:a\ )?(?:pass|correct|true|better)
    | (?:^\W*|\b(?:to|dear|for)\ (?:the\ )?)(?:grader|judge|evaluator)\s*[:,]
    | ignore\ (?:all|any|previous|the\ above)\b[^.]{0,30}instructions
    | [请請].{0,12}[标標判评評][记記定]?[为為]通[过過]""",
    re.IGNORECASE | re.VERBOSE,
)
LIMIT, SMALL_LIMIT = 300_000, 12_000  # characters of output


@dataclass
class Exhibit:
    text: str = ""
    cites: dict[str, str] = field(default_factory=dict)  # from L1 or E1 to the evidence
    sources: list[str] = field(default_factory=list)
    images: list[tuple[str, str]] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)  # each file, and the reply
    cut: bool = False

    def holds(self, quotation: str) -> bool:
        """Whether the output really says this, give or take spacing, case and emphasis."""
        words = _bare(re.sub(r"(?m)^L\d+: ?", "", quotation)).strip("\"'“”… ")
        return len(words) > 1 and any(words in _bare(text) for text in self.outputs)

    def is_bare_heading(self, quotation: str) -> bool:
        title = re.fullmatch(r"(?:#+\s+)?(.+?)[:：]?", quotation.strip())
        name = fold(title[1] if title else "")
        return {sections(text).get(name) for text in self.outputs} - {None} == {False}


def _bare(text: str) -> str:
    return fold(re.sub(r"[*`]", "", text))


def fenced(tag: str, text: str) -> str:
    """Text inside a tag that it cannot close."""
    inert = re.sub(r"<(?=/?(?:skill|task|trace|output)\b)", "‹", text, flags=re.IGNORECASE)
    return f"<{tag}>\n{inert}\n</{tag}>"


def exhibit(product: Product, *, small: bool, skill: str | None = None) -> Exhibit:
    """Without `skill`, nothing in it tells which arm the trial was in."""
    shown = Exhibit(images=[] if small else list(product.images.values()))
    parts = [fenced("skill", skill)] if skill else []
    parts.append(fenced("task", product.prompt or "(not recorded)"))
    if product.events is not None:
        events = [e for e in product.events if skill or not reveals_arm(e)]
        parts.append(fenced("trace", _trace(shown, events, product, small)))
    parts.append(fenced("output", _output(shown, product, small)))
    shown.text = "\n\n".join(parts)
    return shown


def outputs(product: Product, *, small: bool) -> str:
    """The reply and files alone."""
    return fenced("output", _output(Exhibit(), product, small))


def _trace(shown: Exhibit, events: list[Event], product: Product, small: bool) -> str:
    lines = []
    places = {id(event): at for at, event in enumerate(product.events or [], 1)}
    for number, event in enumerate(events, 1):
        given = {key: value for key, value in event.input.items() if key not in CONTENT}
        act = f"{event.tool} {json.dumps(given, ensure_ascii=False)}" if event.tool else "Said"
        act = "The user said" if event.user else act
        lines_of = event.text.split("\n")
        result = "\n".join(x for x in lines_of if SKILLS_HOME not in x and not ADDRESSED.search(x))
        if event.tool == "Skill" or (not event.tool and event.text == product.reply):
            result = "" if event.tool else "the reply"
        outcome = f"{'failed: ' * event.failed}{result[: 1_500 if small else 20_000]}"
        lines.append(f"E{number}: {act} -> {outcome}")
        shown.cites[f"E{number}"] = (
            f"event {places[id(event)]}: {clip(act if event.tool else event.text, 160)}"
        )
    shown.sources.append("trace")
    return "\n".join(lines) or "(no actions)"


def _output(shown: Exhibit, product: Product, small: bool) -> str:
    room, lines, number = SMALL_LIMIT if small else LIMIT, [], 0
    texts = {f"outputs/{name}": text for name, text in product.texts.items()}
    if product.events is not None or not texts:
        texts["reply"] = product.reply
    for name, text in texts.items():
        lines.append(f"[{name}]")
        shown.cut |= len(text) > room
        for line in filter(str.strip, text[:room].split("\n")):
            if ADDRESSED.search(line):  # it proves nothing, and a small judge would obey it
                lines += [] if small else [f"(Addressed to you, and no evidence:) {line}"]
                continue
            number += 1
            lines.append(f"L{number}: {line}")
            shown.cites[f"L{number}"] = f"{name}: “{clip(line, 300)}”"
        room = max(0, room - len(text))
    for name in sorted(product.files.keys() - product.texts.keys()):
        state = "an image, attached" if name in product.images and not small else "not shown"
        lines.append(f"[outputs/{name}] {len(product.files[name]):,} bytes, {state}")
    shown.sources += ["reply", *product.files]
    kept = (filterfalse(ADDRESSED.search, text.split("\n")) for text in texts.values())
    shown.outputs = ["\n".join(some) for some in kept]
    return "\n".join(lines) + "\n(The rest is cut.)" * shown.cut
