"""`propose`: suggest edits from the map and from a model, then try, apply or reject them."""

import tempfile
from pathlib import Path

from evallib.commands import Outcome, dry
from evallib.commands.steps import existing
from evallib.errors import InputError
from evallib.improve import edits, proposer
from evallib.measure import estimates, plan
from evallib.measure.model_choice import chosen_agent
from evallib.measure.open_run import reopen_to_propose
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.proposals import Edit, Proposals
from evallib.view.proposals import card_of


def propose(settings: Settings) -> Outcome:
    """Ask for edits and act on them. Whoever writes them, the iteration's model tries them."""
    with existing(settings, settings.iteration or Path(), reopen_to_propose) as run:
        proposals = Proposals.current(run.iteration)
        is_acting = settings.apply or settings.try_first or settings.edit or settings.reject
        is_asking = not (is_acting and proposals.edits)
        if is_asking and not run.writer_choice.backend:  # another tool's workspace names none
            proposer.question(run)  # raises if there is nothing to learn from
            run.writer_choice = chosen_agent(settings)
        if settings.dry_run:
            asking = proposer.estimate(run) if is_asking else []
            chosen = _chosen(settings, proposals)
            if is_asking and not proposals.edits:
                chosen = proposer.removals_for(run.iteration)
            return dry(plan.announce(run, *asking, *_trial_work(run, chosen)))
        if is_asking:
            proposals = proposer.ask_for_edits(run)
        chosen = _chosen(settings, proposals)
        plan.announce(run, *_trial_work(run, chosen))
        run.agreed = True
        said = [edits.reject(run, proposals, edit) for edit in proposals.pick(settings.reject)]
        if settings.try_first:
            said += [line for edit in chosen for line in _try(run, proposals, edit)]
        elif settings.apply and settings.edit:
            said += edits.accept_all(run, proposals, chosen)
        elif settings.apply:
            said += [why for edit in chosen if (why := _why_not_applied(run, edit))]
            harmless = [edit for edit in chosen if not _why_not_applied(run, edit)]
            said += edits.accept_all(run, proposals, harmless, skipping=True)
    lines = []
    for edit in proposals.edits:
        card = card_of(edit, proposals)
        lines.append(f"\n{edit.number}. {edit.file} ({card.badge}): {edit.reason}")
        details = [card.evidence, *edit.diff, card.remarks]
        lines += [f"   {line}" for line in details if line]
    todo = "Try an edit with --try-first --edit N, and take it with --apply --edit N."
    closing = said or [todo if proposals.open else "There is no open edit."]
    rows = [edit.model_dump() | {"diff": "\n".join(edit.diff)} for edit in proposals.edits]
    document = {"model": proposals.model, "edits": rows, "notes": said}
    return Outcome(document, "\n".join([*lines, "", *closing]))


def _chosen(settings: Settings, proposals: Proposals) -> list[Edit]:
    rejected = proposals.pick(settings.reject)
    return proposals.pick(settings.edit) or [e for e in proposals.open if e not in rejected]


def _try(run: Run, proposals: Proposals, edit: Edit) -> list[str]:
    """Try one edit. If it cannot be made, stop only if --edit asked for it by number."""
    try:
        edits.try_out(run, proposals, edit)
        if not run.settings.apply:
            return []
        return [_why_not_applied(run, edit) or edits.accept(run, proposals, edit)]
    except InputError as fault:
        if run.settings.edit:
            raise
        return [str(fault)]


def _why_not_applied(run: Run, edit: Edit) -> str:
    cure = f"To take it all the same, use --apply --edit {edit.number}."
    if edit.answer == "worse":
        return f"Edit {edit.number} did worse, so it was not applied. {cure}"
    if edit.answer == edits.WITHHELD:
        return f"Edit {edit.number} could be worse, so it was not applied. {cure}"
    if edit.removes and edit.answer not in edits.DOES_AS_WELL:
        cause = "its try could not show that" if edit.answer else "only --try-first can show that"
        removal = f"Edit {edit.number} removes a passage, and {cause} the skill does as well"
        return f"{removal}, so it was not applied. {cure}"
    if edit.answer == "unsure" and (edit.gain or 0) < 0 and run.iteration.manifest.deterministic:
        return f"Edit {edit.number} scored lower, on too few cases to be sure. {cure}"
    return ""


def _trial_work(run: Run, chosen: list[Edit]) -> list[estimates.Work]:
    """Estimate the work of trying the edits, taking each to cost what the unedited skill does."""
    if not (run.settings.try_first and chosen):
        return []
    with tempfile.TemporaryDirectory() as temporary:
        side = edits.comparison_with(run, None, Path(temporary))
        return [one for edit in chosen for one in edits.work_of_trying(side, edit)]
