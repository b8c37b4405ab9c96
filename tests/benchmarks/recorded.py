"""The local model against what Claude did: python -m tests.benchmarks.recorded FILE...

Each file is a result of skill-creator's trigger script, with the `description` that was tested
and the `results`. Each query is probed with no rival, and then with the usual ones.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from evallib.addons.local import prompts
from evallib.addons.local.backend import Local
from evallib.store.ledger import Ledger
from evallib.store.records import ProbeSpec

if __name__ == "__main__":
    records = [json.loads(Path(file).read_bytes()) for file in sys.argv[1:]]
    local = Local(Local.default_model, None, Ledger(Path(tempfile.mkdtemp()), 0, None, None))
    for rivals in ({}, prompts.USUAL_RIVALS):
        counts = Counter()
        with patch.object(prompts, "USUAL_RIVALS", rivals):
            for record in records:
                listing = {(name := record["skill_name"]): record["description"]}
                for row in record["results"]:
                    spec = ProbeSpec(query=row["query"], listing=listing, target=name, repeat=0)
                    loads = name in local.probe(spec).loaded
                    counts[row["should_trigger"], row["trigger_rate"] >= 0.5, loads] += 1
        print(f"{len(rivals)} rivals; label, Claude, local: {dict(counts)}", flush=True)
