"""What the model is shown when it writes or labels queries.

It never sees the description, nor a query that tuning keeps from the rewriter: a likeness of that
query could join the training set, and give it away.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress

from evallib.backends.replies import fenced
from evallib.improve.drafting.asking import LEAD, body_without_description
from evallib.improve.drafting.survey import ShownSkill, Survey
from evallib.measure.run import Run
from evallib.store.workspace import WorkspaceState
from evallib.suite.listing import ListingEntry
from evallib.suite.names import MODEL
from evallib.suite.queries import Query
from evallib.suite.text import are_new, clip, language, likeness
from evallib.suite.transcripts import mine

SKILL_ROOM = 20_000  # characters
MOST_RIVALS, MOST_EXAMPLES, MOST_TAKEN = 30, 20, 200
RIVAL_ROOM, EXAMPLE_ROOM, TAKEN_ROOM = 500, 600, 120  # characters of each
NAME = re.compile(r"[a-z0-9]+(?:[-:_][a-z0-9]+)*")  # what could be the name of a skill
LABELS = {"trigger": "needs it", "skip": "does not", "borderline": "unclear"}


class QueryContext:
    """The skill, its rivals, and the requests that show how its users write."""

    def __init__(self, run: Run) -> None:
        self.run, iteration = run, run.iteration
        self.body = body_without_description(run, run.writer.traits.room(SKILL_ROOM, 1 / 4))
        self.sides = WorkspaceState.of(run.workspace).sides | iteration.manifest.sides
        self.authors = [one for one in iteration.suite.queries if one.labelled_by != MODEL]
        shown = sorted(filter(self.may_show, self.authors), key=lambda query: query.key)
        self.examples = shown[:MOST_EXAMPLES]

    def may_show(self, query: Query) -> bool:
        return self.sides.get(query.key, query.split) not in ("validation", "test")

    @cached_property
    def rivals(self) -> list[ListingEntry]:
        """The nearest skills: those that name this one or that it names, then the most alike."""
        rivals, ours = self.run.iteration.rivals, self.run.iteration.entry
        scores = likeness(f"{ours.name} {ours.text}", [f"{one.name} {one.text}" for one in rivals])
        named = set(NAME.findall(f"{ours.text} {self.body}"))
        nearness = {
            one.name: (one.name in named or ours.name in NAME.findall(one.text), score)
            for one, score in zip(rivals, scores, strict=True)
        }
        return sorted(rivals, key=lambda one: nearness[one.name], reverse=True)[:MOST_RIVALS]

    @cached_property
    def real_requests(self) -> list[str]:
        """Masked requests from --transcripts, but none that the suite has as a hidden query."""
        skill = self.run.iteration.skill()
        assert skill
        real = [one.text for one in mine(self.run.settings.transcripts, skill, MOST_EXAMPLES)]
        hidden = [one.text for one in self.run.iteration.suite.queries if not self.may_show(one)]
        return list(compress(real, are_new(real, hidden)))

    @property
    def languages(self) -> str:
        """Say which languages to write in. Those of the Latin script are told by example."""
        texts = [*(query.text for query in self.authors), *self.real_requests]
        said = "Write in the languages of the requests above, in about the same shares."
        if not (self.examples or self.real_requests):
            said = "Write in the language of the skill's instructions."
        counts = Counter(map(language, texts or [self.body, self.run.iteration.entry.text]))
        for name, count in counts.most_common():
            if name not in ("English", "other"):
                said += f" Write about {count / counts.total():.0%} of the messages in {name}."
        return said

    @cached_property
    def for_labeller(self) -> str:
        """The opening of a prompt: the skill, its rivals and how the author labels."""
        rivals = (f"{one.name}: {clip(one.text, RIVAL_ROOM)}" for one in self.rivals)
        examples = (f"({LABELS[one.expect]}) {_example(one.text)}" for one in self.examples)
        # A short body may leave the skill's jobs to other documents, which the survey has read.
        surveyed = Survey.saved(self.run, ShownSkill.of(self.run)) or Survey()
        return (
            f"{LEAD}\n\n{fenced('skill', self.body)}\n\n{surveyed.use}".rstrip()
            + _section("The assistant has these other skills too", "others", rivals)
            + _section("The skill's author has labelled these requests", "labelled", examples)
        )

    def for_writer(self, taken: Sequence[Query]) -> str:
        """That opening, with real requests and the drafts that must not be repeated."""
        real = map(_example, self.real_requests)
        rest = [one for one in taken if self.may_show(one) and one not in self.examples]
        latest = (clip(one.text, TAKEN_ROOM) for one in rest[-MOST_TAKEN:])
        lead = "Real users sent these. Follow their style, and copy none of their names or facts"
        return (
            self.for_labeller
            + _section(lead, "real", real)
            + _section("We also have these, so find other situations", "taken", latest)
        )


def _example(text: str) -> str:
    """Shorten a request, and indent its later lines."""
    shown = text if len(text) <= EXAMPLE_ROOM else f"{text[:EXAMPLE_ROOM]}…"
    return shown.replace("\n", "\n  ")


def _section(lead: str, tag: str, items: Iterable[str]) -> str:
    """List some texts under a sentence, or give nothing if there are none."""
    listed = "\n".join(f"- {item}" for item in items)
    return f"\n\n{lead}:\n{fenced(tag, listed)}" if listed else ""
