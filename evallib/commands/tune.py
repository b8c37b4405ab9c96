"""`tune`: look for a better description or body."""

import sys

from evallib.commands import Outcome
from evallib.commands.folders import planning
from evallib.commands.report import measure_and_report
from evallib.errors import warn
from evallib.measure.plan import announce
from evallib.settings import Settings


def tune(settings: Settings) -> Outcome:
    from evallib.improve.description import Search
    from evallib.view.wording import worded

    if settings.body:
        return _tune_body(settings)
    with planning(settings, "tuning") as work:
        search = Search(work)
        print(worded(search.power), file=sys.stderr)
        return measure_and_report(work, announce(work, *search.work()))


def _tune_body(settings: Settings) -> Outcome:
    from evallib.improve.body import BodySearch

    with planning(settings, "body") as work:
        left_out = [one for one in work.iteration.manifest.lint if one.rule == "left-out"]
        for problem in work.iteration.suite.problems + left_out:
            warn(problem.message)
        return measure_and_report(work, announce(work, *BodySearch(work).work()))
