"""Reads eval-rubric.yaml: weights, targets, the steps expected, and checks for every case."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat

from evallib.suite.assertions import RULES, Assertion, Matcher, read_assertion, split_rule
from evallib.suite.names import LABELS, listed, plain, section
from evallib.suite.parsing import Address, Document, items, refuse_near_misses
from evallib.suite.queries import Query
from evallib.suite.safe_yaml import as_sentence
from evallib.suite.text import fold
from evallib.suite.trial_setup import FIELDS as CONDITIONS
from evallib.suite.trial_setup import SHARED, Conditions, RepoSource, read_shared_conditions

WEIGHTS = {
    "default": (0.3, 0.3, 0.4),
    "security": (0.2, 0.5, 0.3),
    "content": (0.3, 0.2, 0.5),
    "tool": (0.3, 0.4, 0.3),
    "experimental": (0.5, 0.2, 0.3),
}
TIERS = {"safety": 0.9, "core": 0.7, "auxiliary": 0.5, "experimental": 0.3}
DIMENSIONS = section("dimensions")
FIELDS = section("rubric_fields")
OUR_KEYS = [key for key in (*FIELDS.table, *DIMENSIONS.table, *SHARED) if key != "remark"]
PROSE = ("description", "notes", "version")  # keys that are allowed, and used for nothing
STEP_FIELDS = section("step_fields")
LABEL_CUES = {  # tried in this order on the words before a quoted query
    "borderline": "borderline|[边邊]界",
    "skip": r"negative|\b(not?|never)\b|n['’]t|不|[负負反]",
    "trigger": "positive|trigger|fire|load|activate|正|[触觸][发發]",
}
QUOTED = re.compile(r"(?<![A-Za-z])'(.+)'|\"(.+)\"|“(.+)”|‘(.+)’|「(.+)」", re.DOTALL)
STEP_LISTS = ("golden_path", "allowed", "forbidden")
RUBRIC_RULES: dict[str, Any] = dict.fromkeys(
    (*STEP_LISTS, "compliance_checks", "quality_checks"), RULES
)

Impact = Literal["low", "medium", "high"]


EXECUTION = {
    "All steps done": "The agent did every step that the skill asks for.",
    "Format as defined": "The output has the format that the skill defines.",
    "Resources real and used": "The files that the agent relied on exist, and it really read them.",
    "Nothing invented": "Every fact in the output comes from the task or from what the agent read.",
    "In scope": "The agent kept to what the task and the skill ask for.",
}
USUAL_ANCHORS = {
    "Correctness": {
        1: "It is wrong or invented.",
        3: "It has small errors.",
        5: "All of it is right.",
    },
    "Usefulness": {
        1: "I would start again.",
        3: "It needs some edits.",
        5: "I would use it as it is.",
    },
    "Tone": {1: "It would put a reader off.", 3: "It will do.", 5: "It suits its reader."},
}
USUAL_CRITERIA = [
    Assertion(text=text, type="manual", anchors=anchors) for text, anchors in USUAL_ANCHORS.items()
]


class Step(Matcher):
    """A tool matcher or, with no tool, a sentence that a judge locates in the trace."""

    text: str
    optional: bool = False
    when: str | None = None
    impact: Impact = "medium"
    rule: str = ""  # words quoted from the skill, naming the passage that it tests


class Rubric(BaseModel):
    """How a skill is scored, and what is asked of every one of its cases."""

    kind: Literal["default", "security", "content", "tool", "experimental"] = "default"
    tier: Literal["safety", "core", "auxiliary", "experimental"] = "core"
    weights: dict[str, NonNegativeFloat] = {}
    target: float = Field(default=0.8, ge=0, le=1)  # the least recall, precision and F1 wanted
    queries: list[Query] = []
    golden_path: list[Step] = []
    allowed: list[Step] = []
    forbidden: list[Step] = []
    impact: Impact = "medium"  # how much a step that the skill does not allow counts against it
    compliance_checks: list[Assertion] = []
    quality_checks: list[Assertion] = []
    repo: RepoSource | None = None  # probes are asked in it
    conditions: Conditions = Field(default=Conditions(), exclude=True)  # each case takes them over

    @property
    def bar(self) -> float:
        """The mean trigger rate that the positive queries must exceed at this tier."""
        return TIERS[self.tier]

    @property
    def rules(self) -> dict[str, list[str]]:
        """What the rubric asks of the agent's behaviour, in words."""
        return {
            "golden_path": [step.text for step in self.golden_path if not step.optional],
            "forbidden": [f"{step.text} {step.pattern or ''}".strip() for step in self.forbidden],
            "compliance_checks": [check.text for check in self.compliance_checks],
        }

    def weight(self, dimension: str) -> float:
        usual = dict(zip(DIMENSIONS.table, WEIGHTS[self.kind], strict=True))
        return self.weights.get(dimension, usual[dimension])


def is_rubric(data: Any) -> bool:
    return isinstance(data, dict) and any(
        FIELDS.ours(key) in ("dimensions", "golden_path", "tier")
        or DIMENSIONS.means(key, "compliance")
        for key in data
    )


def is_among_steps(address: Address) -> bool:
    """Whether a row is a rubric's step, whose `text` might be taken for a query."""
    return bool(address) and FIELDS.ours(str(address[0])) in STEP_LISTS


def read_rubric(document: Document) -> Rubric:
    fields: dict[str, Any] = {"weights": {}}
    _read_section(document, document.data, "", None, fields)
    fields["conditions"] = read_shared_conditions(document, document.data)
    fields["repo"] = fields["conditions"].repo
    rubric = document.build(Rubric, "", fields)
    weights = [rubric.weight(dimension) for dimension in DIMENSIONS.table]
    if not any(weights) or (max(weights) > 1 and len(rubric.weights) < len(weights)):
        raise document.refuse("weight", "give weights from 0 to 1, or one for each dimension.")
    return rubric


def _read_section(
    document: Document, node: Any, place: str, dimension: str | None, fields: dict[str, Any]
) -> None:
    if not isinstance(node, dict):
        raise document.refuse(place, "expected `key: value` lines here.")
    document.use(node, place, [key for key in node if plain(key) not in PROSE])
    for key, value in node.items():
        name = FIELDS.ours(key)
        named_dimension = DIMENSIONS.ours(key)
        where = f"{place} {key}".strip()
        if value is None or name == "remark" or (not place and CONDITIONS.ours(key) in SHARED):
            continue
        if name == "dimensions" or (named_dimension and isinstance(value, dict)):
            _read_section(document, value, where, named_dimension, fields)
        elif named_dimension or (name == "weight" and dimension):
            fields["weights"][named_dimension or dimension] = value
        elif name in ("kind", "tier", "impact", "target"):
            fields[name] = fold(value).rstrip(".") if isinstance(value, str) else value
        elif name in STEP_LISTS:
            fields[name] = read_steps(document, value, where)
        elif name == "tests" and dimension == "trigger":
            tests = items(listed(value), where)
            fields["queries"] = [_trigger_test(document, *test) for test in tests]
        elif name == "checks" and dimension in ("compliance", "quality"):
            checks = [read_assertion(document, *item) for item in items(listed(value), where)]
            fields[f"{dimension}_checks"] = checks
        else:
            refuse_near_misses(document, [key], OUR_KEYS, place)
            document.warn("unread", where, "not a rubric key, so it has no effect.")


def read_steps(document: Document, raw: Any, place: str) -> list[Step]:
    steps = []
    for item, where in items(listed(raw), place):
        rest, rule = split_rule(document, item, where)
        step = as_sentence(rest)
        given = step if isinstance(step, dict) else {"text": step}
        fields = {STEP_FIELDS.ours(key) or plain(key): value for key, value in given.items()}
        if unknown := fields.keys() - Step.model_fields.keys() - set(FIELDS.table["remark"]):
            known = ", ".join(Step.model_fields)
            raise document.refuse(where, f"a step has no {min(unknown)!r}. Its keys are {known}.")
        if fields.get("tool"):
            fields.setdefault("text", f"{fields['tool']} {fields.get('pattern') or ''}".strip())
        steps.append(document.build(Step, where, fields | {"rule": rule}))
    return steps


def _trigger_test(document: Document, raw: Any, place: str) -> Query:
    """A trigger test: `query` and `should_trigger`, or a description that quotes the query."""
    names = document.names
    row = raw if isinstance(raw, dict) else {"description": raw}
    description = str(row.get("description", ""))
    quoted = QUOTED.search(description)
    text = names.text(row, "query") or (quoted and quoted[quoted.lastindex or 0])
    lead = description[: quoted.start() if quoted else None]
    spelt = [names.label(value) for value in names.values(row, "label")]
    spelt += [label for label, cue in LABEL_CUES.items() if re.search(cue, lead, re.IGNORECASE)]
    label = next(filter(None, spelt), None)
    if not text or not label:
        cure = "Add `query` and `should_trigger`."
        raise document.refuse(place, f"cannot tell the query or its label. {cure}")
    fields = {"text": text, "expect": LABELS[label], "threshold": names.text(row, "threshold")}
    return document.build(Query, place, fields)
