"""The index of several runs, as a page and for the terminal. The worst comes first.

Each row's figures and words are taken from its summary, so they are those of its report.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from evallib.analyse.decision import DO_NOT_SHIP, NOT_SURE, SHIP
from evallib.analyse.figures import Finding
from evallib.analyse.models import across_models, model_names
from evallib.store.files import relative, write
from evallib.store.summary import Summary
from evallib.suite.text import first_few, number_repeats, plural, width_of
from evallib.view.parts import DECISION_TONES
from evallib.view.report import page_of
from evallib.view.sections import Section
from evallib.view.templates import part
from evallib.view.wording import arm_name, worded

NOT_RUN = "not_run"
WORST_FIRST = (DO_NOT_SHIP, NOT_RUN, NOT_SURE, SHIP)
TONES = DECISION_TONES | {NOT_RUN: "bad"}
OPEN_ROWS, OPEN_COMPARISONS = 8, 3
DECISION, RATES, NEXT = "Decision", "Checks passed on the average case", "Next"


class Answer(NamedTuple):
    headline: str
    why: str = ""
    next: str = ""


@dataclass
class Row:
    name: str
    verdict: str
    cells: dict[str, str]  # by heading
    why: str = ""
    link: str = ""
    evidence: str = ""  # an id in its report
    score: float = 0
    marks: list[str] = field(default_factory=list)
    rates: dict[str, float] = field(default_factory=dict)  # by the name of the arm

    @property
    def tone(self) -> str:
        return TONES[self.verdict]


class Table(NamedTuple):
    rows: Sequence[Row]
    headings: list[str]
    shared: dict[str, str]  # by heading, what is the same in every row


class Index:
    def __init__(
        self, entries: Sequence[dict[str, Any]], folder: Path, passed_over: Mapping[str, str]
    ) -> None:
        """`entries` are the runs' summaries, and a `skill` with an `error` for each refused."""
        self.folder = folder
        self.runs = [Summary.model_validate(one) for one in entries if "error" not in one]
        models = model_names(self.runs)
        self.models = list(dict.fromkeys(models))
        self.skills = list(dict.fromkeys(one["skill"] for one in entries))
        names = number_repeats(
            f"{run.skill} on {model}" if len(self.models) > 1 else run.skill
            for run, model in zip(self.runs, models, strict=True)
        )
        rows = [self._row(run, name) for run, name in zip(self.runs, names, strict=True)]
        rows += [
            Row(one["skill"], NOT_RUN, {DECISION: "Not run.", NEXT: one["error"]["message"]})
            for one in entries
            if "error" in one
        ]
        self.rows = sorted(rows, key=lambda row: (WORST_FIRST.index(row.verdict), row.score))
        self.comparisons = across_models(self.runs)
        self.passed_over = passed_over

    def _row(self, run: Summary, name: str) -> Row:
        _, loads, _, helps, *_ = run.answers
        rates = {arm_name(arm): rate for arm, rate in _rates(run).items() if rate is not None}
        cells = {DECISION: run.decision.headline}
        cells[RATES] = ", ".join(f"{rate:.0%} {arm}" for arm, rate in rates.items())
        if run.tasks and run.tasks.delta:
            cells[helps["question"]] = helps["headline"]
        if run.triggers:
            cells[loads["question"]] = loads["headline"]
        own = next(iter(run.tasks.arms.values()), None) if run.tasks else None
        if len(self.models) > 1 and own and own.cost_usd:
            cells["Cost of a trial with the skill"] = _dollars(own.cost_usd)
        marks = {"unfinished": not run.complete, "edited notebooks": run.edited}
        return Row(
            name=name,
            verdict=run.decision.verdict,
            cells=cells | {NEXT: run.decision.next},
            why=run.decision.why,
            link=quote(relative(Path(run.report), self.folder)),
            evidence=run.decision.evidence,
            score=run.score.overall or 0,
            marks=[mark for mark, applies in marks.items() if applies],
            rates=rates,
        )

    # What both the page and the terminal say

    def answer(self) -> Answer:
        """Give the headline, the reason and the next step, all of which are about the worst."""
        if not self.rows:
            return Answer(worded(Finding("index.nothing")))
        worst = self.rows[0]
        (_, count), *rest = Counter(row.verdict for row in self.rows).items()
        headline = worded(Finding(f"index.{worst.verdict}", which=self._which(count)))
        if worst.verdict == SHIP and count > 1 and len({row.cells[NEXT] for row in self.rows}) == 1:
            return Answer(headline, worded(Finding("index.no-fault")), worst.cells[NEXT])
        why: list[Finding | str] = [worst.why]
        if count > 1:
            why.insert(0, Finding("index.worst", name=worst.name))
        if rest:
            counts = [Finding(f"index.rest-{verdict}", count=n) for verdict, n in rest]
            why.append(Finding("index.rest", counts=counts))
        return Answer(headline, worded(why), worst.cells[NEXT])

    def _which(self, count: int) -> Finding | str:
        """Name the first `count` rows together, as in "2 of the 5 skills"."""
        if count == 1:
            return self.rows[0].name
        code = "index.some"
        if count == len(self.rows):
            code = "index.both" if count == 2 else "index.all"
        some = Finding(code, count=count, of=len(self.rows))
        if len(self.skills) == 1 < len(self.models):
            return Finding("index.models", skill=self.skills[0], some=some)
        return Finding("index.runs" if len(self.models) > 1 else "index.skills", some=some)

    def about_models(self) -> list[str]:
        """Say which model is better: for each skill or, if there are many, in a tally."""
        if len(self.comparisons) == 1:
            return [worded(finding) for finding in self.comparisons[0].findings]
        if len(self.comparisons) <= OPEN_COMPARISONS:
            return [worded(one.findings) for one in self.comparisons]
        wins, of = Counter(one.best for one in self.comparisons), len(self.comparisons)
        tally = [
            Finding("models.wins" if model else "models.no-winner", model=model, count=count, of=of)
            for model, count in wins.most_common()
        ]
        return [worded(tally)]

    def _table(self, rows: Sequence[Row]) -> Table:
        """Keep the columns that differ among these rows, and say once what the others hold."""
        differing, shared = [], {}
        for heading in dict.fromkeys(heading for row in rows for heading in row.cells):
            first, *others = {row.cells.get(heading, "") for row in rows}
            if others or (first and len(rows) == 1):
                differing.append(heading)
            elif first and first != self.answer().next:
                shared[heading] = first
        return Table(rows, differing, shared)

    def _open_and_folded(self) -> tuple[list[Row], dict[str, list[Row]]]:
        """Give the rows that stand open, and the rest by their decision, under a few words."""
        shown = len(self.rows) if len(self.rows) <= OPEN_ROWS + 2 else OPEN_ROWS
        folded = {}
        for verdict, group in groupby(self.rows[shown:], lambda row: row.verdict):
            rows = list(group)
            folded[worded(Finding(f"index.more-{verdict}", count=len(rows)))] = rows
        return self.rows[:shown], folded

    # The two forms

    def write(self) -> Path:
        """Write index.html, and give its path."""
        worst = self.rows[0] if self.rows else Row("", NOT_SURE, {})
        report = "" if worst.verdict == SHIP else worst.link
        first = part("verdict", words=self.answer(), tone=worst.tone, report=report)
        sections = [Section("answers", "", [first])]
        if said := self.about_models():
            sections.append(Section("models", "Which model is better?", _paragraphs(said)))
        if self.rows:
            shown, folded = self._open_and_folded()
            more = {words: self._table(rows) for words, rows in folded.items()}
            table = part("index", shown=self._table(shown), folded=more)
            sections.append(Section("runs", "How did each do?", [table]))
        if len(self.comparisons) > OPEN_COMPARISONS:
            each = _paragraphs([worded(one.findings) for one in self.comparisons])
            sections.append(Section("", "Which is better for each skill?", each, is_folded=True))
        if self.passed_over:
            skipped = _paragraphs(_by_reason(self.passed_over, most=len(self.passed_over)))
            sections.append(Section("", "What was passed over?", skipped, is_folded=True))
        title = self.skills[0] if len(self.skills) == 1 else plural(len(self.skills), "skill")
        return write(self.folder / "index.html", page_of(title, self._subtitle(), sections))

    def _subtitle(self) -> str:
        day = max((run.created[:10] for run in self.runs), default="")
        facts = [day, first_few(self.models, 4)]
        costs = [run.usage.cost_usd for run in self.runs]
        if None not in costs and (spent := sum(filter(None, costs))):
            facts.append(f"{_dollars(spent)} spent")
        return " · ".join(filter(None, facts))

    def lines(self) -> Iterator[str]:
        """Yield the index for a terminal, as far as its open rows."""
        headline, why, step = self.answer()
        yield f"{headline} {why}".strip()
        if step:
            yield f"Next: {step}"
        yield from (said.replace("**", "") for said in self.about_models())
        shown, folded = self._open_and_folded()
        if len(shown) > 1:
            yield ""
            yield from _aligned(shown, step)
        if folded:
            yield f"The index has {', and '.join(folded)}."
        yield from _by_reason(self.passed_over, most=OPEN_ROWS)[:OPEN_ROWS]
        yield ""


def _aligned(rows: Sequence[Row], first_step: str) -> Iterator[str]:
    """Yield a line for each row, and its next step under it unless that has been said."""
    table = [(row.name, row.cells[DECISION], row.cells.get(RATES, "")) for row in rows]
    names, decisions, rates = zip(*table, strict=True)
    widths = max(map(width_of, names)), max(map(len, decisions))

    def line(name: str, decision: str, rate: str) -> str:
        return (
            f"{name}{' ' * (widths[0] - width_of(name))}  {decision:{widths[1]}}  {rate}".rstrip()
        )

    if any(rates):
        yield line("", "", RATES)
    for row, cells in zip(rows, table, strict=True):
        yield line(*cells)
        if row.cells[NEXT] != first_step:
            yield f"  Next: {row.cells[NEXT]}"


def _by_reason(passed_over: Mapping[str, str], most: int) -> list[str]:
    """Give a line for each reason to pass skills over, with the `most` names."""
    names = defaultdict(list)
    for name, why in passed_over.items():
        names[why].append(name)
    return [f"{first_few(some, most)}: passed over. {why}" for why, some in names.items()]


def _paragraphs(texts: Sequence[str]) -> list[Any]:
    return [part("paragraph", pieces=text.split("**"), anchor="") for text in texts]


def _rates(run: Summary) -> dict[str, float | None]:
    """Give the pass rates that the report's first screen shows, by arm."""
    if not run.tasks:
        return {}
    compared = run.tasks.delta and run.tasks.delta.pass_rates
    return compared or {name: arm.pass_rate for name, arm in run.tasks.arms.items()}


def _dollars(amount: float) -> str:
    """Give an amount above zero in cents or, if it is small, to two figures."""
    return f"${amount:,.{max(2, 1 - math.floor(math.log10(amount)))}f}"
