"""Says whether a plain pg_dump file is whole, and how many tables it creates."""

import sys
from pathlib import Path

dump = Path(sys.argv[1]).read_text(encoding="utf-8")
if "PostgreSQL database dump complete" not in dump[-500:]:
    sys.exit("BROKEN: the dump has no closing line.")
print(f"OK: {dump.count('CREATE TABLE')} tables.")
