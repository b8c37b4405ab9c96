"""`tune`: search for a better description of the skill or, with --body, better instructions."""

import sys

from evallib.commands import Outcome
from evallib.commands.steps import measure_and_report, planning
from evallib.errors import warn
from evallib.improve import BodySearch, Search
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.view.wording import worded


def tune(settings: Settings) -> Outcome:
    kind, job = (BodySearch, "body") if settings.body else (Search, "tuning")
    # Making a search refuses a suite that it cannot work with.
    with planning(settings, job, lambda iteration: kind(Run(settings, iteration))) as work:
        if settings.body:
            left_out = [one for one in work.iteration.manifest.lint if one.rule == "left-out"]
            for problem in work.iteration.suite.problems + left_out:
                warn(problem.message)
        search = kind(work)
        if isinstance(search, Search):
            print(worded(search.power), file=sys.stderr)
        return measure_and_report(work, announce(work, *search.work()))
