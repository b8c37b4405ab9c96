"""Decodes text, splits it into words, compares, shortens and hashes it, and matches globs."""

import difflib
import hashlib
import heapq
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

WINDOWS_ENCODINGS = ["utf_16", "gb18030", "cp1252", "cp932"]
HAN = "\u3400-\u9fff"
KANA = "\u3040-\u30ff"
HANGUL = "\uac00-\ud7af"
UNSPACED = HAN + KANA + HANGUL
# For the regex package: the scripts in which a word may end with no space after it.
UNCOUNTED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # only a dictionary finds their words
SPACELESS = rf"[\p{{Han}}{KANA}{HANGUL}{UNCOUNTED}]"
TOKEN = re.compile(f"([{UNSPACED}]+)|([^\\W_{UNSPACED}]+)")
SMALL_WORDS = """a about all an and any are as at be but by can could do does for from has have how
i if in into is it its just me my need of on or our please s should so some t than that the their
them then there these they this to us use used user using want was we what when which who will
with would you your"""
STOP_WORDS = frozenset(SMALL_WORDS.split())
CHATTER = """also am been d does don get give going got had hello help here hey hi know let like ll
look looking m make new not now one re said say says some something tell thanks think try trying
up ve were why"""
NO_TOPIC = STOP_WORDS | set(CHATTER.split())
CHINESE_FILLER = re.compile("[帮幫]我|[请請]|一下|一[个個]|[这這][个個]|[的了吗嗎呢吧啊]")
NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|without|neither|only|avoids?|omits?|free of|refrains?|stays?"
    r"|excludes?|lacks?|absent|cannot|sin|sans|pas|kein\w*|nicht|ohne|não|sem)\b|n['’]t\b"
    "|[不没沒无無未勿仅僅只]|避免|ない|ず|않|없",
    re.IGNORECASE,
)
PROHIBITION = re.compile(  # a negation, or a word that forbids without one
    rf"{NEGATION.pattern}|\b(?:forbid\w*|prohibit\w*|disallow\w*|banned|refuse|dont|nunca|jamais"
    rf"|nie|niemals|verboten|не|нельзя|никогда)\b|[禁忌莫❌🚫]|(?<![{HAN}])[别別]|[请請万萬][别別]|금지",
    re.IGNORECASE,
)
BYTES_A_TOKEN = 3.5
NEAR_DUPLICATE = 0.8  # two texts are near-duplicates if they share this much of their words
# These bound the comparisons for each text, so that cost is linear.
RARE_WORDS = 4
NEIGHBOURS = 12


def digest(*parts: Any) -> str:
    """A short key for any JSON content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def fold(text: str) -> str:
    """Return the text without differences of case, width and spacing, for comparing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def decode(content: bytes) -> tuple[str, str] | None:
    """The text of a file that a person saved, and its encoding. None if it is not text."""
    with suppress(UnicodeDecodeError):  # a detector would take some valid UTF-8 for a code page
        return content.decode("utf-8-sig"), "utf_8"
    from charset_normalizer import from_bytes

    found = from_bytes(content, cp_isolation=WINDOWS_ENCODINGS).best()
    return (str(found), found.encoding) if found else None


def slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-")[:60] or digest(text)


def clip(text: str, length: int = 80) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def width_of(text: str) -> int:
    """Return how many Latin letters a text is as wide as. A Chinese character counts as two."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def as_text(value: Any) -> str:
    """Return text as it is, and other data as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def map_texts(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data with each of its texts changed. Keys stay as they are."""
    if isinstance(data, dict):
        return {key: map_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [map_texts(value, change) for value in data]
    return change(data) if isinstance(data, str) else data


def plural(count: int, noun: str) -> str:
    many = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else many}"


def first_few(names: Sequence[str], most: int = 8) -> str:
    """List so many names, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def terms(text: str) -> dict[str, str]:
    """The words that carry meaning, from stem to spelling. Chinese gives pairs of characters."""
    found: dict[str, str] = {}
    for run, word in TOKEN.findall(CHINESE_FILLER.sub(" ", fold(text))):
        if run:
            found |= {run[i : i + 2]: run[i : i + 2] for i in range(max(len(run) - 1, 1))}
        elif word not in STOP_WORDS:
            found.setdefault(_stem(word), word)
    return found


def _stem(word: str) -> str:
    for ending in ("ing", "ies", "ed", "es", "s", "e", "y"):
        if word.endswith(ending) and len(word) > len(ending) + 2:
            return word[: -len(ending)]
    return word


def words(text: str) -> list[str]:
    """The words in order, without case. Each Chinese or Japanese character is one."""
    return re.findall(f"[{HAN}{KANA}]|[^\\W_{HAN}{KANA}]+", fold(text))


def word_count(text: str) -> int:
    """Words, counting each Chinese or Japanese character as one."""
    pieces = re.finditer(f"[{HAN}{KANA}]|[^\\s{HAN}{KANA}]+", text)
    return sum(any(c.isalnum() for c in piece[0]) for piece in pieces)


def tokens(text: str) -> float:
    """Estimate the number of tokens in a text of any language."""
    return len(text.encode()) / BYTES_A_TOKEN


def language(text: str) -> str:
    """The language as far as the script tells it; English stands for all Latin script."""
    latin_words = len(re.findall("[A-Za-z]+", text))
    scripts = {"Japanese": KANA, "Korean": HANGUL, "Chinese": HAN, "Russian": "\u0400-\u04ff"}
    for name, letters in scripts.items():
        if len(re.findall(f"[{letters}]", text)) > latin_words / 2:
            return name
    return "English" if latin_words else "other"


def sentences(text: str) -> list[str]:
    ends = r"(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)(?<=[.!?])\s+|(?<=[。！？；])|\n"
    return [part.strip() for part in re.split(ends, text) if part.strip()]


def _cosines(
    texts: Sequence[str], others: Sequence[str], corpus: Sequence[str]
) -> Iterator[list[float]]:
    """Each text's cosine with each of `others`. The words that are rare in `corpus` weigh most."""
    bags = {text: list(terms(text)) for text in {*texts, *others, *corpus}}
    seen = Counter(term for text in corpus for term in bags[text])
    vocabulary = {term for bag in bags.values() for term in bag}
    weight = {term: math.log(1 + len(corpus) / (seen[term] or 1)) ** 2 for term in vocabulary}
    size = {text: math.sqrt(sum(weight[term] for term in bag)) or 1 for text, bag in bags.items()}
    holders = defaultdict(list)
    for position, other in enumerate(others):
        for term in bags[other]:
            holders[term].append(position)
    for text in texts:
        shared = defaultdict(list)
        for term in bags[text]:
            for position in holders[term]:
                shared[position].append(weight[term])
        cosines = [0.0] * len(others)
        for position, weights in shared.items():
            cosines[position] = math.fsum(weights) / (size[text] * size[others[position]])
        yield cosines


def likeness(text: str, others: Sequence[str]) -> list[float]:
    """How alike `text` is to each of `others`, from 0 to 1."""
    return next(_cosines([text], others, corpus=[text, *others]))


def nearest_texts(
    texts: Sequence[str], others: Sequence[str], count: int, least: float = 0
) -> list[list[int]]:
    """For each text, the positions of the `count` most alike of `others`, best first."""
    found = []
    for cosines in _cosines(texts, others, corpus=others):
        best = heapq.nlargest(count, range(len(others)), key=cosines.__getitem__)
        found.append([position for position in best if cosines[position] >= least])
    return found


def are_new(texts: Sequence[str], earlier: Sequence[str]) -> list[bool]:
    """Say of each text whether it is no near-duplicate of an earlier one, or of one before it."""
    repeats = {later for _, later in near_duplicates([*earlier, *texts])}
    return [at not in repeats for at in range(len(earlier), len(earlier) + len(texts))]


def near_duplicates(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs (earlier, later) of positions. Only texts that share a rare word are compared."""
    bags = [frozenset(terms(text)) or frozenset([fold(text)]) for text in texts]
    seen = Counter(term for bag in bags for term in bag)
    first: dict[frozenset[str], int] = {}
    holders: dict[str, list[int]] = defaultdict(list)
    for later, bag in enumerate(bags):
        if first.setdefault(bag, later) != later:
            yield first[bag], later
            continue
        by_rarity = sorted((seen[term], term) for term in bag)
        # Two near-duplicates must share one of this many of their rarest words.
        reach = len(bag) - math.ceil(NEAR_DUPLICATE * len(bag) - 1e-9) + 1
        rare = [term for n, term in by_rarity[:reach] if n > 1][:RARE_WORDS]
        for earlier in sorted({i for term in rare for i in holders[term][-NEIGHBOURS:]}):
            common = len(bag & bags[earlier])
            if common >= NEAR_DUPLICATE * (len(bag) + len(bags[earlier]) - common) - 1e-9:
                yield earlier, later
        for term in rare:
            holders[term].append(later)


def matches_glob(path: str, pattern: str) -> bool:
    """`*` stays within a folder, and `**/` stands for any number of folders."""
    if not re.search(r"[*?[\\]", pattern):  # a plain name needs no slow import
        return path in (pattern, pattern.removeprefix("./"))
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    return path == pattern or glob.globmatch(path, pattern.removeprefix("./"), flags=flags)


def shared_and_missing(text: str, other: str) -> tuple[list[str], list[str]]:
    """The words of `text` that `other` has and lacks. Chinese pairs are joined into phrases."""
    theirs = terms(other)
    found: dict[bool, list[str]] = {True: [], False: []}
    for run, word in TOKEN.findall(CHINESE_FILLER.sub(" ", fold(text))):
        if word and word not in NO_TOPIC:
            found[_stem(word) in theirs].append(word)
        shared_pairs = {at for at in range(len(run) - 1) if run[at : at + 2] in theirs}
        covered = shared_pairs | {at + 1 for at in shared_pairs}
        for is_shared, places in groupby(range(len(run)), key=covered.__contains__):
            if len(phrase := "".join(run[i] for i in places)) > 1:
                found[is_shared].append(phrase)
    return list(dict.fromkeys(found[True])), list(dict.fromkeys(found[False]))


def changed_lines(before: str, after: str) -> list[str]:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm="")
    return ["…" if line.startswith("@@") else line for line in islice(lines, 3, None)]


def number_repeats(names: Iterable[str], same: Callable[[str], str] = str) -> list[str]:
    """Return the names, with a number after each that repeats an earlier one."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[same(name)] += 1
        count = seen[same(name)]
        distinct.append(name if count == 1 else f"{name} ({count})")
    return distinct
