"""`lab`: open the user's copies of the notebooks in JupyterLab."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from evallib.bundled import DATASETS, DEMO_SKILL, NOTEBOOKS, is_outdated
from evallib.commands import Outcome
from evallib.errors import InputError, warn
from evallib.settings import KERNEL_SETTINGS, KernelSettings, Settings
from evallib.store.files import write
from evallib.store.workspace import away_from_hosts, ignore_in_git
from evallib.suite.unit import read_unit

SUITE = "01_dataset_design.ipynb"
LINKED_SKILLS = "skill-files"  # among the notebooks


def _copy(copies: Mapping[Path, Path]) -> None:
    for copy, original in copies.items():
        if not copy.exists():
            write(copy, original.read_bytes())


def _copies(home: Path) -> dict[Path, Path]:
    return {home / file.name: file for file in sorted(NOTEBOOKS.glob("*.ipynb"))}


def _notebooks_folder(settings: Settings) -> Path:
    """Give the folder of the user's notebooks, copying in any that are missing."""
    home = (settings.notebooks or Path("lab")).resolve()
    # Inside a skill's folder, the notebooks would be given to the agent as a part of it.
    if skills := [folder for folder in (home, *home.parents) if (folder / "SKILL.md").exists()]:
        if settings.notebooks:
            raise InputError(f"{home} is inside a skill. Give --notebooks a folder outside it.")
        home = skills[-1].with_name(f"{skills[-1].name}-workspace") / "lab"
    if not settings.notebooks:
        home = away_from_hosts(home, "lab")
        if not any(map(Path.exists, _copies(home))):
            ours = [copy.name for copy in _copies(home)]
            ignore_in_git(home, [*ours, "datasets/", ".ipynb_checkpoints/"])
    _copy(_copies(home))
    for name in sorted(file.name for file in NOTEBOOKS.glob("*.ipynb")):
        with suppress(ValueError, LookupError):  # JupyterLab says what is wrong with a broken one
            if is_outdated(home / name):
                cure = f"To get it, move your copy out of {home}, and run this again."
                warn(f"There is a newer {name} than your copy, which counts as edited. {cure}")
    return home


def _serve(home: Path, page: str, kernel_settings: KernelSettings, flags: list[str]) -> int:
    """Run JupyterLab until it is stopped, and give the exit status."""
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={home}"]
    command.append(f"--LabApp.default_url=/lab/tree/{page}")
    command.append("--ContentsManager.pre_save_hook=evallib.view.review_widget.clear_before_saving")
    with tempfile.TemporaryDirectory(prefix="evallib-") as scratch:
        variables = os.environ | {
            KERNEL_SETTINGS: str(
                write(Path(scratch, "settings.json"), kernel_settings.model_dump_json())
            ),
            "EVALLIB_HOME": os.getcwd(),
            "JUPYTER_PREFER_ENV_PATH": "1",
        }
        with subprocess.Popen([*command, *flags], env=variables, stdout=sys.stderr) as server:
            try:
                return 2 if server.wait() else 0
            except KeyboardInterrupt:
                server.terminate()
                return 0


def _link_to_skill(home: Path, skill: Path) -> None:
    """Have the file browser lead to the skill's own files, though it starts at the notebooks."""
    link = home / LINKED_SKILLS / skill.name
    if home.is_relative_to(skill := skill.resolve()):  # a link would lead round in a circle
        return
    ignore_in_git(link.parent, ["*"])
    with suppress(OSError):  # Windows lets few users make links
        if link.is_symlink():
            link.unlink()
        link.symlink_to(skill, target_is_directory=True)


def lab(settings: Settings) -> Outcome:
    skill = read_unit(settings.skill).folder if settings.skill else None
    home = _notebooks_folder(settings)
    if skill:
        _link_to_skill(home, skill)
    else:
        files = (file for file in DATASETS.rglob("*") if file.is_file())
        _copy({home / "datasets" / file.relative_to(DATASETS): file for file in files})
        skill = home / "datasets" / DEMO_SKILL.name
    serve = partial(_serve, home, SUITE, KernelSettings(default_skill=skill))
    document = {"notebooks": str(home), "skill": str(skill)}
    return Outcome(document, f"Your notebooks are in {home}", then=serve)
