"""What an author has typed and chosen in the editor of queries."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve import growing
from evallib.improve.editing.queries import QueryChange, save_queries
from evallib.improve.editing.saving import editing
from evallib.settings import Settings
from evallib.store.proposals import Drafts
from evallib.suite.names import MODEL, Label
from evallib.suite.queries import MAX_LENGTH, Query
from evallib.suite.text import clip, fold, plural
from evallib.suite.transcripts import Request
from evallib.view.editors.state import Editor, Line


@dataclass(eq=False, kw_only=True)
class QueryLine(Line):
    query: Query  # as it was read or offered
    text: str
    label: Label | None  # None on a mined request that has not been labelled

    @classmethod
    def of(cls, query: Query, **fields: Any) -> "QueryLine":
        usual: dict[str, Any] = {"identity": query.key, "label": query.expect, "text": query.text}
        return cls(query=query, is_draft=query.labelled_by == MODEL, **usual | fields)

    @property
    def words(self) -> str:
        return self.text

    def edit(self, **changes: Any) -> None:
        vars(self).update(changes, choice="keep")

    @property
    def change(self) -> QueryChange:
        return QueryChange(self.query if self.source == "suite" else None, self._edited())

    def _edited(self) -> Query | None:
        text = self.text.strip()
        if self.choice == "drop" or (not text and self.source == "new"):
            return None
        name = repr(clip(text or self.query.text, 50))
        if not text:
            raise InputError(f"Nothing was saved, as {name} is now empty. Delete it, or undo that.")
        if not self.label:
            raise InputError(f"Nothing was saved, as {name} has no label. Choose one.")
        if len(text) > MAX_LENGTH:
            cause = f"{name} is over the limit of {MAX_LENGTH:,} characters"
            raise InputError(f"Nothing was saved, as {cause}. Shorten it.")
        changes: dict[str, Any] = {"text": text, "expect": self.label}
        if self.label != self.query.expect:
            changes |= {"kind": None, "scenario": None, "rival": None, "threshold": None}
        if self.is_draft:
            changes["labelled_by"] = None
        return self.query.model_copy(update=changes)


class QueryEditor(Editor[QueryLine]):
    page_size = 10

    def __init__(
        self, settings: Settings, drafts: Sequence[Query] = (), mined: Sequence[Request] = ()
    ) -> None:
        self.drafts = drafts
        self.mined = mined
        super().__init__(settings)

    def _read(self, drafts: Drafts) -> list[QueryLine]:
        offered = [QueryLine.of(query, source="draft") for query in self.drafts]
        for request in self.mined:
            query = Query(text=request.text[:MAX_LENGTH], expect="borderline")
            note = "the skill loaded" if request.fired else "the skill did not load"
            offered.append(QueryLine.of(query, source="mined", label=None, note=note))
        known = {query.key for query in (*self.suite.queries, *drafts.former_queries)}
        known.update(drafts.dismissed)
        lines = []
        for line in offered:
            if line.query.key not in known:
                known.add(line.query.key)
                line.offer = line.query.key
                lines.append(line)
        seen = Counter[str]()  # a file may have one query twice
        for query in self.suite.queries:
            seen[query.key] += 1
            lines.append(QueryLine.of(query, source="suite", identity=(query.key, seen[query.key])))
        held_out = {fold(case.prompt) for case in self.held_out}
        return [line for line in lines if fold(line.text) not in held_out]

    @property
    def not_shown(self) -> str:
        count = len(self.suite.queries) - sum(line.source == "suite" for line in self.lines)
        return f"{plural(count, 'query')} with the prompt of a held-out case." if count > 0 else ""

    def add(self) -> QueryLine:
        blank = Query(text="", expect="trigger")
        return self.put_first(QueryLine.of(blank, source="new", identity=object(), choice="keep"))

    def _write(self, lines: list[QueryLine]) -> Path | None:
        changes = [line.change for line in lines]
        needed = [change for change in changes if change.before != change.after]
        with editing(self.settings) as (skill, suite, files):
            file = save_queries(skill, suite, needed, files) if needed else None
        growing.forget(self.workspace, [line.query for line in lines], [])
        return file

    def _outcome(self) -> str:
        return f"The suite has {plural(len(self.suite.queries), 'query')}."
