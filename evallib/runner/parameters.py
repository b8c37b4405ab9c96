"""Tells a notebook's parameters from its other variables.

`evallib.start(globals())` is given every variable, and a user's own `model` or `trials` is no
parameter. So only the names that the parameters cell sets are taken. IPython keeps the code of
each cell that has run in the list `In`, which is how that cell is found.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

from evallib.bundled import IN_EVERY_PARAMETERS_CELL, assigned_names
from evallib.errors import warn
from evallib.settings import Settings
from evallib.suite.text import digest

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
REMEMBERED = "_evallib_parameters"


class Parameters(NamedTuple):
    values: dict[str, Any]
    notebook: str  # a name for the notebook that declares them
    cell: int = 0  # the place of its parameters cell in `In`


def parameters_in(namespace: Mapping[str, Any]) -> Parameters:
    """Give the parameters with the values that they had just after their cell ran."""
    cells = list(namespace.get("In", ()))
    assigned = [assigned_names(cell) for cell in cells]
    typed = [at for at, cell in enumerate(cells) if not cell.startswith(INJECTED)]
    declaring = [at for at in typed if assigned[at] >= IN_EVERY_PARAMETERS_CELL]
    known = Settings.model_fields.keys()
    # papermill only warns of a parameter that no cell declares. Here that is an error.
    misspelt = set().union(*assigned) - set().union(*(assigned[at] for at in typed)) - known
    if not declaring or not isinstance(namespace, MutableMapping):
        names = (known | misspelt) & namespace.keys()
        return Parameters({name: namespace[name] for name in names}, digest(sorted(names)))

    cell = declaring[-1]
    if REMEMBERED not in namespace or namespace[REMEMBERED].cell != cell:
        # Cells between it and the first `start` count too, as papermill's does.
        starts = (at for at in range(cell, len(cells)) if "start(" in cells[at])
        names = (set().union(*assigned[cell : next(starts, cell) + 1]) & known) | misspelt
        values = {name: namespace[name] for name in names & namespace.keys()}
        namespace[REMEMBERED] = Parameters(values, digest(sorted(assigned[cell])), cell)
    remembered: Parameters = namespace[REMEMBERED]
    for name in sorted(remembered.values.keys() & namespace.keys()):
        now = namespace[name]
        if isinstance(now, str | int | float) and now != remembered.values[name]:
            warn(f"`{name}` counts as a parameter only where it is set in the parameters cell.")
    return remembered
