"""Writes the summary that a job has, and what other tools read beside it."""

from evallib.improve.body import BodySearch
from evallib.improve.description import Search
from evallib.runner.notebook_run import NotebookRun
from evallib.store.files import write_json
from evallib.store.published import may_replace, reserve
from evallib.store.reviews import write_feedback
from evallib.store.summary import SUMMARY_FILES
from evallib.view.log import log_round
from evallib.view.summary.benchmark import benchmark
from evallib.view.summary.catalogue import of_catalogue
from evallib.view.summary.common import Document
from evallib.view.summary.iteration import summary
from evallib.view.summary.tuning import of_body, of_description


def publish(run: NotebookRun, search: Search | BodySearch | None = None) -> Document:
    """Write the summary from what was recorded, and give it. A tuning also takes its search."""
    job = run.manifest.job
    if isinstance(search, BodySearch):
        document = of_body(run, search)
    elif search:
        job, document = "tuning", of_description(run, search)
    elif job == "catalogue":
        document = of_catalogue(run)
    else:
        job, document = "iteration", summary(run)
    reserve(run.out, [SUMMARY_FILES[job]])
    write_json(run.out / SUMMARY_FILES[job], document)
    if job == "iteration":
        if may_replace(file := run.out / "benchmark.json"):
            write_json(file, benchmark(run, document))
        if run.out == run.iteration.folder and run.iteration.is_ours:
            write_feedback(run.out, run.saved.open_records)
            for trial in run.saved.records:
                trial.show_reviews(run.iteration.grading_slot(trial))
        log_round(run)
    return document
