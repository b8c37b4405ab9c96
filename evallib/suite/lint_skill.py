"""Faults of a skill that show without a model."""

import re
from collections.abc import Iterator
from unicodedata import normalize

from evallib.suite.documents import Problem, error, warning
from evallib.suite.listing import MAX_ENTRY
from evallib.suite.skill import Skill
from evallib.suite.text import clip, language, sentences, word_count

LIMITS = {"name": 64, "description": 1_024, "compatibility": 500}
BODY_LINES = 500
READ_LINES, READ_BYTES = 2_000, 100_000  # about what a host's Read tool gives at one go
BRIEF = 25  # words: a longer description narrows its own verbs
GENERIC = re.compile(
    r"\b(?:review|analy[sz]e|check|improve|help|handle|assist|optimi[sz]e)s?\b"
    "|[审審]查|分析|[检檢]查|改[进進善]|[优優]化|[处處]理|[帮幫]助",
    re.IGNORECASE,
)
EXCLUSION = re.compile(
    r"\b(?:not|never|only|instead|except|unless|skip|avoid|rather than|exclud\w+)\b|n['’]t\b"
    r"|\bfor\b[^.]{1,80}\b(?:use|see)\b|不[适適用要应應是做处處负負包含触觸]|[仅僅勿]|只[在用]|排除|[而并並]非",
    re.IGNORECASE,
)
VAGUE = re.compile(
    r"\b(?:as needed|as appropriate|appropriately|somehow|if necessary|best judge?ment"
    r"|do your best|whatever)\b|酌情|[适適][当當]|[视視]情[况況]|[尽盡]量|看[着著][办辦]",
    re.IGNORECASE,
)
OUTPUT = re.compile(
    r"output|format|template|deliverable|report|respon[ds]|reply|example|return|produce|```|\|--"
    "|[输輸]出|格式|模[板版]|交付|[产產]出|示例|[范範]例|[报報]告",
    re.IGNORECASE,
)
REFERENCE = re.compile(
    r"(?:\]\(|`|(?<=\s))(?:\./)?((?:references?|scripts|assets|templates|examples)/[\w./-]+\.\w{1,5})"
    r"(?![\w*{<-])|\]\((?:\./)?(\w[\w./-]*\.md)[)#]"
)
NOT_FOR = re.compile(r"(?:Not|Never|Do not|Don['’]t)\b|不")
HIGH_STAKES = re.compile(
    r"\b(?:payments?|refunds?|billing|trading|medical|clinical|security|credentials?|secrets?|safety)\b"
    "|支付|退款|交易|[医醫][疗療]|安全|密[钥鑰]",
    re.IGNORECASE,
)


def lint_skill(skill: Skill) -> list[Problem]:
    if not skill.front and skill.problems:
        return skill.problems
    return [*skill.problems, *_format(skill), *_description(skill), *_body(skill), *_lengths(skill)]


def _format(skill: Skill) -> Iterator[Problem]:
    for key, limit in LIMITS.items():
        value = skill.front.get(key)
        if isinstance(value, dict | list):
            yield error("invalid-yaml", f"YAML reads `{key}` as a list or map. Put it in quotes.")
        elif (length := len(str(value or "").strip())) > limit:
            yield error(f"{key}-length", f"`{key}` has {length:,} characters. Cut it to {limit:,}.")
    if not skill.description:
        yield error(
            "no-description", "There is no `description`. Say what it does and when to use it."
        )
    if "paths" in skill.front:
        message = "With `paths`, Claude Code withholds the skill until it works on such a file."
        yield warning("paths", f"{message} So no query loads it there, and no trial is measured.")
    if own := [f"`{key}`" for key in ("model", "effort") if key in skill.front]:
        message = f"Trials leave out its {' and '.join(own)}, so that both arms run on one model."
        yield warning("own-model", f"{message} Choose that with --model.")
    name = skill.stated_name
    if not name:
        yield warning("no-name", f"The standard requires a `name`. Add `name: {skill.name}`.")
    elif normalize("NFKC", name) != normalize("NFKC", skill.name):
        message = f"`name` is {name!r}, but the host lists the folder's name, {skill.name!r}."
        yield warning("name-mismatch", f"{message} Make them the same.")
    elif name != name.lower() or not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name):
        yield warning("name-form", "The standard wants `name` in lower case, with single hyphens.")


def generic_verbs(description: str) -> list[str]:
    return list(dict.fromkeys(verb.lower() for verb in GENERIC.findall(description)))


def _description(skill: Skill) -> Iterator[Problem]:
    text = " - ".join(filter(None, [skill.description, skill.when_to_use]))
    if len(text) > MAX_ENTRY:
        message = f"The host cuts description and when_to_use at {MAX_ENTRY:,} characters."
        yield warning("description-cut", f"{message} Shorten them by {len(text) - MAX_ENTRY:,}.")
    first_words = " ".join(text.split()[:4])[:30]
    verbs = generic_verbs(text) if GENERIC.search(first_words) else []
    if skill.manual_only or not text or EXCLUSION.search(text):
        return
    brief = word_count(text) < BRIEF * (2 if language(text) == "Chinese" else 1)
    if verbs and brief:
        message = f"The description leans on generic verbs ({', '.join(verbs)})."
        yield warning("generic-verbs", f"{message} Name the input and the output.")
    if verbs:
        message = "The description is broad and excludes nothing."
        yield warning("no-exclusion", f"{message} Add a sentence on what the skill is not for.")


def _body(skill: Skill) -> Iterator[Problem]:
    prose = re.sub(r"^(```|~~~).*?^\1", "", skill.body, flags=re.DOTALL | re.MULTILINE)
    for step in re.findall(r"^[ \t]*(?:\d+[.)、]|[-*] ) *(.+)", prose, re.MULTILINE):
        vague = VAGUE.search(step)
        if vague and word_count(step) <= 12 and len(sentences(step)) == 1 and "`" not in step:
            message = f"The step {clip(step, 60)!r} says {vague[0]!r}."
            yield warning("vague-step", f"{message} Say what to do, and when.")
            break
    paths = dict.fromkeys(first or second for first, second in REFERENCE.findall(prose))
    missing = [path for path in paths if len(path) < 250 and not (skill.folder / path).exists()]
    if missing:
        message = f"SKILL.md refers to {clip(', '.join(missing), 200)}, not found in the skill."
        yield warning("missing-reference", f"{message} Add the file or fix the path.")
    if not OUTPUT.search(skill.body) and language(skill.body) in ("English", "Chinese"):
        yield warning(
            "no-output-format", "The body defines no output. Show its format in an example."
        )


def _lengths(skill: Skill) -> Iterator[Problem]:
    if (lines := len(skill.body.strip().splitlines())) > BODY_LINES:
        message = f"The body has {lines:,} lines, where the standard advises at most {BODY_LINES}."
        cure = "All of it is read at every load, so move detail to other files that it points to."
        yield warning("long-body", f"{message} {cure}")
    named = {first or second for first, second in REFERENCE.findall(skill.body)}
    files = {skill.folder / name for name in named if len(name) < 250 and ".." not in name}
    for file in sorted(files | set(skill.folder.glob("reference*/*.md"))):
        if file.suffix in (".md", ".txt") and file.is_file() and file.stat().st_size > READ_LINES:
            with file.open("rb") as content:
                lines = content.read(READ_BYTES).count(b"\n")
            if lines > READ_LINES or file.stat().st_size > READ_BYTES:
                size = f"over {READ_LINES:,} lines or {READ_BYTES // 1000} kB"
                message = f"{file.name} has {size}, so an agent may read only its start."
                yield warning("long-reference", f"{message} Split it by topic.")


def effort(skill: Skill) -> str:
    """How much evaluation this skill needs."""
    purpose = (one for one in sentences(skill.description) if not NOT_FOR.match(one))
    if stakes := HIGH_STAKES.search(" ".join(purpose)):
        return f"It touches safety or money ({stakes[0]!r}): run everything, on every change."
    if verbs := generic_verbs(skill.description):
        return f"Its generic verbs ({', '.join(verbs)}) invite false triggers: run the full set."
    return "If it stays private, the health check (--quick) will do. Run the full set to share it."
