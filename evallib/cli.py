"""The command line: flags in; text or JSON, and an exit status, out."""

import argparse
import io
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from evallib.errors import Incomplete, InputError
from evallib.outcome import Outcome
from evallib.settings import Settings

MODEL = "backend model base_url concurrency max_cost max_calls yes"
JUDGE = "judge_backend judge_model votes compare unsafe_shell"
PROBING = "triggers probes listing_budget workspace notebooks resume dry_run"
RUNNING = "only quick evals rubric rivals old_skill arm trials ablate against"
RUNNING += f" {PROBING} {MODEL} {JUDGE}"
# For each command: its argument, its flags (fields of Settings), and what it does.
COMMANDS = {
    "demo": ("", RUNNING, "evaluate a bundled example"),
    "run": ("skill", RUNNING, "evaluate a skill: one new iteration, ending in report.html"),
    "analyze": (
        "iteration",
        "out against notebooks",
        "summary and report from saved files; calls no model",
    ),
    "grade": (
        "iteration",
        f"skill evals rubric workspace notebooks {MODEL} {JUDGE}",
        "grade saved outputs again, or score a Claude Code transcript (.jsonl)",
    ),
    "check": ("paths", "", "lint skills and eval files; calls no model"),
    "init": (
        "skill",
        f"draft rivals workspace {MODEL}",
        "scaffold a suite, drafted if a backend is named",
    ),
    "tune": (
        "skill",
        f"rounds candidate apply accept_promising rivals {PROBING} {MODEL}",
        "look for a better description",
    ),
    "catalogue": ("dir", f"{PROBING} {MODEL}", "probe a folder of skills together"),
    "export": ("iteration", "out", "write the results as CSV and xlsx"),
    "lab": ("skill?", "notebooks", "open copies of the notebooks; other flags go to JupyterLab"),
}
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="evallib", description="Measure and improve Agent Skills.", allow_abbrev=False
    )
    top.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (argument, flags, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if argument:
            count = {"paths": "+", "skill?": "?"}.get(argument)
            word = argument.rstrip("?")
            command.add_argument(
                "skill" if word == "dir" else word,
                nargs=count,
                metavar=word.upper().replace("PATHS", "PATH"),
            )
        for flag in flags.split():
            field = Settings.model_fields[flag]
            action = (
                "store_true"
                if field.default is False
                else "append"
                if field.default == []
                else "store"
            )
            command.add_argument(
                f"--{flag.replace('_', '-')}", action=action, help=field.description
            )
        command.add_argument("--json", action="store_true", help="print one JSON document")
    return top


def _check(paths: Sequence[str]) -> Outcome:
    from evallib.suite.check import check

    entries = [check(Path(path)) for path in paths]
    lines = []
    for path, entry in zip(paths, entries, strict=True):
        counts = "".join(
            f", {n} {name.replace('_', ' ')}" for name, n in entry["counts"].items() if n
        )
        lines.append(f"{path}: {entry['kind'] or 'unreadable'}{counts}")
        lines += [f"  {p['severity']} [{p['rule']}] {p['message']}" for p in entry["problems"]]
        lines += [f"  {entry['advice']}"] if "advice" in entry else []
    failed = any(p["severity"] == "error" for entry in entries for p in entry["problems"])
    return Outcome(entries, "\n".join(lines), int(failed))


def _dispatch(arguments: Sequence[str], as_json: bool) -> int:
    def show(outcome: Outcome) -> None:
        document = json.dumps(outcome.document, ensure_ascii=False, indent=1, default=str)
        print(document if as_json else CONTROL.sub(" ", outcome.text), flush=True)

    namespace, extra = parser().parse_known_args(arguments)
    given = {
        name: value for name, value in vars(namespace).items() if name not in ("command", "json")
    }
    if extra and namespace.command != "lab":
        raise InputError(f"Unknown argument {extra[0]}. See `evallib {namespace.command} --help`.")
    if namespace.command == "check":
        outcome = _check(namespace.paths)
    else:
        settings = Settings.of(given)
        from evallib import commands

        if namespace.command == "lab":
            return commands.lab(settings, extra, show)
        outcome = getattr(commands, namespace.command)(settings)
    show(outcome)
    return outcome.status


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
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
        status, message = 2, f"{cause}. Check the path."
    except (Incomplete, KeyboardInterrupt) as stop:
        status, message = 3, str(stop) or "Interrupted. Finished work is kept."
    except Exception as fault:
        traceback.print_exc()
        status, message = 4, f"This is a bug in evallib: {type(fault).__name__}: {fault}"
    print(f"evallib: {CONTROL.sub(' ', message)}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": {"message": message}}, ensure_ascii=False))
    return status
