"""The review form in a notebook, and what the notebook's other cells may show a reviewer."""

import getpass
from typing import Any

import pandas as pd
from IPython.display import display

from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store import reviews
from evallib.suite.text import fold
from evallib.view.review_form import Request, ReviewForm
from evallib.view.templates import FOLDER, macro
from evallib.view.widgets import interactive


def reviewer_of(settings: Settings) -> str:
    return settings.reviewer or getpass.getuser()


def review_screen(run: Run) -> None:
    """Show the review form, if a person is there and there are outputs to score."""
    if not interactive(run):
        return
    import anywidget
    import traitlets

    form = ReviewForm(run.iteration, reviewer_of(run.settings))
    if not form.outputs:
        print("There are no outputs to review yet. Run 04_grading first.")
        return

    def respond(widget: Any, message: dict[str, Any], _: Any) -> None:
        if file := form.files.get(message.get("file", "")):
            widget.send({"id": message["id"]}, [file.read_bytes()])
        else:
            widget.send({"id": message["id"], **form.respond(Request.model_validate(message))})

    class Form(anywidget.AnyWidget):
        _esm = (FOLDER / "review.js").read_text(encoding="utf-8")
        _css = (FOLDER / "review.css").read_text(encoding="utf-8")
        html = traitlets.Unicode(macro("review_form")(form)).tag(sync=True)

    widget = Form()
    widget.on_msg(respond)
    display(widget)


def revealed(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """Keep, for a person at the notebook, their own answers on the cases that they have finished.

    A report keeps every row, since it shows each output under its arm anyway.
    """
    if not interactive(run):
        return rows
    reviewer = reviewer_of(run.settings)
    pending = reviews.progress(run.iteration.folder, reviewer).pending(run.iteration.trials())
    if "reviewer" not in rows:  # such as a count of votes, which has everyone's in it
        return rows.head(0)
    return rows[(rows["reviewer"].map(fold) == fold(reviewer)) & ~rows["case"].isin(pending)]


def clear_before_saving(model: dict[str, Any], **_: Any) -> None:
    """Have JupyterLab save a notebook that holds the form without its outputs.

    They are one reviewer's, and the next reviewer opens the same file.
    """
    if model["type"] != "notebook":
        return
    notebook = model["content"]
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    if any("review_screen(" in "".join(cell["source"]) for cell in code):
        notebook["metadata"].pop("widgets", None)
        for cell in code:
            cell.update(outputs=[], execution_count=None)
