"""The command line: flags in; text or JSON, and an exit status, out."""

import argparse
import errno
import io
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple, NoReturn, cast

from evallib import __version__
from evallib.commands import Outcome
from evallib.errors import Incomplete, InputError
from evallib.imports import skip_unused

MODEL = "backend model base_url concurrency timeout max_cost max_calls yes dry_run"
JUDGE = "judge_backend judge_model votes compare unsafe_shell"
PROBING = "triggers probes listing_budget workspace notebooks resume scheduler"
RUNNING = (
    "only quick evals rubric behaviour rivals old_skill arm trials ablate live mutate hold_out"
)
RUNNING += f" against note changed baseline reuse_baseline batch {PROBING} {MODEL} {JUDGE}"
LAB = "other flags go to JupyterLab"


class Command(NamedTuple):
    module: str  # of evallib.commands
    arguments: str  # fields of Settings, as SHOWN:field; ? is optional and + is one or more
    flags: str  # fields of Settings
    purpose: str


COMMANDS = {
    "demo": Command("measuring", "", RUNNING, "evaluate a bundled example"),
    "run": Command(
        "measuring",
        "SKILL:skill+",
        RUNNING,
        "evaluate a skill: one new iteration, ending in report.html",
    ),
    "tune": Command(
        "measuring",
        "SKILL:skill",
        f"rounds candidate apply accept_promising rivals {PROBING} {MODEL}",
        "look for a better description",
    ),
    "catalogue": Command(
        "measuring", "DIR:skill", f"batch {PROBING} {MODEL}", "probe a folder of skills together"
    ),
    "analyze": Command(
        "saved",
        "ITERATION:iteration",
        "out against notebooks",
        "summary and report from saved files; calls no model",
    ),
    "grade": Command(
        "saved",
        "ITERATION:iteration",
        f"skill evals rubric workspace notebooks batch {MODEL} {JUDGE}",
        "grade saved outputs again, or score a Claude Code transcript (.jsonl)",
    ),
    "export": Command("saved", "ITERATION:iteration", "out", "write the results as CSV and xlsx"),
    "check": Command("lint", "PATH:source+", "", "lint skills and eval files; calls no model"),
    "init": Command(
        "suite",
        "SKILL:skill",
        f"draft rivals workspace {MODEL}",
        "scaffold a suite, drafted by a model with --draft or --backend",
    ),
    "capture": Command(
        "suite",
        "SKILL:skill SOURCE:source",
        "check anti_check behaviour",
        "make a behaviour case of a transcript or a trial that went wrong",
    ),
    "burn": Command(
        "suite",
        "SKILL:skill CASE:case",
        "note evals behaviour workspace",
        "move a held-out case into the open",
    ),
    "monitor": Command(
        "suite",
        "SKILL:skill TRANSCRIPTS:transcripts",
        "expected triggers workspace",
        "compare real use with the expected trigger rate; calls no model",
    ),
    "lab": Command("people", "SKILL:skill?", "notebooks", f"open copies of the notebooks; {LAB}"),
    "review": Command(
        "people",
        "ITERATION:iteration",
        "reviewer sheet scores notebooks",
        f"score an iteration's outputs; {LAB}",
    ),
    "propose": Command(
        "people",
        "ITERATION:iteration",
        f"apply edit reject try_first unsafe_shell {MODEL}",
        "have a model propose edits to the skill",
    ),
    "history": Command(
        "guard", "SKILL:skill", "pin workspace", "the trend, the log and the checklist"
    ),
    "gate": Command(
        "guard",
        "CURRENT:iteration",
        f"baseline confirm strict require out unsafe_shell {MODEL}",
        "compare a run with its baseline: pass, regression or inconclusive",
    ),
}
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """With `wanted`, only that command gets its flags, so that `--help` imports next to nothing."""
    top = _Parser(
        prog="evallib", description="Measure and improve Agent Skills.", allow_abbrev=False
    )
    top.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    top.add_argument("--version", action="version", version=f"evallib {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, arguments, flags, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for shown, field, count in re.findall(r"(\w+):(\w+)(\S?)", arguments):
            command.add_argument(field, nargs=count or None, metavar=shown)
        for flag in flags.split() if wanted in (None, name) else ():
            from evallib.settings import Settings

            option = Settings.model_fields[flag]
            many = option.default == [] or (name, flag) == ("run", "model")
            action = "store_true" if option.default is False else "append" if many else "store"
            command.add_argument(
                f"--{flag.replace('_', '-')}", action=action, help=option.description
            )
        command.add_argument("--json", action="store_true", help="print one JSON document")
    return top


def _dispatch(arguments: Sequence[str], as_json: bool) -> int:
    wanted = next((word for word in arguments if not word.startswith("-")), "")
    namespace, extra = parser(wanted).parse_known_args(arguments)
    given, name = (
        {k: v for k, v in vars(namespace).items() if k not in ("command", "json")},
        namespace.command,
    )
    if extra and (
        not COMMANDS[name].purpose.endswith(LAB) or given.get("sheet") or given.get("scores")
    ):
        raise InputError(f"Unknown argument {extra[0]}. See `evallib {name} --help`.")
    outcome = _perform(name, given)
    document = json.dumps(outcome.document, ensure_ascii=False, indent=1, default=str)
    print(document if as_json else CONTROL.sub(" ", outcome.text), flush=True)
    return outcome.then(extra) if outcome.then else outcome.status


def _perform(name: str, given: dict[str, Any]) -> Outcome:
    module = import_module(f"evallib.commands.{COMMANDS[name].module}")
    if name == "check":
        return cast(Outcome, module.check(given["source"]))
    from evallib.settings import Settings

    if name != "run":
        return cast(Outcome, getattr(module, name)(Settings.of(given)))
    pairs = product(dict.fromkeys(given["skill"]), dict.fromkeys(given["model"] or [None]))
    return cast(
        Outcome, module.run_all([Settings.of(given | {"skill": s, "model": m}) for s, m in pairs])
    )


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = (sys.argv[1:] or ["--help"]) if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    skip_unused()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(arguments, "--json" in arguments)
    except InputError as fault:
        status, message = 2, str(fault)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as fault:
        cause = f"{fault.filename or 'A file'}: {fault.strerror or fault}"
        full = fault.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "Free some space, then use --resume." if full else "Check the path."
        status, message = 3 if full else 2, f"{cause}. {cure}"
    except (Incomplete, KeyboardInterrupt) as stop:
        status, message = 3, str(stop) or "Interrupted. Finished work is kept."
    except Exception as fault:
        traceback.print_exc()
        status, message = 4, f"This is a bug in evallib: {type(fault).__name__}: {fault}"
    print(f"evallib: {CONTROL.sub(' ', message)}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": {"message": message}}, ensure_ascii=False))
    return status
