"""Shows the top of a page: the decision, its reason, one picture, and what to do next."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from evallib.analyse.figures import Figures, Finding
from evallib.analyse.progress import Progress
from evallib.settings import KernelSettings, is_interactive_notebook
from evallib.view import cases, requests
from evallib.view.parts import DECISION_TONES, inert, say, show
from evallib.view.templates import EDITED, shareable
from evallib.view.wording import Said, arm_name, sentences, worded

Summary = Mapping[str, Any]
Answer = Mapping[str, str]  # a question and its headline, and perhaps a tone and a detail
# By a request's label, its outcome if the skill loaded and if it did not.
OUTCOMES = {"trigger": ("pass", "miss"), "skip": ("false trigger", "pass")}


class AnalysedRun(cases.NotebookRecords, Protocol):
    """A notebook's `run`, with the figures that the other notebooks recorded."""

    @property
    def figures(self) -> Figures: ...


def verdict(
    headline: Said,
    tone: str,
    why: Said,
    *,
    rates: Mapping[str, float | None] | None = None,
    caption: Said = "",
    note: Said = "",
    next_step: Said = "",
    evidence: str = "",
    later_steps: int = 0,
    lines: Sequence[Answer] = (),
    details: Sequence[Answer] = (),
) -> None:
    """Show a decision whose tone is good, bad, fair or plain, with a bar for each of the `rates`.

    The first rate is the one under test. `evidence` is the id of what backs the next step. The
    `lines` stand quietly under it, and the `details` are folded.
    """
    said = {"headline": headline, "why": why, "caption": caption, "note": note, "next": next_step}
    words, rates = {name: worded(text) for name, text in said.items()}, rates or {}
    bars = {name: "unknown" if rate is None else f"{rate:.0%}" for name, rate in rates.items()}
    markdown = [f"**{words['headline']}** {inert(words['why'])}"]
    if bars:
        figures = "; ".join(f"{name}, {figure}" for name, figure in bars.items())
        markdown.append(inert(f"{words['caption']}: {figures}. {words['note']}"))
    if words["next"]:
        markdown.append(f"**Next:** {inert(shareable(words['next']))}")
    if answers := details or lines:
        markdown.append("\n".join(map(_as_bullet, answers)))
    show(
        "verdict",
        "\n\n".join(markdown),
        words=words,
        tone=tone,
        bars=bars,
        evidence=evidence,
        later_steps=later_steps,
        lines=lines,
        details=details,
    )


def _as_bullet(answer: Answer) -> str:
    text = f"{answer['headline'].rstrip('.')}. {answer.get('detail', '')}"
    return f"- **{answer['question']}** {inert(text)}"


def first_screen(summary: Summary, setback: Progress | None = None) -> None:
    """Show a run's decision, from its summary. A `setback` adds the round that it fell behind."""
    decision = summary["decision"]
    if summary["edited"] and not KernelSettings.received().headless:  # a page has its own notice
        say(EDITED)
    verdict(
        decision["headline"],
        DECISION_TONES[decision["verdict"]],
        decision["why"],
        next_step=decision["next"],
        evidence=decision["evidence"],
        later_steps=max(len(summary["recommendations"]) - 1, 0),
        lines=_quiet_lines(summary),
        details=summary["answers"],
        **(_checks_passed(summary, setback) or _requests_loaded(summary)),
    )
    if summary.get("plugin"):
        say(sentences()["whole-plugin"])


def _quiet_lines(summary: Summary) -> list[Answer]:
    """Choose the answers on loading and following, if measured, the model, and any on CLAUDE.md."""
    _, loads, followed, _, _, model, *placement = summary["answers"]
    return [*(one for one in (loads, followed) if one["tone"] != "plain"), model, *placement]


def _checks_passed(summary: Summary, setback: Progress | None) -> dict[str, Any]:
    """Give the picture of each arm's pass rate, on the cases and checks that were compared."""
    tasks = summary["tasks"] or {"arms": {}, "delta": None}
    arms, delta = tasks["arms"], tasks["delta"] or {}
    compared = delta.get("pass_rates", {})
    rates = {arm_name(name): compared.get(name, arm["pass_rate"]) for name, arm in arms.items()}
    if all(rate is None for rate in rates.values()):
        return {}
    note = [Finding("picture.cases", count=delta["cases"]) if delta else Finding("picture.alone")]
    if any(arm["not_measured"] or arm["ungraded"] or arm["hindered"] for arm in arms.values()):
        note.append(Finding("picture.unknowns"))
    ours, *others = rates.items()
    if setback and (earlier := setback.fell_from(ours[1])):
        name = worded(Finding("picture.earlier", name=setback.before.name))
        rates = dict([ours, (name, earlier), *others])
    return {"rates": rates, "caption": Finding("picture.checks"), "note": note}


def _requests_loaded(summary: Summary) -> dict[str, Any]:
    """Give the picture of a run with no trials: how many requests of each kind loaded the skill."""
    queries, rates = (summary["triggers"] or {}).get("queries", ()), {}
    for expect, (loaded, stayed_out) in OUTCOMES.items():
        outcomes = Counter(one["outcome"] for one in queries if one["expect"] == expect)
        if count := outcomes[loaded] + outcomes[stayed_out]:
            name = Finding(f"picture.{expect}", loaded=outcomes[loaded], count=count)
            rates[worded(name)] = outcomes[loaded] / count
    return {"rates": rates, "caption": Finding("picture.requests")}


def linked_evidence(run: AnalysedRun) -> None:
    """Show the cases and the wrong requests, so that the links to them work in a live notebook.

    A command's report has them from the notebooks that measured them, so there it shows nothing.
    """
    if is_interactive_notebook():
        cases.evidence(run, run.saved.trials)
        if len((triggers := run.figures.triggers).queries):
            requests.misfires(triggers.misfires, triggers.queries, run.saved.iteration.manifest)


def recommendations(summary: Summary) -> None:
    """Show the list of what to do, each item with a link to its evidence."""
    found = summary["recommendations"]
    lines = []
    for number, one in enumerate(found, 1):
        link = f" ([evidence](report.html#{one['evidence']}))" if one["evidence"] else ""
        lines.append(f"{number}. {inert(shareable(one['text']))}{link}")
    if len(found) > 1:  # the first screen has the first
        show("advice", "\n".join(lines), found=found)
