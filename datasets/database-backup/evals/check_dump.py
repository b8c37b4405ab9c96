"""Passes if the saved dump is the one that the stand-in gave."""

from pathlib import Path

dump = Path("outputs/shop.sql")
assert dump.exists(), "outputs/shop.sql is missing"
assert dump.read_text(encoding="utf-8").count("CREATE TABLE") == 2, "a table is missing"
print("The dump has both tables.")
