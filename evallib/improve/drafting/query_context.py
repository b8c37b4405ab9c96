"""What the model is shown when it writes or labels queries.

It never sees the description, nor a query that tuning keeps from the rewriter: a likeness of that
query could join the training set, and give it away.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from evallib.backends.replies import fenced
from evallib.improve.drafting.asking import LEAD, body_without_description
from evallib.measure.run import Run
from evallib.store.workspace import WorkspaceState
from evallib.suite.listing import ListingEntry
from evallib.suite.names import MODEL
from evallib.suite.queries import Query
from evallib.suite.text import clip, digest, language, likeness, near_duplicates
from evallib.suite.transcripts import mine

SKILL_ROOM = 20_000  # characters
MOST_RIVALS, MOST_EXAMPLES, MOST_TAKEN = 30, 20, 200
RIVAL_ROOM, EXAMPLE_ROOM, TAKEN_ROOM = 500, 600, 120  # characters of each
LABELS = {"trigger": "needs it", "skip": "does not", "borderline": "unclear"}


class QueryContext:
    """The skill, its rivals, and the requests that show how its users write."""

    def __init__(self, run: Run) -> None:
        self.run, iteration = run, run.iteration
        self.body = body_without_description(run, run.writer.traits.room(SKILL_ROOM, 1 / 4))
        self.sides = WorkspaceState.of(run.workspace).sides | iteration.manifest.sides
        self.authors = [one for one in iteration.suite.queries if one.labelled_by != MODEL]

    def may_show(self, query: Query) -> bool:
        return self.sides.get(query.key, query.split) not in ("validation", "test")

    @cached_property
    def rivals(self) -> list[ListingEntry]:
        """The other skills that are most like this one, nearest first."""
        rivals, ours = self.run.iteration.rivals, self.run.iteration.entry
        theirs = [f"{one.name} {one.text}" for one in rivals]
        scores = likeness(f"{ours.name} {ours.text}", theirs)
        ranked = sorted(zip(rivals, scores, strict=True), key=lambda pair: -pair[1])
        return [rival for rival, _ in ranked[:MOST_RIVALS]]

    @cached_property
    def real_requests(self) -> list[str]:
        """Masked requests from --transcripts, but none that the suite has as a hidden query."""
        skill = self.run.iteration.skill()
        assert skill
        real = [one.text for one in mine(self.run.settings.transcripts, skill, MOST_EXAMPLES)]
        hidden = [one.text for one in self.run.iteration.suite.queries if not self.may_show(one)]
        repeats = {later for _, later in near_duplicates([*hidden, *real])}
        return [text for at, text in enumerate(real, len(hidden)) if at not in repeats]

    @property
    def languages(self) -> str:
        """Say which languages to write in. Those of the Latin script are told by example."""
        texts = [*(query.text for query in self.authors), *self.real_requests]
        said = "Write in the languages of the requests above, in about the same shares."
        if not any(map(self.may_show, self.authors)) and not self.real_requests:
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
        own = sorted(filter(self.may_show, self.authors), key=lambda query: digest(query.text))
        examples = (f"({LABELS[one.expect]}) {_example(one.text)}" for one in own[:MOST_EXAMPLES])
        return (
            f"{LEAD}\n\n{fenced('skill', self.body)}"
            + _section("The assistant has these other skills too", "others", rivals)
            + _section("The skill's author has labelled these requests", "labelled", examples)
        )

    def for_writer(self, taken: Sequence[Query]) -> str:
        """That opening, with real requests and the drafts that must not be repeated."""
        real = map(_example, self.real_requests)
        latest = [clip(one.text, TAKEN_ROOM) for one in taken if self.may_show(one)][-MOST_TAKEN:]
        lead = "Real users sent these. Follow their style, and copy none of their names or facts"
        return (
            self.for_labeller
            + _section(lead, "real", real)
            + _section("We have these already, so find other situations", "taken", latest)
        )


def _example(text: str) -> str:
    """Shorten a request, and indent its later lines."""
    shown = text if len(text) <= EXAMPLE_ROOM else f"{text[:EXAMPLE_ROOM]}…"
    return shown.replace("\n", "\n  ")


def _section(lead: str, tag: str, items: Iterable[str]) -> str:
    """List some texts under a sentence, or give nothing if there are none."""
    listed = "\n".join(f"- {item}" for item in items)
    return f"\n\n{lead}:\n{fenced(tag, listed)}" if listed else ""
