"""What a capable model is shown and asked when it drafts queries, and what is kept of its reply."""

import json
from collections import Counter

import pytest

from evallib.improve import growing
from evallib.suite.find import read_suite
from evallib.suite.queries import KINDS
from evallib.suite.skill import read_skill
from evallib.suite.text import digest
from tests.drafting import labels, make_bare_skill, messages, orders, to_label
from tests.fakes import make_skill, put, says

PASTED = 'wanted, 看看 "this":\n\n  File "a.py", line 3\n\t- KeyError; why?'


@pytest.fixture
def bare(tmp_path, server):
    return make_bare_skill(tmp_path / "skills" / "minutes", server)


@pytest.fixture
def grow(cli, bare, hosted):
    return lambda count, *more: cli("grow", bare, "--queries", count, "--yes", *hosted, *more)


def replying(**fields):
    return lambda request: says(json.dumps(fields))


def first_then(first, then):
    waiting = [first]
    return lambda request: waiting.pop()(request) if waiting else then(request)


@pytest.mark.parametrize(("count", "calls"), [(1, 3), (28, 4), (200, 18)])
def test_a_balanced_set_takes_the_few_calls_that_were_planned(grow, server, count, calls):
    assert grow(count, "--dry-run")[1]["requests"] == calls
    rows = grow(count)[1]["queries"]
    assert (len(server.requests), len({row["query"] for row in rows})) == (calls, count)
    assert sum(row["should_trigger"] for row in rows) == count // 2


def test_more_workers_do_not_hasten_rounds_that_wait_for_each_other(grow):
    times = [grow(200, "--dry-run", "--concurrency", n)[1]["seconds"] for n in (1, 2, 16)]
    assert times[0] > times[1] == times[2]


def test_each_round_of_a_large_count_sees_those_before_it(grow, cli, server):
    first = grow(100)[1]["queries"][0]["query"]
    assert [first in one.prompt for one in server.of("messages")] == [False] * 2 + [True] * 4
    assert "Drafting queries (3 of 3)" in cli.stderr


def test_every_kind_comes_with_near_misses_from_the_nearest_rivals_first(grow, bare, server):
    for number in range(5):
        make_skill(bare.parent / f"far-{number}", f"Bakes bread {number}.")
    make_skill(bare.parent / "recorder", "Writes the record of a court.")
    make_skill(bare.parent / "zed", "Sends invitations.")
    put(bare / "SKILL.md", (bare / "SKILL.md").read_text(encoding="utf-8") + "To invite, use zed.")
    rows = grow(48)[1]["queries"]
    assert {row["kind"] for row in rows} == {*KINDS["trigger"], *KINDS["skip"]}
    rivals = [row["rival"] for row in rows if "rival" in row]
    assert (rivals[:2], len(set(rivals))) == (["zed", "recorder"], 7)
    assert not any(row["should_trigger"] for row in rows if "rival" in row)
    assert all("Bakes bread 4" in one.prompt for one in server.of("messages") + server.of("labels"))
    assert "that are wanted" not in json.dumps(server.requests)


def test_the_survey_tells_what_the_skill_is_for_and_is_planned_once(grow, server):
    server.script["purpose"] = replying(purpose="Keeps records.", jobs=["List who came"])
    assert grow(4, "--cases", 1, "--dry-run")[1]["work"].count("a survey of the skill") == 1
    grow(4)
    assert ["List who came" in one.prompt for one in server.requests] == [False, True, True, True]


def test_the_model_sees_no_query_that_tuning_hides(open_run, bare, server, tmp_path):
    texts = [f"Request {digest(n)} {digest(-n)}" for n in range(1, 41)]
    rows = [{"query": text, "should_trigger": at % 2 == 0} for at, text in enumerate(texts)]
    put(bare / "evals/triggers.json", rows)
    sides = open_run(skill=bare).iteration.manifest.sides
    queries = read_suite(read_skill(bare)).queries
    train = {query.text for query in queries if sides[query.key] == "train"}
    real = [min(set(texts) - train), "jot down what we agreed, password: hunter2"]
    entries = [json.dumps({"type": "user", "message": {"content": text}}) for text in real]
    logs = put(tmp_path / "logs/one.jsonl", "\n".join(entries)).parent

    growing.grow(open_run(skill=bare, folder="iteration-2", transcripts=logs), queries=8)
    sent = json.dumps(server.requests)
    assert {text for text in texts if text in sent} == train != set(texts)
    assert "jot down what we agreed" in sent and "hunter2" not in sent


def test_the_labeller_is_told_nothing_of_the_first_label(grow, server):
    grow(28)
    [request] = server.of("labels")
    meant = [text.startswith("wanted") for text in to_label(request).values()]
    assert list(to_label(request).values()) == sorted(to_label(request).values(), key=digest)
    assert meant not in (sorted(meant), sorted(meant, reverse=True))
    assert "Manner" not in request.prompt


def test_a_disputed_or_unclear_draft_is_borderline(grow, server):
    def doubts(request):
        said = {
            n: "Unclear" if "wanted" in text else "Yes." for n, text in to_label(request).items()
        }
        return says(json.dumps({"labels": said}))

    server.script["labels"] = doubts
    assert [row["should_trigger"] for row in grow(6)[1]["queries"]] == [None] * 6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("triggers.json", '[{"query": "Go", "should_trigger": false}]'),
        ("triggers.yaml", "- query: Go\n  should_trigger: false\n"),
        ("triggers.csv", "query,should_trigger,labelled_by\nGo,false,\n"),
        ("triggers.csv", "query;should_trigger;labelled_by\r\nGo;false;\r\n"),
        ("triggers.tsv", "query\tshould_trigger\tlabelled_by\nGo\tfalse\t\n"),
    ],
)
def test_line_breaks_are_saved(grow, bare, server, name, content):
    put(bare / "evals" / name, content)
    untidy = PASTED.replace("\n", "\r\n") + "\x1b\ud800\n"
    server.script["messages"] = replying(messages={"1": untidy})
    assert grow(2, "--apply")[0] == 0
    saved = read_suite(read_skill(bare)).queries
    assert [(one.text, one.labelled_by) for one in saved] == [("Go", None), (PASTED, "model")]


UNUSABLE = {
    "prose": lambda request: says("Here are some ideas."),
    "half of the JSON": lambda request: says('{"messages": {"1": "wanted half", "2": "wan'),
    "cut off": lambda request: {"content": messages(request), "stop_reason": "max_tokens"},
    "placeholders": replying(messages={"1": "...", "2": None, "3": ["wanted"]}),
}


@pytest.mark.parametrize("fault", UNUSABLE)
def test_an_unusable_reply_is_asked_for_again(grow, server, fault):
    server.script["messages"] = first_then(UNUSABLE[fault], messages)
    rows = grow(8)[1]["queries"]
    assert len(rows) == 8 and "half" not in json.dumps(rows)
    told = ["could not be used" in one.prompt for one in server.of("messages")]
    assert told == [False, False, True]


@pytest.mark.parametrize("answers", [["yes"], ["yes"] * 13, ["maybe"] * 12, "yes", 12])
def test_without_a_label_for_each_draft_nothing_is_saved_or_cached(grow, cli, server, answers):
    server.script["labels"] = replying(labels=answers)
    status, said = grow(8)
    assert (status, len(server.of("labels"))) == (3, 3)
    assert "each number from 1 to 12" in said["error"]["message"]

    server.script["labels"] = labels
    assert len(grow(8)[1]["queries"]) == 8
    assert (len(server.of("messages")), len(server.of("labels"))) == (2, 4)


def test_what_a_short_list_lacks_is_asked_for_next(grow, server):
    def two(request):
        written = json.loads(messages(request)[0]["text"])["messages"]
        return says(json.dumps({"messages": list(written.values())[:2]}))

    server.script["messages"] = two
    rows = grow(8)[1]["queries"]
    assert Counter(row["should_trigger"] for row in rows) == {True: 4, False: 4}
    assert len({row["kind"] for row in rows}) == 8
    assert [len(orders(one)) for one in server.of("messages")] == [6, 6, 3, 3]


def test_a_model_that_repeats_itself_is_soon_left(grow, server):
    server.script["messages"] = replying(messages=["wanted the same thing"] * 5)
    assert [row["query"] for row in grow(8)[1]["queries"]] == ["wanted the same thing"]
    assert len(server.of("messages")) == 4
