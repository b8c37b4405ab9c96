"""What a check with no `file` reads: the agent's messages, or its trace.

An agent may announce its work, answer, call a tool and sign off, so its last message alone is not
its answer, and all its messages together are no JSON document.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from evallib.grade.product import Product
from evallib.rendering import Text
from evallib.store.calls import without_skill_text
from evallib.store.records import Event
from evallib.suite.text import word_count

LONGEST_PREAMBLE = 40  # words
LOOKING = ("Read", "Glob", "Grep", "Bash", "Skill")
OPENS_AS = {
    "json": re.compile(r"(?:```\w*\n)?\s*(?:\{|\[\s*(?:[][{\"\d-]|true|false|null))"),
    "csv": re.compile(r"(?:```\w*\n)?[^\n]*[,;\t][^\n]*\n[^\n]*[,;\t]"),
}


def _events(product: Product, *, every_turn: bool) -> list[Event]:
    """From the user's last message, or from the start, to the reply."""
    events = list(product.events or [])
    users = [at for at, event in enumerate(events) if event.user]
    if users and not every_turn:
        events = events[users[-1] + 1 :]
    spoken = [event.text.strip() for event in events if _is_message(event)]
    if product.reply.strip() and spoken[-1:] != [product.reply.strip()]:
        events.append(Event(text=product.reply))
    return events


def _is_message(event: Event) -> bool:
    return not event.tool and not event.user


def messages(product: Product, *, every_turn: bool = False) -> list[str]:
    """What the agent said since the user's last message, or in every turn."""
    if not every_turn and was_cut_short(product):
        return []
    return [event.text for event in _events(product, every_turn=every_turn) if _is_message(event)]


def with_turn_before(product: Product) -> Product | None:
    """Without the simulated user's last turn, if the agent said only a few words after it.

    Those may be a sign-off, once work that it had delivered was approved.
    """
    events = list(product.events or [])
    users = [at for at, event in enumerate(events) if event.user]
    if not users or events.pop(users[-1]) not in product.simulated or product.stopped:
        return None
    is_brief = sum(map(word_count, messages(product))) <= LONGEST_PREAMBLE
    return replace(product, events=events) if is_brief else None


def was_cut_short(product: Product) -> bool:
    """Whether it was stopped when it had only announced its work."""
    return bool(product.stopped) and not answers(product)


def joined(texts: list[str]) -> Text:
    """An empty heading stands between them, so that a message fills no section of the last."""
    return Text("\n\n".join(texts), "\n\n#\n\n".join(texts))


def in_form(product: Product, kind: str) -> str:
    """The last message that opens as JSON or as a table does, or else the last of all."""
    said = standing_alone(product) or [""]
    return next(filter(OPENS_AS[kind].match, reversed(said)), said[-1])


def _with_next(product: Product) -> list[tuple[Event, Event | None]]:
    """Each message since the user's last, and what follows it."""
    events = _events(product, every_turn=False)
    pairs = zip(events, [*events[1:], None], strict=False)
    return [(event, following) for event, following in pairs if _is_message(event)]


def answers(product: Product) -> list[str]:
    """Its messages, but for a few words that only announce a call which changes nothing."""
    return [one.text for one, following in _with_next(product) if not _is_preamble(one, following)]


def standing_alone(product: Product) -> list[str]:
    """Those that may be the whole answer: not a few words after which it went on looking."""
    return [
        one.text
        for one, following in _with_next(product)
        if not (following and following.tool in LOOKING and _is_preamble(one, following))
    ]


def _is_preamble(message: Event, following: Event | None) -> bool:
    if not following or not following.tool or word_count(message.text) > LONGEST_PREAMBLE:
        return False
    return not following.changed and following.tool not in ("Write", "Edit")


def for_script(product: Product) -> str:
    """A script may parse it, so an answer in JSON stands alone."""
    if OPENS_AS["json"].match(answer := in_form(product, "json")):
        return answer
    return "\n\n".join(answers(product))


def trace(product: Product, *, attempts: bool) -> str:
    """The agent's own work, an event a line, and the names of its outputs."""
    lines = (event.model_dump_json(exclude_defaults=True) for event in _work(product, attempts))
    return "\n".join([*lines, *product.files])


def _work(product: Product, attempts: bool) -> Iterator[Event]:
    for event in product.events or []:
        if not event.user and (attempts or not event.failed):
            yield without_skill_text(event, product.skill_lines)
