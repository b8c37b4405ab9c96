"""Changes a suite's files all together, and keeps the earlier ones in the workspace."""

from collections.abc import Iterator
from contextlib import contextmanager

from evallib.errors import InputError
from evallib.improve.editing.files import is_imported
from evallib.settings import Settings
from evallib.store.changes import Changes, together
from evallib.store.workspace import ignore_workspace, workspace_of
from evallib.suite.find import read_suite
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.unit import read_unit

BACKUPS = "backups"  # in the workspace


def skill_and_suite(settings: Settings) -> tuple[Skill, Suite]:
    """Read the skill and its suite as they now are."""
    skill = read_unit(settings.skill or "", as_plugin=settings.plugin)
    return skill, read_suite(skill, settings.triggers, settings.evals)


@contextmanager
def editing(settings: Settings) -> Iterator[tuple[Skill, Suite, Changes]]:
    """Give what is needed to plan the changes, and make them if the block ends without an error."""
    skill, suite = skill_and_suite(settings)
    with together() as changes:
        yield skill, suite, changes
        for kind, named in (("triggers", settings.triggers), ("evals", settings.evals)):
            is_new_file = not all(file.exists() for file in changes.files)
            if named and is_new_file and is_imported(suite, suite.sources[kind]):
                cause = f"{named.name} is another tool's, and no file beside it would be read"
                raise InputError(f"Nothing was saved, as {cause}. Leave `{kind}` unset.")
        if changes.backups:  # beside the suite, they would be left in the author's repository
            ignore_workspace(settings)
            home = workspace_of(settings) / BACKUPS
            changes.backups = {home / one.name: file for one, file in changes.backups.items()}
