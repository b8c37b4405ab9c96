"""The local judge against outputs built to pass or fail: python -m tests.benchmarks.judge"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from evallib.addons.local.backend import Local
from evallib.grade.judge import Statement, judge
from evallib.grade.judge_input import of_trial
from evallib.grade.trial_output import TrialOutput
from evallib.stats import wilson
from evallib.store.ledger import Ledger
from evallib.store.records import Event
from tests.fakes import on_disk

PAIRS = yaml.safe_load(Path(__file__).with_name("judge_pairs.yaml").read_bytes())


def verdict(model, statement, output):
    events = [Event(tool="Write", input={"file_path": "outputs/result.md"}, text="Wrote it.")]
    product = TrialOutput(
        "Write outputs/result.md.", "Saved.", on_disk({"result.md": output}), events
    )
    shown = of_trial(product, model.traits)
    consult = partial(model.answer, ask=lambda spec: model.ask(spec).text)
    [verdict] = judge(consult, shown, [Statement(statement)]).verdicts.values()
    return verdict.passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = Local(Local.default_model, None, Ledger(Path(folder), 0, None, None))
        rows = [
            (kind, truth, verdict(model, statement, output))
            for kind, pairs in PAIRS.items()
            for statement, *outputs in pairs
            for truth, output in zip((True, False), outputs, strict=True)
        ]
    table = pd.DataFrame(rows, columns=["kind", "truth", "said"])
    print("| Outputs | Right | False passes | False fails | Ungraded |")
    for kind, some in [*table.groupby("kind", sort=False), ("all", table)]:
        bad, good = (some["said"][some["truth"] == side] for side in (False, True))
        counts = [some["said"] == some["truth"], bad.eq(True), good.eq(False), some["said"].isna()]
        cells = (
            wilson(c.sum(), len(c)) if kind == "all" else f"{c.sum()} of {len(c)}" for c in counts
        )
        print(f"| {kind} | {' | '.join(map(str, cells))} |")
