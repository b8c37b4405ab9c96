"""Reads a case's checks (assertions): sentences for a judge, or typed ones that need no model."""

import json
import re
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, get_args

import regex
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from evallib.suite.names import listed, plain, section
from evallib.suite.parsing import Document, refuse_near_misses
from evallib.suite.safe_yaml import as_sentence
from evallib.suite.text import SPACELESS, clip, fold, map_texts

MAX_REPEAT = 100_000  # compiling a{n} takes time and memory in proportion to n
SEARCH_SECONDS = 2
# Chinese has no spaces between words, so \b would not find P1 in 级别是P1的.
WORD_EDGE = rf"(?:\b|(?<={SPACELESS})|(?={SPACELESS}))"
PATTERN_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]", re.DOTALL)  # an escape, or a class
TYPED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
TOOLS = ("Skill", "Read", "Write", "Edit", "Glob", "Grep", "Bash", "Command")
RUNNERS = {"py": "python3", "sh": "bash", "js": "node", "mjs": "node"}
SCRIPT = re.compile(rf"(?<![\w./-])[\w./-]+\.(?:{'|'.join(RUNNERS)})\b")
TYPES = section("assertion_types")
FIELDS = section("assertion_fields")
TARGETS = section("assertion_targets")
ABSENCES = ("not_regex", "not_contains")
COMMANDS = ("script", "tests_pass")  # the checks that run in the sandbox
SCORING = ("weight", "must_pass", "arm")  # fields that say how a check counts, not what it asks
RULES = {"__all__": {"rule"}}  # for leaving `rule` out of a digest of a list of checks or steps
ARMS = section("assertion_arms")
Target = Literal["final_message", "files", "mock_calls", "messages"]
NEEDS = {
    "regex": "pattern",
    "not_regex": "pattern",
    "contains": "value",
    "contains_any": "value",
    "not_contains": "value",
    "sections": "sections",
    "length": "max_words",
    "json_schema": "schema",
    "file_exists": "file",
    "time_limit": "seconds",
    "tool_used": "tool",
    "tool_order": "before",
    "script": "command",
    "tests_pass": "command",
}


@lru_cache(4096)
def compiled(pattern: str, flags: str = "") -> regex.Pattern[str]:
    """Compile an author's pattern, so that its searches can be given a time-out."""
    pattern = pattern.replace("\b", r"\b")  # in JSON, a single \b is a backspace
    repeats = 1
    for count in re.findall(r"\{(\d+)", pattern):
        if "){" in pattern:  # the repeats of a group multiply
            repeats *= max(int(count), 1)
        if max(repeats, int(count)) > MAX_REPEAT:
            raise ValueError(f"the pattern repeats over the limit of {MAX_REPEAT:,} times")
    inline = "".join(flag for flag in "ims" if flag in flags)
    edged = PATTERN_PART.sub(lambda part: WORD_EDGE if part[0] == r"\b" else part[0], pattern)
    try:
        return regex.compile(f"(?{inline}){edged}" if inline else edged, regex.FULLCASE)
    except (regex.error, RecursionError) as fault:
        raise ValueError(f"{clip(pattern)!r} is not a regular expression ({fault})") from None


def _valid_pattern(pattern: str) -> str:
    compiled(pattern)
    return pattern


def _typed_number(value: Any) -> Any:
    """Read 1,200 and full-width digits as numbers. 1,2 might be a decimal, so it is left."""
    text = fold(value) if isinstance(value, str) else ""
    return text.replace(",", "") if TYPED_NUMBER.fullmatch(text) else value


Pattern = Annotated[str, AfterValidator(_valid_pattern)]
AS_TYPED = BeforeValidator(_typed_number)


class Matcher(BaseModel):
    """Picks out tool calls: by tool, a pattern on the input, and parameters that it should have."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    tool: str | None = None
    pattern: Pattern | None = None
    params: dict[str, Any] = {}
    may_fail: bool = False  # a call that ends in an error counts too, as when tests should fail

    @property
    def tools(self) -> set[str]:
        """`Read|Bash` means either."""
        names = (name.strip() for name in (self.tool or "").split("|"))
        return {name.title() if name.title() in TOOLS else name for name in names}


class Assertion(BaseModel):
    """One check on a trial.

    `min`, `max` and `exactly` count what the type counts: words, rows, bytes, seconds or calls.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    text: str
    type: str = "judge"  # one of TYPES, or "unsupported"
    file: str | None = None
    on_trace: bool = False
    target: Target | None = None  # what it reads, if not the reply, a file or the trace
    reference: str = ""  # for the judge: other work, which this must be at least as good as
    values: list[str] = []
    flags: str = ""
    min: Annotated[float | None, AS_TYPED] = None
    max: Annotated[float | None, AS_TYPED] = None
    exactly: Annotated[float | None, AS_TYPED] = None
    min_chars: Annotated[int | None, AS_TYPED] = None
    max_chars: Annotated[int | None, AS_TYPED] = None
    columns: list[str] | int | None = None
    shape: dict[str, Any] | None = None
    exists: bool = True
    tool: str | None = None
    may_fail: bool = False
    before: Matcher | None = None
    after: Matcher | None = None
    command: str | None = None
    scripts: dict[str, str] = {}  # the text of the author's files that the command names
    tests: Annotated[list[str], BeforeValidator(listed)] | None = None  # what `tests_pass` guards
    weight: float = Field(default=1, ge=0)  # at 0 it is shown, and enters no score
    must_pass: bool = False
    arm: Literal["with_skill", "both"] | None = None  # None leaves it to what the trials show
    rule: str = ""  # words quoted from the skill, naming the passage that it tests
    penalty: float = Field(default=0.5, ge=0, le=1)
    threshold: float | None = None
    anchors: dict[int, str] = {}  # for a manual check, what a score of 1, 3 or 5 means
    parts: list["Assertion"] = []  # the checks within one of type `all`, which must each pass
    negated: bool = False  # the check passes if its parts do not

    @field_validator("shape")
    @classmethod
    def _as_meant(cls, shape: Any) -> Any:
        """Mend backspaces in a schema's patterns, which do not go through `compiled`."""
        return map_texts(shape, lambda text: text.replace("\b", r"\b"))

    @field_validator("arm", mode="before")
    @classmethod
    def _known_arm(cls, arm: Any) -> Any:
        if arm is not None and not (arm := ARMS.ours(str(arm))):
            raise ValueError("Write with_skill or both")
        return arm

    @property
    def forbids(self) -> bool:
        """Whether the check passes only if what it looks for is not there."""
        is_search = self.type in ("regex", "contains", "tool_used")
        return self.type in ABSENCES or (is_search and 0 in (self.max, self.exactly))

    def must_be_absent(self, negated: bool) -> bool:
        """Like `forbids`, for a part of a check whose verdict may be negated."""
        return self.forbids != negated

    @property
    def call(self) -> Matcher:
        """The tool calls that a `tool_used` check counts."""
        pattern = next(iter(self.values), None)
        return Matcher(tool=self.tool, pattern=pattern, may_fail=self.may_fail)

    @property
    def requires_skill(self) -> bool:
        """Whether the check is known in advance to be only for an arm with the skill."""
        is_loading = self.type == "tool_used" and self.call.tools == {"Skill"} and self.least > 0
        return is_loading or self.arm == "with_skill"

    @property
    def least(self) -> float:
        """The fewest calls that pass."""
        if self.min is not None:
            return self.min
        return 0 if self.forbids else 1

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        bounds = (self.min, self.max, self.exactly, self.min_chars, self.max_chars)
        given = {
            "max_words": any(bound is not None for bound in bounds),
            "schema": self.shape is not None,
            "file": self.file,
            "seconds": self.max is not None,
            "tool": self.tool,
            "command": self.command,
            "before": self.before and self.after,
        }
        has_values = self.values and all(self.values)
        if self.type in NEEDS and not given.get(NEEDS[self.type], has_values):
            raise ValueError(f"a {self.type} check needs `{NEEDS[self.type]}`")
        if self.type in ("regex", "not_regex", "tool_used"):
            for pattern in self.values:
                compiled(pattern, self.flags)
        scores = (self.threshold or 3, *self.anchors)
        if self.type == "manual" and not all(1 <= score <= 5 for score in scores):
            raise ValueError("a manual check is scored 1 to 5; keep its threshold and anchors so")
        if self.type == "tests_pass" and self.max is not None and not 0 < self.max <= 86_400:
            raise ValueError("give the tests from 1 to 86,400 `seconds`")
        if self.shape is not None:
            check_schema(self.shape)
        return self


def check_schema(shape: dict[str, Any]) -> None:
    import jsonschema

    try:
        jsonschema.validators.validator_for(shape).check_schema(shape)
    except jsonschema.SchemaError as fault:
        raise ValueError(f"the JSON Schema is not valid ({clip(fault.message)})") from None


def read_assertion(document: Document, raw: Any, place: str) -> Assertion:
    """Read one check. One that cannot run goes to the judge, or is reported and left ungraded."""
    if isinstance(raw, Assertion):  # the reader of another tool's format has made it
        return raw
    raw, scoring = _split_scoring(document, raw, place)
    raw, configured = _split_scoring(document, _as_mapping(document, raw, place), place)
    given = {plain(key): value for key, value in raw.items() if value is not None}
    stated = str(given.get("type") or given.get("kind") or "")
    kind, fields = _kind_and_fields(given, plain(stated or "judge"))
    if kind in COMMANDS:
        _with_scripts(document, fields, place, may_be_the_repos=kind == "tests_pass")
    if kind == "tests_pass" and "command" in fields and not given.get("name"):
        fields.setdefault("text", f"The tests pass: {fields['command']}")
    label = fields.get("text")
    if not label and kind != "unsupported":
        label = given.get("name")
    if kind == "judge" and fields.get("values"):
        label = ": ".join(map(str, filter(None, [fields.get("text"), *fields["values"]])))
    if kind == "judge" and not label:
        raise document.missing_field(place, raw, "assertions")
    if kind in NEEDS and label and not fields.keys() - {"text"}:
        stated = f"{stated} without `{NEEDS[kind]}`"
        kind = "unsupported"
    if kind == "unsupported":
        fate = "it stays ungraded; add a `text`"
        if label and plain(stated) != "baseline":
            kind = "judge"
            fate = "a model judges its text"
        rule = "assertion-type" if kind == "judge" else "unread"
        document.warn(rule, place, f"type {stated!r} cannot run as a script, so {fate}.")
        fields = {key: fields[key] for key in fields.keys() & {"file", "penalty"}}
    unused = (None,) if kind == "manual" else (None, "threshold", "anchors")
    unknown = [key for key in given if FIELDS.known.get(key) in unused]
    document.use(raw, place, [key for key in raw if plain(key) not in unknown])
    aside = document.names.keys(raw, "labelled_by")
    details = {k: value for k, value in raw.items() if plain(k) != "type" and k not in aside}
    text = label or f"{stated} {json.dumps(details, ensure_ascii=False, default=str)}"
    fields |= {"type": kind, "text": str(text).strip()}
    return document.build(Assertion, place, fields | scoring | configured)


def _split_scoring(document: Document, raw: Any, place: str) -> tuple[Any, dict[str, Any]]:
    """Separate what a check asks from its weight, `must_pass`, arm and `rule`."""
    if not isinstance(raw, dict):
        return raw, {}
    raw, rule = split_rule(document, raw, place)
    named = {"rule": rule} if rule else {}
    if len(raw) > 1:  # or it is a sentence with a colon in it
        refuse_near_misses(document, (key for key in raw if not FIELDS.ours(key)), SCORING, place)
    keys = {key: ours for key in raw if (ours := FIELDS.ours(key)) in SCORING}
    if not keys:
        return raw, named
    document.use(raw, place, raw)  # the rest is accounted for in its copy
    scoring = {ours: raw[key] for key, ours in keys.items() if raw[key] is not None}
    return {key: value for key, value in raw.items() if key not in keys}, scoring | named


def split_rule(document: Document, raw: Any, place: str) -> tuple[Any, str]:
    """Separate a check or a step from its `rule`. Other tools use that key for other data."""
    if not (isinstance(raw, dict) and (keys := FIELDS.keys(raw, "rule")) and len(raw) > 1):
        return raw, ""
    document.use(raw, place, raw)  # the rest is accounted for in its copy
    rest, rule = {key: value for key, value in raw.items() if key not in keys}, raw[keys[0]]
    if rule and not isinstance(rule, str):
        cure = "Write it as one text, quoting the passage of the skill that is tested."
        document.warn("unread", place, f"`rule` is not text, so it has no effect. {cure}")
    return rest, rule.strip() if isinstance(rule, str) else ""


@lru_cache(4096)
def undescribed(text: str) -> Assertion | None:
    """Rebuild a check from the text that `read_assertion` made up for it, or give None."""
    if not (made := re.fullmatch(r"(?s)(?:In .{1,200}?: )?([\w-]+) (\{.*\})", text)):
        return None
    try:
        given = {plain(key): value for key, value in json.loads(made[2]).items()}
        kind, fields = _kind_and_fields(given, plain(made[1]))
        if kind in COMMANDS:
            fields.setdefault("command", fields.get("file") or fields.get("values", [""])[0])
        return Assertion.model_validate(fields | {"type": kind, "text": text})
    except (ValueError, RecursionError):
        return None


def _with_scripts(
    document: Document, fields: dict[str, Any], place: str, *, may_be_the_repos: bool = False
) -> None:
    """The command, and the scripts that it names. A bare script gets its interpreter."""
    named = fields.pop("command", None) or next(iter(fields.pop("values", [])), None)
    if not (command := str(named or fields.pop("file", "")).strip()):
        return
    if SCRIPT.fullmatch(command):
        if not may_be_the_repos:
            document.script(command, place)
        command = f"{RUNNERS[command.rpartition('.')[2]]} {command}"
    names = [name for name in SCRIPT.findall(command) if document.find_file(name)]
    fields["command"] = command
    fields["scripts"] = {name: document.script(name, place) for name in names}


def _as_mapping(document: Document, raw: Any, place: str) -> dict[str, Any]:
    if not (isinstance(raw, dict) or (isinstance(raw, str) and raw.strip())):
        raise document.refuse(place, f"an assertion is {raw!r:.40}. Write a sentence or an object.")
    return spelt_out(raw)


def spelt_out(raw: str | dict[str, Any]) -> dict[str, Any]:
    """Spell out the short forms: a sentence, `contains:x` and `{contains: x}`."""
    if isinstance(raw, str):
        kind, _, value = raw.partition(":")
        if re.fullmatch("[a-z_]+", kind) and _is_search(kind) and value[:1].strip():
            return {"type": kind, "value": value, "text": raw}
        return {"text": raw}
    if len(raw) == 1:
        [(key, value)] = raw.items()
        if TYPES.ours(key):
            return {"type": key, "value": value}
    if isinstance(sentence := as_sentence(raw), str):
        return {"text": sentence}
    if isinstance(config := raw.get("config"), dict):
        return {key: value for key, value in raw.items() if key != "config"} | config
    return raw


def _is_search(kind: str) -> bool:
    return NEEDS.get(TYPES.ours(kind) or "") in ("value", "pattern")


def _kind_and_fields(given: dict[str, Any], stated: str) -> tuple[str, dict[str, Any]]:
    """Turn the author's type and fields, which come under their plain names, into evallib's."""
    kind = TYPES.known.get(stated, "unsupported")
    fields: dict[str, Any] = {}
    for key, value in given.items():
        ours = FIELDS.known.get(key)
        if ours == "target":
            where = value.get("path") if isinstance(value, dict) else value
            if where in TARGETS.table["trace"]:  # as spelt, since `Trace` may be a file
                fields["on_trace"] = True
            elif where in get_args(Target) and not isinstance(value, dict):
                fields["target"] = where
            elif not TARGETS.means(str(where), "reply"):
                fields["file"] = where
        elif ours == "ignore_case":
            fields["flags"] = "i" if value else ""
        elif ours == "case_sensitive":
            fields["flags"] = "" if value else "i"
        elif ours == "values" and kind in ("length", "time_limit"):
            fields["min" if stated.startswith("min") else "max"] = value
        elif ours == "values" and kind in ("file_exists", "json_schema"):
            fields["file" if kind == "file_exists" else "shape"] = value
        elif ours == "values":
            fields[ours] = fields.get(ours, []) + listed(value)
        elif ours in ("before", "after"):
            tool = value if isinstance(value, dict) else {"tool": value}
            fields[ours] = {"pattern": tool.get("input_match"), **tool}
        elif ours and ours not in ("qualifier", "remark", *SCORING):
            fields.setdefault(ours, value)
    if str(given.get("unit")).startswith("char") or stated in ("minlength", "maxlength"):
        fields |= {f"{end}_chars": fields.pop(end) for end in ("min", "max") if end in fields}
    if "icontains" in stated:
        fields["flags"] = "i"
    if _is_search(stated):
        kind = _text_check(kind, given, fields)
    return kind, fields


def _text_check(kind: str, given: dict[str, Any], fields: dict[str, Any]) -> str:
    """Apply the ways of qualifying a search: `match`, `regex`, or the value given as `text`."""
    if "values" not in fields and "text" in given and kind.startswith(("contains", "not_contains")):
        fields["values"] = listed(fields.pop("text"))
    if "regex" in given and kind in ("contains", "not_contains"):
        kind = kind.replace("contains", "regex")
    match = str(given.get("match", "contains"))
    if match.startswith("count:"):
        fields["exactly"] = match.removeprefix("count:")
    elif plain(match) == "notcontains":
        return f"not_{kind.removeprefix('not_')}"
    elif match != "contains":
        return "unsupported"
    return kind
