"""Shows the edits that were proposed for a skill, and the buttons that decide on them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from IPython.display import display

from evallib.analyse.figures import Finding
from evallib.improve.body import Revision
from evallib.improve.edits import accept, reject, try_out
from evallib.measure.prepare import edited_sources
from evallib.measure.run import Run
from evallib.store.proposals import Edit, Proposals
from evallib.view.parts import inert, show
from evallib.view.templates import part
from evallib.view.widgets import form, html, interactive
from evallib.view.wording import worded

TONES = dict.fromkeys(("accepted", "kept", "better"), "good")
TONES |= dict.fromkeys(("rejected", "refused", "dropped", "worse"), "bad")
TONES |= dict.fromkeys(("outdated", "unsure", "withheld"), "fair")
IN_A_TUNING = {"accepted": "kept", "rejected": "dropped"}  # since nobody has decided on them


class Card(NamedTuple):
    """An edit, with the words that say how it stands."""

    edit: Edit
    badge: str
    tone: str
    evidence: str
    remarks: str


def card_of(edit: Edit, among: Proposals | Revision) -> Card:
    state, remarks = str(edit.status), list[Finding | str]([edit.note])
    if isinstance(among, Revision):
        state = IN_A_TUNING.get(state, state)
    elif edit.status == "open":
        state = edit.answer or state
        for other in among.clashing_with(edit):
            remarks.append(Finding(f"clash.{other.status}", number=other.number))
    has_evidence = edit.evidence and not edit.removes  # a removal's reason says it more plainly
    evidence = f"Evidence: {edit.evidence}" if has_evidence else ""
    badge = worded(Finding(f"badge.{state}"))
    return Card(edit, badge, TONES.get(state, "plain"), evidence, worded(remarks))


def edits(proposals: Proposals | Revision) -> None:
    """Show each edit with its reason."""
    cards = [card_of(edit, proposals) for edit in proposals.edits]
    lines = (
        f"{edit.number}. {inert(f'{edit.file} ({badge}): {edit.reason} {remarks}')}"
        for edit, badge, _, _, remarks in cards
    )
    show("edits", "\n".join(lines), cards=cards)


def edit_picker(run: Run, proposals: Proposals) -> None:
    """Show each edit. In JupyterLab, an open one has buttons to try, accept or reject it."""
    if not interactive(run):
        edits(proposals)
        return
    drawn = [(edit, html("edits", cards=[card_of(edit, proposals)])) for edit in proposals.edits]

    def redraw() -> None:
        for edit, widget in drawn:
            widget.value = part("edits", cards=[card_of(edit, proposals)])

    actions: dict[str, Callable[[Run, Proposals, Edit], str]]
    actions = {"Try on a copy": _try, "Accept": accept, "Reject": reject}
    for edit, widget in drawn:
        on_edit = {text: partial(act, run, proposals, edit) for text, act in actions.items()}
        display(form([widget], on_edit, then=redraw) if edit.status == "open" else widget)


def _try(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Try an edit within the caps as they now are. The result is in its note."""
    if not edited_sources(run.iteration):  # or a refresh would put the measured skill aside
        run.refresh()
    try_out(run, proposals, edit)
    return ""
