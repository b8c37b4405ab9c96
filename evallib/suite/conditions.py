"""What a case arranges around its prompt: set-up, later user turns, stand-in commands, limits."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from evallib.suite.documents import Document
from evallib.suite.names import listed, section

FIELDS = section("conditions")
SCRIPT_PATH = re.compile(r"[\w./\\-]+\.(?:sh|bash)")


class StandIn(BaseModel):
    """Takes a real command's place: it notes the call, runs `script`, prints and exits."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    stdout: str = ""
    exit: int = Field(default=0, ge=0, le=255)
    script: str = ""


class Conditions(BaseModel):
    setup: str = ""  # a shell script, run in the trial's folder before the agent starts
    follow_ups: list[str] = []
    stand_ins: dict[Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")], StandIn] = {}
    network: bool = False
    max_turns: int | None = Field(default=None, ge=1, le=500)
    timeout_seconds: float = Field(default=900, gt=0, le=86_400)

    @property
    def needs_shell(self) -> bool:
        return bool(self.setup or self.stand_ins)


def read_conditions(document: Document, row: dict[str, Any], place: str) -> Conditions:
    filled = {key: value for key, value in row.items() if value not in (None, "")}
    fields = {ours: FIELDS.pick(filled, ours) for ours in FIELDS.table if FIELDS.keys(filled, ours)}
    setup = fields.get("setup", "")
    if isinstance(setup, list):
        fields["setup"] = "\n".join(map(str, setup))
    elif isinstance(setup, str) and SCRIPT_PATH.fullmatch(setup):
        fields["setup"] = document.script(setup, place)
    fields["follow_ups"] = listed(fields.get("follow_ups"))
    stand_ins = fields.get("stand_ins", {})
    if not isinstance(stand_ins, dict):
        stand_ins = dict.fromkeys(map(str, listed(stand_ins)), "")
    fields["stand_ins"] = {
        name: how if isinstance(how, dict) else {"stdout": how or ""}
        for name, how in stand_ins.items()
    }
    conditions: Conditions = document.build(Conditions, place, fields)
    return conditions
