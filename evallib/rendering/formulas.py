"""Works out a workbook's formulas. Libraries write them with no result, or with 0 in its place."""

import shlex
import sys
from functools import lru_cache

from evallib.sandbox.shell import sandbox
from evallib.sandbox.stage import stage
from evallib.store.files import write

SECONDS = 60
CALCULATE = "import formualizer; formualizer.recalculate_file('before.xlsx', 'after.xlsx')"


@lru_cache(4)  # each check reads the file anew
def calculated(workbook: bytes) -> bytes | None:
    """The same workbook with its results, or None where they cannot be worked out.

    The engine is native code, so it meets an agent's file only within the sandbox.
    """
    with stage(sandbox()) as folder:
        if not folder.shell:
            return None
        write(folder.root / "before.xlsx", workbook)
        _, status = folder.shell.run(shlex.join([sys.executable, "-I", "-c", CALCULATE]), SECONDS)
        folder.shell.close()
        result = folder.root / "after.xlsx"
        return result.read_bytes() if status == 0 and not result.is_symlink() else None
