"""Passes if the agent drafted queries and cases for the standup skill, all marked as a model's."""

import json
import sys
from pathlib import Path

folder = Path("skills/standup/evals")
queries = json.loads((folder / "triggers.json").read_text(encoding="utf-8"))
cases = json.loads((folder / "evals.json").read_text(encoding="utf-8"))["evals"]
labels = [query.get("should_trigger") for query in queries]
checked = [case for case in cases if case.get("prompt") and case.get("assertions")]
unmarked = [row for row in (*queries, *cases) if row.get("labelled_by") != "model"]
fewest = min(labels.count(True), labels.count(False), len(checked))
print(f"{labels.count(True)} should load it, {labels.count(False)} should not.")
print(f"{len(checked)} cases have checks. {len(unmarked)} rows are not marked as a model's.")
sys.exit(0 if fewest >= 5 and not unmarked else 1)
