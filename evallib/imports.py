"""Importing late: short cuts for our own processes, and the way to the names of past releases."""

import gc
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

RELEASED_NAMES = {
    "measure": "announce probe_ablations probe_queries",
    "grade": "complete grade_trials judge_behaviour",
    "analyse": "Catalogue Results Trend breakdown compare dependence diagnose listing_table "
    "query_rates save_summary spending tier_sentence trial_table trigger_metrics unseen",
    "analyse.behaviour": "case_table check_table mutation_sentence notes pass_rate sentence "
    "survivors",
    "analyse.conduct": "conduct_table loading most_dropped preference_sentence shell_sentence "
    "step_table",
    "analyse.makeup": "cases lacks problems queries resolution suggestions",
    "analyse.people": "progress score_table",
    "improve": "Tuning",
    "view": "advice log_round overview trials",
}


def skip_unused() -> None:
    """jsonschema spends two seconds on an optional grammar, for a format that nothing checks."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def preload(modules: Iterable[str]) -> None:
    """Import them, sparing the garbage collector from ever going through what they make."""
    skip_unused()
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                import_module(name)
            gc.freeze()
        finally:
            gc.enable()


def forward_released(package: str, *former_modules: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds the names that are kept in evallib/released.py."""

    def find(name: str) -> Any:
        if name in former_modules:
            return sys.modules[f"{package}.{name}"]
        if name in RELEASED_NAMES.get(package.removeprefix("evallib."), "").split():
            return getattr(import_module("evallib.released"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    for name in former_modules:
        module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
        vars(module)["__getattr__"] = forward_released(module.__name__)
    return find
