"""catalogue.json: how each skill fares among all the others."""

import pandas as pd

from evallib.analyse.figures import (
    Competition,
)
from evallib.runner.notebook_run import NotebookRun
from evallib.view.summary.common import Document, about, query_rows, records


def of_catalogue(run: NotebookRun) -> Document:
    found, skills = run.recorded.gathered(Competition), []
    for row in _keyed(found.skills):
        recall, quiet = row["recall"], row.pop("true_negative_rate")
        counts = {"positives": recall.n, "negatives": quiet.n}
        skills.append(row | {"recall": recall.value, "quiet": quiet.value} | counts)
    return about(run, complete=not run.saved.gaps) | {
        "catalogue": run.manifest.skill,
        "triggers": query_rows(run),
        "queries": len(run.iteration.queries),
        "skills": skills,
        "collisions": _keyed(found.collisions),
        "fixes": _keyed(found.fixes),
        "not_measured": dict(run.saved.gaps),
    }


def _keyed(frame: pd.DataFrame) -> list[Document]:
    return records(frame.rename(columns=lambda name: name.replace(" ", "_")))
