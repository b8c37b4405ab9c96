"""What a model has said of a skill's passages and a suite's checks. It holds digests, no text."""

from typing import Literal

from pydantic import BaseModel

PassageKind = Literal["instruction", "prohibition", "background"]


class Tie(BaseModel):
    """The passages that a check tests. This holds for as long as they stay in the skill."""

    passages: list[str] = []  # their keys
    among: str = ""  # where it tests none, a digest of all the passages that there were


class Ties(BaseModel):
    kinds: dict[str, PassageKind] = {}  # by the passage's key
    checks: dict[str, list[Tie]] = {}  # by the check's key; versions of a skill may need their own

    def __or__(self, later: "Ties") -> "Ties":
        """Add what was said later. The first word on a passage or a check stands."""
        checks = dict(self.checks)
        for key, ties in later.checks.items():
            earlier = checks.get(key, [])
            checks[key] = [*earlier, *(tie for tie in ties if tie not in earlier)]
        return Ties(kinds=later.kinds | self.kinds, checks=checks)
