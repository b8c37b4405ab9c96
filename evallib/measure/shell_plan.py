"""The plan's lines for a machine with no shell: which cases and checks of this suite need one."""

from evallib import system
from evallib.lacks.shell import is_essential, is_needed_by_case
from evallib.measure.terminal import say
from evallib.store.iteration import Iteration
from evallib.suite.cases import Case
from evallib.suite.text import clip, first_few
from evallib.suite.trial_files import script_checks


def say_what_needs_a_shell(iteration: Iteration) -> list[str]:
    """Say what cannot be measured with no shell, a line for each reason. Gives the lines."""
    suite, lines = iteration.suite, []
    can_start = [case for case in suite.cases if not is_essential(iteration, case)]
    if blocked := [case for case in suite.cases if case.conditions.needs_shell]:
        lines.append(f"A setup or a stand-in needs a shell, so {_named(blocked)} cannot start.")
    if futile := [case for case in suite.cases if case not in (*can_start, *blocked)]:
        lines.append(f"Every check runs a command in {_named(futile)}, so no trial is made there.")
    if scripted := [case for case in can_start if script_checks(suite, [case])]:
        shown = script_checks(suite, [case for case in scripted if not case.held_out])
        checks = first_few(list(dict.fromkeys(f"“{clip(check.text, 50)}”" for check in shown)))
        which = f": {checks}" if checks else ""
        lines.append(f"In {_named(scripted)}, checks that run a command stay ungraded{which}.")
    if hindered := [case for case in can_start if is_needed_by_case(iteration, case)]:
        lines.append(
            f"The task of {_named(hindered)} seems to need a shell, so a failure there is not held "
            "against the skill."
        )
    for line in lines:
        say("Needs WSL" if system.WINDOWS else "No shell", line)
    return lines


def _named(cases: list[Case]) -> str:
    ids = first_few([clip(str(case.id), 40) for case in cases])
    return f"cases {ids}" if len(cases) > 1 else f"case {ids}"
