"""What every kind of summary has."""

from typing import Any

import pandas as pd

from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import encode, plain
from evallib.store.files import FORMAT, relative
from evallib.store.summary import QueryResult
from evallib.view.wording import worded_frame

Document = dict[str, Any]


def records(frame: pd.DataFrame) -> list[Document]:
    rows = worded_frame(frame).to_dict("records")
    return [{str(name): plain(value) for name, value in row.items()} for row in rows]


def about(run: NotebookRun, *, complete: bool) -> Document:
    manifest = run.manifest
    return {
        "format": FORMAT,
        "complete": complete,
        "generator": "evallib",
        "edited": bool(run.edited or run.is_edited()),
        "skill": manifest.skill,
        "backend": manifest.backend,
        "model": manifest.model,
        "agent_key": manifest.agent_key,
        "real_host": manifest.traits.real_host,
        "proxy": not manifest.traits.real_host,
        "deterministic": manifest.deterministic,
        "iteration": relative(run.iteration.folder, run.out),
        "report": "report.html",
        "name": run.iteration.folder.name,
        "created": manifest.created,
        "usage": run.iteration.usage.model_dump(),
        **({"recorded": encode(own)} if (own := run.recorded.own) else {}),
    }


def query_rows(run: NotebookRun) -> Document:
    manifest, rows = run.manifest, []
    for query, probes in run.saved.asked:
        row = QueryResult.of(query, probes, manifest.listed_as or query.skill or "").model_dump()
        rows.append(row | {"skill": None if manifest.listed_as else query.skill})
    crowded_out = run.iteration.crowded_out(manifest.listing)
    return {"listing": manifest.listing, "descriptions": crowded_out, "queries": rows}
