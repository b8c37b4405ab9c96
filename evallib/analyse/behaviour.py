"""Behaviour cases as tables. Held-out ones count in the totals alone."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.store.records import Ruling
from evallib.suite.behaviour import Behaviour
from evallib.suite.text import plural

Judged = Sequence[tuple[Behaviour, Ruling]]
WORDS = {True: "pass", False: "fail", None: "ungraded"}


def shown(judged: Judged) -> list[Ruling]:
    return [ruling for case, ruling in judged if not case.held_out]


def pass_rate(judged: Judged) -> Estimate:
    outcomes = Counter(ruling.outcome for _, ruling in judged)
    return stats.wilson(outcomes["pass"], outcomes["pass"] + outcomes["fail"])


def sentence(judged: Judged) -> str:
    if not judged:
        return "There are no behaviour cases."
    outcomes, held = Counter(r.outcome for _, r in judged), len(judged) - len(shown(judged))
    rest = "".join(
        f" {k.capitalize()}: {outcomes[k]}." for k in ("ungraded", "not measured") if outcomes[k]
    )
    return (
        f"**{outcomes['pass']} of {plural(len(judged), 'behaviour case')}** pass: "
        f"{pass_rate(judged)}."
        f"{rest}{f' {held} are held out, and count only here.' * bool(held)}"
    )


def case_table(judged: Judged) -> pd.DataFrame:
    rows = []
    for one in shown(judged):
        counts = Counter(check.passed for check in one.checks)
        lives = [check.live.passed for check in one.checks if check.live]
        live = f"{lives.count(True)} of {len(lives)}" if lives else ""
        figures = (
            counts[True],
            counts[False],
            counts[None],
            live,
            len(one.contradictions),
            len(one.blocks),
        )
        rows.append((one.name, one.outcome, *figures, one.carried, one.error or ""))
    columns = ["case", "result", "passed", "failed", "ungraded", "live", "contradictions"]
    return pd.DataFrame(rows, columns=[*columns, "blocking drift", "carried over from", "error"])


def check_table(judged: Judged) -> pd.DataFrame:
    """Those that did not pass come first."""
    rows = [
        (one.name, c.id, c.text, WORDS[c.passed], c.evidence)
        + ((WORDS[c.live.passed], c.live.evidence) if c.live else ("", ""))
        for one in shown(judged)
        for c in one.checks
    ]
    columns = ["case", "id", "check", "documents", "evidence", "live", "what the agent did"]
    return pd.DataFrame(sorted(rows, key=lambda row: row[3] == "pass"), columns=columns)


def notes(judged: Judged) -> pd.DataFrame:
    rows = [
        (one.name, "contradiction", text) for one in shown(judged) for text in one.contradictions
    ]
    classes = {"format": "format drift (acceptable)", "behaviour": "behaviour drift (blocks)"}
    rows += [(one.name, classes[d.kind], d.note) for one in shown(judged) for d in one.drift]
    return pd.DataFrame(rows, columns=["case", "class", "note"])


def survivors(judged: Judged) -> pd.DataFrame:
    rows = [
        (r.name, c.id, c.text, c.evidence) for r in shown(judged) for c in r.checks if c.survives
    ]
    return pd.DataFrame(rows, columns=["case", "id", "check", "evidence"])


def mutation_sentence(judged: Judged) -> str:
    tried = [c.survives for _, r in judged for c in r.checks if c.survives is not None]
    if not tried:
        return "To find out, --mutate removes the passage that each check quotes, and asks again."
    return (
        f"**{sum(tried)} of {plural(len(tried), 'check')}** still passed with the quoted passage "
        "removed." + " Either the rule is stated twice, or the check guards nothing." * any(tried)
    )
