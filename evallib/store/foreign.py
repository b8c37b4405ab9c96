"""Other tools' workspaces, and outputs made by hand, read as iterations."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

from evallib.errors import InputError
from evallib.store.files import restore
from evallib.store.iteration import Iteration, Manifest
from evallib.store.records import Grading, Verdict
from evallib.store.trials import Trial
from evallib.suite.assertions import read_assertion
from evallib.suite.cases import Case
from evallib.suite.documents import Document, items, load
from evallib.suite.find import Suite
from evallib.suite.names import listed, plain

CANDIDATES = ("with_skill", "new_skill", "with", "skill", "candidate", "new", "treatment", "after")
BASELINES = (
    "old_skill",
    "without_skill",
    "no_skill",
    "without",
    "baseline",
    "control",
    "old",
    "before",
)
VERDICT_LISTS = (
    "expectations",
    "assertionresults",
    "assertions",
    "results",
    "verdicts",
    "checks",
    "grades",
)
TEXTS = ("text", "expectation", "assertion", "description", "criterion", "check", "name", "id")
OUTCOMES = ("passed", "pass", "verdict", "result", "status", "met", "success")
EVIDENCE = ("evidence", "reason", "reasoning", "explanation", "details", "notes")
SPELLINGS = dict.fromkeys(("true", "pass", "passed", "yes", "1", "met"), True)
SPELLINGS |= dict.fromkeys(("false", "fail", "failed", "no", "0", "notmet"), False)
RUN = re.compile(r"(?:run|trial|attempt|rep)[-_]?(\d+)", re.IGNORECASE)
MAX_DEPTH = 4
ROUNDING = 0.011  # published rates often have two decimals


def role_order(arm: str) -> tuple[int, int, str]:
    """Sorts the candidate first and its baseline second, whatever the alphabet says."""
    for rank, names in enumerate((CANDIDATES, BASELINES)):
        for at, name in enumerate(names):
            if plain(arm).removesuffix("s") == plain(name):
                return rank, at, arm
    return 2, 0, arm


def _pick(row: Any, *names: str) -> Any:
    found = {plain(key): value for key, value in row.items()} if isinstance(row, dict) else {}
    return next((found[name] for name in names if found.get(name) is not None), None)


def _number(value: Any) -> float | None:
    """A figure as summaries write it: 0.5, "+0.50", "50%" or {"mean": 0.5}."""
    value = _pick(value, "mean") if isinstance(value, dict) else value
    match = re.match(r"([-+]?\d{1,15}(?:\.\d+)?)(%?)", str(value))
    return float(match[1]) / (100 if match[2] else 1) if match else None


def _data(path: Path) -> Any:
    return load(path).data if path.is_file() else {}


@dataclass
class ForeignIteration(Iteration):
    """It has trials and verdicts, but no probes and no snapshot of the skill."""

    runs: dict[Path, tuple[int | str, str, int]] = field(default_factory=dict)  # by grading file

    def save(self) -> None:
        """Nothing of ours is needed to open it again."""

    def _saved(self) -> list[Trial]:
        cases = {case.id: case for case in self.suite.cases}
        trials = []
        for file, (case, arm, number) in self.runs.items():
            folder = _run_folder(file)
            ours = folder / "grading.json"
            trial = Trial(cases[case], arm, number, folder, foreign=True)
            trial.grading = _grading(ours if ours.exists() else file)
            timing = _data(folder / "timing.json") or _pick(_data(file), "timing")
            milliseconds = _number(_pick(timing, "durationms")) or 0
            seconds = _number(_pick(timing, "totaldurationseconds", "durationseconds"))
            # Other tools write 0 for what they did not record.
            trial.seconds = seconds or milliseconds / 1000 or None
            trial.tokens = _number(_pick(timing, "totaltokens", "tokens")) or None
            trials.append(trial)
        return trials

    def may_replace(self, file: Path) -> bool:
        """Another tool's summaries are evidence, so only our own are written over."""
        return not file.exists() or b"evallib" in file.read_bytes()

    def disagreements(self) -> list[str]:
        by_arm: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
        found = []
        for file, trial in zip(self.runs, self._saved(), strict=True):
            if trial.grading and (rate := trial.grading.pass_rate) is not None:
                by_arm[trial.arm][trial.case.id].append(rate)
                data = _data(file)
                stated = _number(_pick(_pick(data, "summary") or data, "passrate"))
                if stated is not None and _differs(stated, rate):
                    name = file.relative_to(self.folder).as_posix()
                    found.append(f"{name} states {stated:.3g}, but its verdicts give {rate:.3g}.")
        rates = {arm: mean(map(mean, cases.values())) for arm, cases in by_arm.items()}
        return [*self._published(rates), *found]

    def _published(self, rates: dict[str, float]) -> Iterator[str]:
        if self.may_replace(file := self.folder / "benchmark.json"):
            return
        data = _data(file)
        summaries = [
            data,
            *(_pick(data, key) for key in ("runsummary", "configurations", "summary")),
        ]
        figures = dict(rates)
        if (pair := self.manifest.arms[:2]) and len(pair) == 2 and rates.keys() >= set(pair):
            figures["delta"] = rates[pair[0]] - rates[pair[1]]
        for name, ours in figures.items():
            keys = (
                "passrate",
                "overallpassrate",
                "avgpassrate",
                "meanpassrate",
                "passrateimprovement",
            )
            stated = (_number(_pick(_pick(summary, plain(name)), *keys)) for summary in summaries)
            theirs = next((figure for figure in stated if figure is not None), None)
            if theirs is not None and _differs(theirs, ours):
                flipped = name == "delta" and not _differs(-theirs, ours)
                yield (
                    f"The published benchmark.json gives {name} "
                    f"as {theirs:.3g}, but the verdicts give "
                    f"{ours:.3g}." + (" Its sign is the wrong way round." if flipped else "")
                )


def _differs(stated: float, ours: float) -> bool:
    return abs((stated / 100 if abs(stated) > 1 else stated) - ours) > ROUNDING


def _run_folder(grading: Path) -> Path:
    """`ARM/eval-1-grading.json` stands for the folder `ARM/eval-1`."""
    prefix = re.sub(r"[-_.]?(grading|grades?)[-_.]?", "", grading.stem.lower())
    return grading.parent / prefix


def _grading(file: Path) -> Grading | None:
    if not file.exists():
        return None
    document = load(file)
    if _pick(document.data, "format") and _pick(document.data, "key"):
        return restore(file, Grading)
    lists = [document.data, *(_pick(document.data, name) for name in VERDICT_LISTS)]
    rows = max((one for one in lists if isinstance(one, list)), key=bool, default=None)
    if rows is None:
        keys = ", ".join(document.data) if isinstance(document.data, dict) else "none"
        raise document.refuse(
            "", f"found no verdicts. Keys seen: {keys}. Name the list `expectations`."
        )
    return Grading(expectations=[_verdict(document, *item) for item in items(rows, "verdicts")])


def _verdict(document: Document, row: Any, place: str) -> Verdict:
    if not isinstance(row, dict) or not {plain(key) for key in row} & set(OUTCOMES):
        raise document.refuse(place, f"{row!r:.80} has no outcome. Add `passed`: true or false.")
    outcome = _pick(row, *OUTCOMES)
    passed = SPELLINGS.get(plain(str(outcome)))
    unread = "" if passed is not None else f"The outcome is {outcome!r}. "
    evidence = unread + str(_pick(row, *EVIDENCE) or "")
    return Verdict(text=str(_pick(row, *TEXTS) or place), passed=passed, evidence=evidence)


def _grading_files(folder: Path) -> Iterator[Path]:
    """Where each run's grading is or, for ungraded outputs, will be."""
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        parts = here.relative_to(folder).parts
        named = [
            n
            for n in sorted(names)
            if re.search(r"(^|[-_.])(grading|grades?)\b.*\.json$", n.lower())
        ]
        files = [here / name for name in named if "original" not in name]
        runs = [name for name in folders if RUN.fullmatch(name)]
        is_leaf = (
            len(parts) > 1 and names and not folders and parts[0] not in ("snapshot", "notebooks")
        )
        is_run = is_leaf and (RUN.fullmatch(parts[-1]) or any(role_order(p)[0] < 2 for p in parts))
        if parts and not runs:
            yield from files or ([here / "grading.json"] if "outputs" in folders or is_run else [])
        deeper = len(parts) < MAX_DEPTH
        skipped = re.compile(r"outputs|inputs|reviews|skill-snapshot|iteration-\d+|\..*")
        folders[:] = sorted(name for name in folders if deeper and not skipped.fullmatch(name))


def open_foreign(folder: Path) -> ForeignIteration:
    """Reads EVAL/ARM, ARM/EVAL and ARM/EVAL-grading.json, each with or without run folders."""
    by_folder: dict[Path, Path] = {}
    for file in _grading_files(folder):
        by_folder.setdefault(_run_folder(file), file)
    paths = {
        file: [part for part in run.relative_to(folder).parts if not RUN.fullmatch(part)]
        for run, file in by_folder.items()
    }
    if not paths:
        inner = sorted(child.name for child in folder.glob("iteration-*"))
        hint = f"Name one of its iterations, such as {inner[-1]}." if inner else (
            "Expected EVAL/ARM/grading.json or EVAL/ARM/outputs/, with or without run-N folders."
        )  # fmt: skip
        raise InputError(f"{folder} holds no readable runs. {hint}")
    arm_at = min((-1, 0), key=lambda at: min(role_order(p[at])[0] for p in paths.values() if p))
    cases: dict[str, Case] = {}
    runs: dict[Path, tuple[int | str, str, int]] = {}
    numbers: dict[tuple[str, str], int] = defaultdict(int)
    for file, parts in paths.items():
        if len(parts) < 2:
            raise InputError(
                f"{file} has no arm. Put it in EVAL/with_skill/ or EVAL/without_skill/."
            )
        arm, name = parts.pop(arm_at), "/".join(parts)
        if name not in cases:
            cases[name] = _case(name, file, folder, {case.id for case in cases.values()})
        numbers[name, arm] += 1
        runs[file] = (cases[name].id, arm, numbers[name, arm])
    metadata = _pick(_data(folder / "benchmark.json"), "metadata")
    model = str(_pick(metadata, "executormodel", "model") or "<")
    manifest = Manifest(
        skill=str(_pick(metadata, "skillname") or folder.parent.name.removesuffix("-workspace")),
        model=None if model.startswith("<") else model,
        parts=["tasks"],
        arms=_by_role({arm for _, arm, _ in runs.values()}, folder),
    )
    return ForeignIteration(folder, manifest, Suite(cases=list(cases.values())), runs)


def _by_role(names: set[str], folder: Path) -> list[str]:
    """Candidate, baseline, then the rest. One of a pair may be known by elimination."""
    arms = sorted(names, key=role_order)
    ranks = [role_order(arm)[0] for arm in arms]
    if len(arms) > 1 and ranks[0] and ranks != [1, 2]:
        raise InputError(
            f"{folder}: cannot tell which of {', '.join(arms)} is the skill under test. "
            "Name its folders with_skill, and the baseline's without_skill or old_skill."
        )
    return arms[::-1] if ranks == [1, 2] else arms


def _case(name: str, grading: Path, top: Path, taken: set[int | str]) -> Case:
    """A case from the nearest eval_metadata.json, or from its folder's name alone."""
    files = (
        p / "eval_metadata.json" for p in grading.parents if p.is_relative_to(top) and p != top
    )
    document = next((load(file) for file in files if file.exists()), Document(grading, {}))
    identity = _pick(document.data, "evalid", "id")
    if not isinstance(identity, int | str):
        numbered = re.fullmatch(r"eval[-_]?(\d{1,9})(\D.*)?", name)
        identity = int(numbered[1]) if numbered else name.removeprefix("eval-")
    raws = listed(_pick(document.data, "assertions", "expectations"))
    return Case(
        id=name if identity in taken else identity,
        name=str(_pick(document.data, "evalname", "name") or name),
        prompt=str(_pick(document.data, "prompt") or ""),
        assertions=[read_assertion(document, *item) for item in items(raws, "assertions")],
    )
