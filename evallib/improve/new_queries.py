"""Drafts varied queries. A second call labels each, without seeing the label that was meant."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

from evallib.backends.replies import fenced
from evallib.improve.drafts import about_skill, body_alone, lists, texts_in, yes_or_no
from evallib.improve.rewrite import pastes
from evallib.measure.run import Run
from evallib.store.drafts import MODEL
from evallib.suite.names import Label
from evallib.suite.queries import Query
from evallib.suite.text import clip, fold, language, near_duplicates, plural
from evallib.suite.transcripts import mine

PASSES, PER_CALL, RIVALS, EXAMPLES = 5, 5, 3, 8
SPARE = 1.3  # some drafts will repeat others, or be disputed
WANTED = {
    "direct": "ask plainly for the job that the skill does",
    "synonym": "ask for that job in everyday words, none of them from its instructions",
    "implicit": "tell of a problem that the skill would solve, without naming the job",
    "mixed": "ask for that job together with a second, different one",
}
NEARBY = {  # the jobs that near misses ask for
    "similar": "use the same words as this skill but are quite different work",
    "boundary": "belong to the same field, but which this skill does not do",
}
ELSEWHERE = {
    "unrelated": "ask for help with an everyday office or programming job",
    "irrelevant": "are about cooking, travel or sport",
}
SCENARIOS = {"mixed": "edge", "similar": "failure", "boundary": "failure"}
WRITERS = (
    "is in a hurry",
    "is new to this work",
    "is an expert",
    "gives some background",
    "is casual",
)


class _Wish(NamedTuple):
    blank: Query
    wording: str
    lead: str = ""  # negatives get no view of the skill, since a small model would only echo it


def _blank(kind: str, rival: str | None = None) -> Query:
    label: Label = "trigger" if kind in WANTED else "skip"
    scenario = SCENARIOS.get(kind, "representative")
    return Query(
        text="", expect=label, kind=kind, scenario=scenario, rival=rival, labelled_by=MODEL
    )


def calls_for(count: int) -> int:
    """Roughly."""
    return count and len(NEARBY) + math.ceil(count * (SPARE + 0.5))


def tongues(run: Run, texts: Sequence[str]) -> list[str]:
    """Ways to name the suite's languages. Only the script is known, so an example stands in."""
    examples = {language(text): text for text in texts or [body_alone(run)[:300]]}
    return [
        f"Write in the same language as this: “{clip(text, 80)}”"
        if name in ("English", "other")
        else f"Write in {name}."
        for name, text in examples.items()
    ]


def new_queries(
    run: Run, known: Sequence[Query], count: int, *, labelled: bool = False
) -> list[Query]:
    """Up to `count`, to balance the labels. With `labelled`, borderline ones do not count."""
    have = Counter(query.expect for query in known)
    positives = min(
        count, max(0, round((have["trigger"] + have["skip"] + count) / 2) - have["trigger"])
    )
    short: Counter[str] = Counter(trigger=positives, skip=count - positives)
    found: list[Query] = []
    for number in range(PASSES):
        if not +short:
            break
        drafts = _fresh(run, [*known, *found], _drafted(run, [*known, *found], short, number))
        if not drafts:
            break
        checked = list(zip(drafts, _second_labels(run, drafts), strict=True))
        for draft, label in sorted(checked, key=lambda pair: pair[0].expect != pair[1]):
            if short[draft.expect] <= 0:
                continue
            if label != draft.expect:
                found.append(Query(text=draft.text, expect="borderline", labelled_by=MODEL))
            else:
                found.append(draft)
            if label == draft.expect or not labelled:
                short[draft.expect] -= 1
    return found


def _drafted(run: Run, known: Sequence[Query], short: Counter[str], number: int) -> list[Query]:
    about, asks = about_skill(run), []
    wishes = {
        "trigger": [_Wish(_blank(kind), wording, about) for kind, wording in WANTED.items()],
        "skip": list(_near_misses(run, about, number)) if short["skip"] > 0 else [],
    }
    languages = tongues(run, [query.text for query in run.iteration.suite.queries])
    for label, some in wishes.items():
        if (wanted := math.ceil(SPARE * short[label])) <= 0:
            continue
        calls = max(min(wanted, len(some)), math.ceil(wanted / PER_CALL))
        for at, wish in enumerate(islice(cycle(some), calls)):
            each, turn = math.ceil(wanted / calls), at + at // len(some) + number
            manner = f"The user {WRITERS[turn % len(WRITERS)]}. {languages[turn % len(languages)]}"
            asks.append((wish.blank, each, _prompt(run, wish, each, manner, known)))
    found = lists(run, "queries", "messages", str, [prompt for _, _, prompt in asks], number)
    by_ask = [
        [blank.model_copy(update={"text": text}) for text in texts_in(items)[:each]]
        for (blank, each, _), items in zip(asks, found, strict=True)
    ]
    return [draft for row in zip_longest(*by_ask) for draft in row if draft]  # every kind in turn


def _near_misses(run: Run, about: str, number: int) -> Iterator[_Wish]:
    asked = [
        f"{about}Name {3 + number} other jobs that {how}, each in under ten words."
        for how in NEARBY.values()
    ]
    jobs = [texts_in(some)[number:] for some in lists(run, "other jobs", "jobs", str, asked)]
    groups = [
        [_Wish(_blank(kind), f"ask for this: {clip(job, 200)}") for job in some[:3]]
        for kind, some in zip(NEARBY, jobs, strict=True)
    ]
    rivals = run.iteration.rivals[:RIVALS]
    groups.append(
        [_Wish(_blank("similar", r.name), f"ask for this: {r.description}") for r in rivals]
    )
    groups.append([_Wish(_blank(kind), wording) for kind, wording in ELSEWHERE.items()])
    return (wish for row in zip_longest(*groups) for wish in row if wish)


def _prompt(run: Run, wish: _Wish, count: int, manner: str, known: Sequence[Query]) -> str:
    prompt = (
        f"{wish.lead}Write {plural(count, 'message')} that a user might type to an AI assistant, "
        f"which {wish.wording}. Keep each under 30 words, with a concrete detail of its own. "
        f"{manner}"
    )
    if alike := [clip(one.text, 80) for one in known if one.expect == wish.blank.expect][
        -EXAMPLES:
    ]:
        prompt += f"\nThese are taken, so differ from them: {'; '.join(alike)}"
    if wish.lead and (skill := run.iteration.skill()):
        real = [clip(one.text, 120) for one in mine(run.settings.transcripts, skill, EXAMPLES)]
        prompt += f"\nReal users write like this: {'; '.join(real)}" if real else ""
    return f"{prompt}\n"


def _fresh(run: Run, known: Sequence[Query], drafts: Sequence[Query]) -> list[Query]:
    """Without repeats, echoes of a rival's description, and those that name the skill."""
    repeats = {later for _, later in near_duplicates([query.text for query in (*known, *drafts)])}
    name = fold(run.iteration.manifest.listed_as)
    return [
        query
        for at, query in enumerate(drafts, len(known))
        if at not in repeats and not ("-" in name and name in fold(query.text))
        if not any(pastes(query.text, rival.description) for rival in run.iteration.rivals)
    ]


def _second_labels(run: Run, drafts: Sequence[Query]) -> list[str]:
    about = about_skill(run)
    if rivals := run.iteration.rivals[:RIVALS]:
        others = "\n".join(f"- {clip(rival.description, 200)}" for rival in rivals)
        about += f"Other skills of that assistant do these jobs:\n{others}\n\n"
    question = "Does this request need the very job that those instructions are for?"
    asked = [f"{about}{fenced('task', draft.text)}\n\n{question}" for draft in drafts]
    labels = {True: "trigger", False: "skip", None: "borderline"}
    return [labels[answer] for answer in yes_or_no(run, "labelling", asked)]
