"""Finds the faults of a skill and of its suite that show without asking a model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

from evallib import system
from evallib.suite.cases import Case
from evallib.suite.lint_rules import lint_rules
from evallib.suite.listing import MAX_ENTRY
from evallib.suite.parsing import Problem, error, warning
from evallib.suite.queries import Query
from evallib.suite.skill import Skill, skill_file
from evallib.suite.suite import Suite
from evallib.suite.text import clip, fold, language, near_duplicates, sentences, terms, word_count
from evallib.suite.trial_files import (
    contents,
    ignored_by_git,
    input_path,
    input_roots,
    leave_out_ignored,
    roots_of,
)
from evallib.suite.unit import WholePlugin

LIMITS = {"name": 64, "description": 1_024, "compatibility": 500}
BODY_LINES = 500
READ_LINES, READ_BYTES = 2_000, 100_000  # about what a host's Read tool gives at one go
BRIEF = 25  # a description under this many words is brief; a longer one narrows its own verbs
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
VAGUE_STEP = re.compile(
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
SHOWN = 10  # how many problems of one rule are shown; the rest are counted
VAGUE_CHECK = re.compile(
    r"\b(?:is|are|looks?|seems?|be)\s+(?:very\s+)?(?:good|great|nice|correct|helpful|useful|fine"
    r"|appropriate|reasonable|high[- ]quality|well[- ]written|professional)\W*$"
    r"|works (?:well|properly)"
    "|(?:很好|不[错錯]|良好|合理|正[确確]|有用|[质質]量[高好])\\W*$",
    re.IGNORECASE,
)
FUNCTION = r"(?<![\w.])[A-Za-z][a-z0-9]*(?:_[a-z0-9]+|[A-Z][a-z0-9]+){1,8}(?=\()"
CODE = r"\.(?:py|[jt]sx?|go|java|rb|rs|sql|php|cs|cpp|c|kt|swift)\b"
SOURCE = r"(?<![\w./-])(?:[\w-]{1,60}/){1,8}[\w-]{1,60}" + CODE
IDENTIFIER = re.compile(f"{FUNCTION}|{SOURCE}", re.ASCII)
WORD = re.compile(r"[\w./-]*\w|\w+", re.ASCII)
FENCED = re.compile(r"(?ms)^[ \t]*```.*?^[ \t]*```")


def lint_skill(skill: Skill) -> list[Problem]:
    if isinstance(skill, WholePlugin):
        return list(_plugin_faults(skill))
    if not skill.front and skill.problems:
        return skill.problems
    return [*skill.problems, *_format(skill), *_description(skill), *_body(skill), *_lengths(skill)]


def _plugin_faults(whole: WholePlugin) -> Iterator[Problem]:
    """Name the parts that a host would misread. The rest of the plugin can still be tested."""
    commands = whole.plugin.commands
    for name, part in whole.components:
        file = system.path_from(whole.folder, skill_file(part.folder) or part.folder)
        if name in commands and not part.front:  # a command needs no front matter
            continue
        for problem in part.problems:
            yield warning("plugin-part", problem.message.replace("SKILL.md", file))
        if name not in commands and part.front and not part.description:
            cure = "Say what it does and when to use it."
            yield warning("plugin-part", f"{file} has no `description`. {cure}")


def _format(skill: Skill) -> Iterator[Problem]:
    for key, limit in LIMITS.items():
        value = skill.front.get(key)
        if isinstance(value, dict | list):
            yield error("invalid-yaml", f"YAML reads `{key}` as a list or map. Put it in quotes.")
        elif (length := len(str(value or "").strip())) > limit:
            yield error(f"{key}-length", f"`{key}` has {length:,} characters. Cut it to {limit:,}.")
    if not skill.description:
        cure = "Say what it does and when to use it."
        yield error("no-description", f"There is no `description`. {cure}")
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
        vague = VAGUE_STEP.search(step)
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
        cure = "Show its format in an example."
        yield warning("no-output-format", f"The body defines no output. {cure}")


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
    """Advise how much evaluation this skill needs."""
    purpose = (one for one in sentences(skill.description) if not NOT_FOR.match(one))
    if stakes := HIGH_STAKES.search(" ".join(purpose)):
        return f"It touches safety or money ({stakes[0]!r}): run everything, on every change."
    if verbs := generic_verbs(skill.description):
        return f"Its generic verbs ({', '.join(verbs)}) invite false triggers: run the full set."
    return "If it stays private, `evallib run --quick` will do. Run the full set to share it."


def lint(
    skill: Skill, suite: Suite, sides: Mapping[str, str] | None = None, include: Sequence[str] = ()
) -> list[Problem]:
    return lint_skill(skill) + lint_suite(skill, suite, sides, include)[0]


def lint_suite(
    skill: Skill, suite: Suite, sides: Mapping[str, str] | None, include: Sequence[str]
) -> tuple[list[Problem], dict[str, Path]]:
    """Give the suite's problems, and the files that the map of the skill may be made from."""
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    queries = [query.model_copy(update={"skill": None}) for query in suite.queries]
    cases = lint_cases([case for case in suite.cases if not case.held_out], roots)
    unseen = lint_cases([case for case in suite.cases if case.held_out], roots)
    cases += [problem for problem in unseen if problem.severity == "error"]
    given = leave_out_ignored(suite, skill, include)
    cases += lint_leaks(skill, suite) + capped(given.problems + _left_out(skill, suite, include))
    public = contents(skill.folder, suite.private) if include else given
    answers = {path.resolve() for path in suite.private}
    files = {name: file for name, file in public.files.items() if file not in answers}
    cases += capped(lint_rules(skill, suite, files))
    return suite.problems + lint_queries(queries, skill, sides) + cases, files


def _left_out(skill: Skill, suite: Suite, include: Sequence[str]) -> list[Problem]:
    problems = ignored_by_git(suite.ignored)
    for name in include:
        if not (skill.folder / name).exists():
            message = f"--include {name}: {skill.name} has no such file or folder. Check the path."
            problems.append(warning("left-out", message))
    return problems


def lint_leaks(skill: Skill, suite: Suite) -> list[Problem]:
    said = {f"Case {case.id}": case.prompt for case in suite.cases if not case.held_out}
    for behaviour in suite.behaviours:
        if not behaviour.held_out:
            turns = [text for _, text in behaviour.turns]
            said[f"Case {behaviour.name}"] = "\n".join([behaviour.scenario, *turns])
    return capped(_shared_names(skill, said))


def capped(problems: Iterable[Problem]) -> list[Problem]:
    """Keep the first few problems of each rule, and count the rest."""
    by_rule = defaultdict(list)
    for problem in problems:
        by_rule[problem.rule].append(problem)
    kept = []
    for found in by_rule.values():
        kept += found[:SHOWN]
        if rest := found[SHOWN:]:
            kept.append(rest[0].model_copy(update={"message": f"And {len(rest):,} more of these."}))
    return kept


def lint_queries(
    queries: Sequence[Query], skill: Skill | None, sides: Mapping[str, str] | None = None
) -> list[Problem]:
    by_skill = defaultdict(list)
    for query in queries:
        by_skill[query.skill].append(query)
    repeats = [problem for own in by_skill.values() for problem in _repeats(own, sides or {})]
    return capped([*repeats, *_giveaways(queries, skill)] if skill else repeats)


def _repeats(queries: Sequence[Query], sides: Mapping[str, str]) -> Iterator[Problem]:
    first: dict[str, Query] = {}
    for query in queries:
        earlier = first.setdefault(fold(query.text), query)
        if earlier.expect != query.expect:
            message = f"{clip(query.text)!r} is labelled both {earlier.expect} and {query.expect}."
            yield error("conflicting-labels", f"{message} Keep one.")
        elif earlier is not query:
            yield warning("duplicate", f"{clip(query.text)!r} is listed twice. It counts once.")
    placed = [query for query in first.values() if sides.get(query.key, query.split)]
    for pair_at in near_duplicates([query.text for query in placed]):
        one, other = (placed[at] for at in pair_at)
        here, there = (sides.get(query.key, query.split) for query in (one, other))
        if here != there:
            pair = f"{clip(one.text, 50)!r} ({here}) and {clip(other.text, 50)!r} ({there})"
            yield warning("near-duplicate", f"{pair} are nearly the same. Reword or remove one.")


def _giveaways(queries: Sequence[Query], skill: Skill) -> Iterator[Problem]:
    """Warn of positive queries that any description would pass."""
    described = terms(skill.description).keys()
    forms = [  # a name with no hyphen may be an everyday word, so it needs a / or "skill"
        name if "-" in name else rf"(?:(?<!\S)[/$]{name}|{name} skill)"
        for name in (re.escape(fold(alias)) for alias in skill.aliases)
    ]
    named = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(forms)})(?![a-z0-9])")
    for query in (query for query in queries if query.expect == "trigger"):
        words = terms(query.text).keys()
        if named.search(fold(query.text)):
            message = f"{clip(query.text)!r} names the skill."
            yield warning("names-skill", f"{message} Ask for the result.")
        elif len(words) >= 5 and len(words & described) >= 0.9 * len(words):
            message = f"{clip(query.text)!r} only echoes the description."
            yield warning("echoes-description", f"{message} Use a user's own words.")


def lint_cases(cases: Sequence[Case], roots: list[Path]) -> list[Problem]:
    return capped(problem for case in cases for problem in _case_problems(case, roots))


def _case_problems(case: Case, roots: list[Path]) -> Iterator[Problem]:
    where = f"Case {case.id}:"
    prompt = fold(case.prompt)
    for name in case.files:
        if not (name in case.drafted_files or input_path(name, roots_of(case, roots))):
            cure = (
                "Give a relative path from the skill's folder or the evals file's, and within them."
            )
            yield error("missing-input", f"{where} the input file {name} was not found. {cure}")
    if word_count(case.expected_output) >= 4 and fold(case.expected_output) in prompt:
        yield warning("leaked-answer", f"{where} the prompt holds the expected output. Remove it.")
    for assertion in case.assertions:
        text = assertion.text
        longest = max(assertion.values, key=word_count, default="")
        if assertion.type == "judge" and VAGUE_CHECK.search(text) and word_count(text) <= 8:
            message = f"{where} {clip(text)!r} is a matter of taste."
            yield warning("vague-assertion", f"{message} Name what can be seen in the output.")
        elif assertion.type == "contains" and word_count(longest) >= 10:
            message = f"{where} {clip(longest, 50)!r} must appear word for word."
            yield warning("brittle-assertion", f"{message} Check a key term, or use a sentence.")
        sought = longest if assertion.type == "contains" else text
        fewest_words = 3 if sought == longest else 6
        if word_count(sought) >= fewest_words and fold(sought) in prompt:
            message = f"{where} the prompt holds {clip(sought, 50)!r}, which is checked for."
            yield warning("leaked-answer", f"{message} An agent could pass by copying it.")


def prose(skill: Skill) -> str:
    """The text of SKILL.md and of the skill's other Markdown files."""
    files = (file for file in contents(skill.folder).files.values() if file.suffix.lower() == ".md")
    return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)


def _shared_names(skill: Skill, cases: Mapping[str, str]) -> Iterator[Problem]:
    """Warn of names in code that a case shares with the skill, as it can be passed from memory.

    `cases` holds what each case says, by its title. The skill's own scripts are no leak.
    """
    named = {title: set(IDENTIFIER.findall(text)) for title, text in cases.items()}
    if not any(named.values()):
        return
    text = prose(skill)
    own_files = {Path(name).name for name in contents(skill.folder).files}
    words = set(WORD.findall(text))
    examples = set(WORD.findall(" ".join(FENCED.findall(text))))
    for title, names in named.items():
        shared = {
            name
            for name in names & words
            if Path(name).name not in own_files and "scripts/" not in name
        }
        if copied := sorted(shared & examples):
            message = f"{title} takes {', '.join(copied[:3])} from the skill's own examples."
            yield warning("example-in-case", f"{message} Give the case fresh names.")
        if taught := sorted(shared - examples):
            message = f"The skill names {', '.join(taught[:3])}, which {title} is about."
            yield warning("case-in-skill", f"{message} State the rule without it.")
