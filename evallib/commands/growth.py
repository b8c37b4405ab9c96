"""What `grow` says of its drafts: what each case tests, what its pilot showed, and the coverage."""

from collections.abc import Iterator
from typing import Any

from evallib.improve.drafting.pilot import Piloted
from evallib.measure.run import Run
from evallib.store.links import SkillMap, passages_in, ties_for
from evallib.store.pilots import Pilot, Pilots
from evallib.store.proposals import Drafts
from evallib.suite.passages import Passage
from evallib.suite.text import clip, plural

SHOWN_AS = {"trigger": "should load", "skip": "should not", "borderline": "borderline"}
WIDTH = 100  # characters of a prompt or a passage that are shown
MOST_UNTESTED = 5  # passages that are named


def as_json(drafts: Drafts) -> dict[str, Any]:
    cases = [
        case.as_written() | {"file_contents": case.files | case.script_files}
        for case in drafts.cases
    ]
    return {"queries": [query.as_written() for query in drafts.queries], "cases": cases}


class Growth:
    """The drafts that a command offers, set beside the suite that they would join."""

    def __init__(self, run: Run, drafts: Drafts, piloted: Piloted) -> None:
        self.drafts, self.piloted = drafts, piloted
        iteration = run.iteration
        passages, ties = passages_in(iteration), ties_for(iteration, run.workspace)
        grown = iteration.suite.model_copy(update={"cases": list(iteration.suite.cases)})
        added = Drafts(cases=drafts.cases).add_to(grown)
        after = SkillMap(passages, grown, ties)
        self.before, self.after = SkillMap(passages, iteration.suite, ties).coverage, after.coverage
        self.tested: list[dict[Passage, str]] = [  # for each case, with the words that it quotes
            {one.passage: one.check.rule for one in after.links if one.check.case == case.id}
            for case in added
        ]
        self.untested = after.untested
        # A draft's first check asks whether the task got done, and needs no passage.
        firsts = {(case.id, check.text) for case in added for check in case.assertions[:1]}
        self.untied = sum((one.case, one.text) not in firsts for one in after.untied)
        self.pilots = list(map(Pilots.of(run.workspace).showed, drafts.cases))

    def as_json(self) -> dict[str, Any]:
        document = as_json(self.drafts)
        for row, passages, pilot in zip(document["cases"], self.tested, self.pilots, strict=True):
            row["tests"] = [{"file": p.file, "line": p.line, "text": p.text} for p in passages]
            row["pilot"] = pilot and pilot.model_dump(exclude={"draft", "status", "reason"})
        return document | {
            "dropped": list(map(_set_aside, self.piloted.having("dropped"))),
            "unfinished": list(map(_set_aside, self.piloted.having("unfinished"))),
            "lacking": self.piloted.cures,
            "coverage": {"before": self.before._asdict(), "after": self.after._asdict()},
            "complete": not self.piloted.stopped_by,
        }

    def lines(self) -> Iterator[str]:
        for query in self.drafts.queries:
            yield _row(SHOWN_AS[query.expect], clip(query.text, WIDTH))
        for case, passages, pilot in zip(self.drafts.cases, self.tested, self.pilots, strict=True):
            yield _row("case", clip(case.prompt, WIDTH))
            for passage, rule in passages.items():
                yield _row("  tests", clip(f"{passage.place} {rule or passage.text}", WIDTH))
            for fault in pilot.mended if pilot else ():
                yield _row("  mended", clip(fault, 3 * WIDTH))
            yield _row(
                "  pilot", pilot.in_words if pilot else "It has not been tried as it is now."
            )
        for pilot in self.piloted.having("dropped"):
            yield _row("dropped", clip(pilot.draft.prompt, WIDTH))
            yield _row("  because", clip(pilot.reason, 3 * WIDTH))
        yield from self.piloted.cures
        if self.drafts.cases and self.after.passages:
            yield from self._coverage()

    def _coverage(self) -> Iterator[str]:
        yield (
            "Passages that tell the agent what to do, and have a check: "
            f"{self.after.tested} of {self.after.passages} with these cases, and "
            f"{self.before.tested} without them."
        )
        for passage in self.untested[:MOST_UNTESTED]:
            yield _row("no check yet", clip(f"{passage.place} {passage.text}", WIDTH))
        if self.untied and self.untested:
            yield (
                f"There may be more: for {plural(self.untied, 'check')} with no `rule`, the next "
                "run has a model find the passage."
            )


def _row(label: str, text: str) -> str:
    return f"  {label:<16}{text}"


def _set_aside(pilot: Pilot) -> dict[str, Any]:
    return {"prompt": pilot.draft.prompt, "reason": pilot.reason, "mended": pilot.mended}
