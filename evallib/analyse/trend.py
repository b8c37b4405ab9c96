"""A workspace's rounds: the trend, what changed between them, and whether to stop or ship."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.changes import changes
from evallib.analyse.gate import Gate
from evallib.analyse.stats import Estimate
from evallib.store import history
from evallib.store.summary import Summary
from evallib.store.workspace import Shared
from evallib.suite.text import clip, plural

DIMENSIONS = ("trigger", "compliance", "quality", "overall")
GAIN = 1  # point, for a round to count as gaining
SHOWN_CHANGES = 5


def passing(one: Summary) -> bool:
    return bool(one.score.get("ship"))


@dataclass
class Trend:
    rounds: Sequence[Summary]
    pinned: str | None = None

    @classmethod
    def of(cls, workspace: Path, up_to: Summary | None = None) -> "Trend":
        """Health checks are no rounds. `up_to` is taken as the last."""
        found = [one for one in history.rounds(workspace) if one.healthy is None]
        if up_to:
            found = [
                one for one in found if one.created <= up_to.created and one.name != up_to.name
            ]
        return cls([*found, *filter(None, [up_to])], Shared.of(workspace).baseline)

    @property
    def baseline(self) -> Summary:
        """The pinned round, or else the first that was complete."""
        named = [one for one in self.rounds if one.name == self.pinned][-1:]
        return next(iter([*named, *(one for one in self.rounds if one.complete), *self.rounds]))

    def scores(self) -> dict[str, list[Estimate]]:
        return {
            name: [Estimate(**one.score.get("intervals", {}).get(name, {})) for one in self.rounds]
            for name in DIMENSIONS
        }

    def changed(self, at: int) -> str:
        if not at:
            return "The first round."
        found = changes(self.rounds[at - 1], self.rounds[at])
        more = f" And {len(found) - SHOWN_CHANGES} more." * (len(found) > SHOWN_CHANGES)
        return " ".join(f"{change}." for change in found[:SHOWN_CHANGES]) + more or "Nothing."

    def table(self) -> pd.DataFrame:
        rows = []
        for at, (one, overall) in enumerate(
            zip(self.rounds, self.scores()["overall"], strict=True)
        ):
            name = one.name + " (baseline)" * (one is self.baseline)
            score = (str(overall) + ", incomplete" * (not one.complete), one.score.get("grade"))
            rows.append(
                (name, one.created[:10], one.model, *score, self.changed(at), clip(one.note, 400))
            )
        return pd.DataFrame(
            rows, columns=["round", "date", "model", "score", "grade", "what changed", "why"]
        )

    def warnings(self) -> list[str]:
        if len(self.rounds) < 2:
            return []
        before, now = self.rounds[-2:]
        parts = {change.part for change in changes(before, now)}
        found = [
            (
                "The description and the body both changed. "
                "Change one thing a round, to know what worked."
            )
        ] * ("description" in parts and bool(parts & {"body", "file"}))
        return (
            found
            + ["The open cases went up while the held-out ones went down: that is overfitting."]
            * self.overfitting
        )

    @property
    def overfitting(self) -> bool:
        if len(self.rounds) < 2 or not (
            (old := self.rounds[-2].held_out) and (new := self.rounds[-1].held_out)
        ):
            return False
        passed = [
            sum(bool(c.passed) for r in one.rulings for c in r.checks) for one in self.rounds[-2:]
        ]
        documents = (
            old.behaviours == new.behaviours
            and passed[1] > passed[0]
            and new.checks_passed < old.checks_passed
        )
        comparable = old.cases == new.cases and old.quality and new.quality
        up = (new.open_quality or 0) > (old.open_quality or 0)
        return documents or bool(comparable and up and fmean(new.quality) < fmean(old.quality))

    @property
    def held_out(self) -> str:
        if not (held := self.rounds[-1].held_out):
            return ""
        keys = {*held.cases, *held.behaviours}
        uses = sum(
            bool(r.held_out and keys & {*r.held_out.cases, *r.held_out.behaviours})
            for r in self.rounds
        )
        said = [f"**{plural(len(keys), 'case')}** {'is' if len(keys) == 1 else 'are'} held out."]
        if held.quality and held.open_quality is not None:
            rate = stats.wilson(fmean(held.quality) * len(held.cases), len(held.cases))
            said.append(f"Their quality is {rate}, and that of the others {held.open_quality:.0%}.")
        said += [f"{held.checks_passed} of their {held.checks} behaviour checks pass."] * bool(
            held.checks
        )
        said.append(
            f"The set has been used {plural(uses, 'time')}. To look at a case, use `evallib burn`."
        )
        said += [f"{burn.case} was burned on {burn.when}." for burn in held.burned]
        said += [f"Write {plural(held.lacking, 'new case')} to fill the set."] * bool(held.lacking)
        return " ".join(said)

    def checklist(self) -> pd.DataFrame:
        now = self.rounds[-1]
        holds, grade = now.score.get("withheld", []), now.score.get("grade")
        provisional = now.score.get("provisional")
        gate = Gate(self.baseline, now) if now is not self.baseline else None
        items = [
            ("The grade is A or S", grade in ("A", "S"), f"It is {grade or 'missing'}."),
            (
                "Nothing withholds the advice to ship",
                not holds,
                f"{'; '.join(holds).capitalize()}.",
            ),
            (
                "People's scores are in",
                not provisional if provisional or now.review.get("scored") else None,
                "Use `evallib review`.",
            ),
            (
                "The gate passes",
                gate and gate.verdict == "pass",
                f"Against {self.baseline.name}, it says {gate and gate.verdict}.",
            ),
            (
                "No sign of overfitting",
                now.held_out and not self.overfitting,
                "The held-out cases went down.",
            ),
            (
                "Two rounds in a row pass",
                len(self.rounds) > 1 and all(map(passing, self.rounds[-2:])),
                "",
            ),
        ]
        words: dict[object, str] = {True: "pass", False: "fail", None: "does not apply"}
        rows = [(what, words[met], why * (met is False)) for what, met, why in items]
        return pd.DataFrame(rows, columns=["ready to ship?", "result", "why not"])

    @property
    def ready(self) -> bool:
        return bool((self.checklist()["result"] != "fail").all())

    @property
    def next_step(self) -> str:
        """Stop when the targets are met, the feedback is empty, or rounds stop gaining."""
        now, review = self.rounds[-1], self.rounds[-1].review
        if self.ready:
            return "**Stop: it is ready to ship.** Two rounds in a row met every target."
        if passing(now):
            return "**Stop editing:** the targets are met. What is left is on the checklist."
        if (
            review.get("outputs")
            and review["scored"] == review["outputs"]
            and not any(review["feedback"].values())
        ):
            return "**Stop editing:** people reviewed every output and asked for no change."
        alike = [
            r.score["overall"]
            for r in self.rounds
            if r.model == now.model and r.complete and r.score.get("overall") is not None
        ]
        if len(alike) > 2 and max(alike[-2:]) < max(alike[:-2]) + GAIN:
            return (
                "**Stop, or change course:** the last two rounds "
                "gained nothing on the best before them."
            )
        return "**Carry on:** targets are open. Change one thing, and run again."
