"""Makes the map of a skill from saved records, where no notebook has recorded one."""

import pandas as pd

from evallib.analyse import standings
from evallib.store.frames import Frames


def linked_verdicts(saved: Frames) -> pd.DataFrame:
    """A row for each passage and verdict of an open case that counts for it."""
    return standings.linked_verdicts(saved.links, all_verdicts(saved))


def skill_map_of(saved: Frames) -> pd.DataFrame:
    """Each passage with its standing, as the bundled 04_grading gives it."""
    manifest = saved.iteration.manifest
    return standings.skill_map_from(
        saved.passages,
        saved.links,
        all_verdicts(saved),
        manifest.arms,
        deterministic=manifest.deterministic,
        quantile=manifest.quantile,
    )


def all_verdicts(saved: Frames) -> pd.DataFrame:
    """The open cases' verdicts of every kind, each with its `source`."""
    checks = saved.verdicts.assign(source="check")
    return pd.concat([checks, saved.other_verdicts], join="inner", ignore_index=True)
