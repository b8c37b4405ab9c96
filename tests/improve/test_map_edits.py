"""The map of a skill drives `propose` and `tune --body`."""

from contextlib import suppress
from pathlib import Path

import pytest

from evallib import view
from evallib.cli import main
from evallib.improve import BodySearch
from evallib.improve.body import Revision
from evallib.improve.proposer import objection_to
from evallib.measure.open_run import reopen_to_propose
from evallib.settings import Settings
from evallib.store.proposals import Edit, Proposals
from evallib.view.wording import worded
from tests.benchmarks.body import KNOWN, Edited
from tests.cells import run_cells
from tests.fakes import put, says
from tests.improve.test_edits import proposes
from tests.test_editors_in_lab import press
from tests.verdicts.author import Author, has

pytestmark = pytest.mark.usefixtures("no_notebooks")

POLITE = "Greet the reader politely, with a warm word at the very start of every reply."
ENGLISH = "Write in plain English, so that each reader can follow what has been said to them."
BODY = f"""1. Say alpha.
2. {POLITE}
3. {ENGLISH}
4. Cite the ticket.
5. Be terse.

- Never name the customer.
- End with a full stop.
"""
CHECKS = [
    has("alpha", rule="Say alpha"),
    has("Hello", rule="Greet the reader", text="It greets"),
    has("English", rule="plain English"),
    has("ticket", rule="Cite the ticket", text="It cites the ticket"),
    has("details", rule="Be terse", text="It has the details"),
    has("anonymous", rule="Never name the customer"),
    has(".", rule="full stop", must_pass=True),
]
UNFAILING = [*CHECKS[:3], *CHECKS[5:]]


def agent(request):
    """Greets and writes English unasked, never cites a ticket, and is too terse if told to be."""
    words = ["Done.", "Hello", "English", "anonymous"]
    words += ["alpha"] if "Say alpha" in request.instructions else []
    return says(" ".join(words + ([] if "terse" in request.instructions else ["details"])))


def needs_greeting_in(prompts):
    """An agent that greets with no skill, but in these cases not if the skill leaves that out."""

    def forgetful(request):
        is_left_out = "alpha" in request.instructions and "Greet" not in request.instructions
        text = agent(request)[0]["text"]
        return says(
            text.replace("Hello", "") if is_left_out and request.prompt in prompts else text
        )

    return forgetful


@pytest.fixture
def author(cli, server, hosted, tmp_path):
    made = Author(cli, server, hosted, tmp_path / "skills")
    made.edit("Say alpha and beta. Never name the customer.\n", BODY)
    made.cases(6, CHECKS)
    server.script["trial"] = agent
    proposes(server)
    return made


def measured(author, *flags):
    return author.run("--only", "tasks", "--trials", "2", *flags)["iteration"]


def body_of(author):
    return (author.skill / "SKILL.md").read_text(encoding="utf-8").rpartition("---\n")[2]


def test_the_request_starts_from_the_passages_that_harm_or_are_ignored(author, server, cli):
    cli("propose", measured(author))
    to_mend, to_keep = server.of("edits")[0].prompt.split("<skill>")[0].split("must stay")
    harms, ignored = (line for line in to_mend.splitlines() if line.startswith("- "))
    assert harms.startswith(
        "- SKILL.md:9 (harms): “5. Be terse.” Its checks (“It has the details”)"
    )
    assert "0 of 12 times with the skill, and 12 of 12 in the baseline. In one failure: " in harms
    assert ignored.startswith("- SKILL.md:8 (ignored)")
    kept = [line.split(": “")[0] for line in to_keep.splitlines() if line.startswith("- ")]
    assert kept == [
        "- SKILL.md:5 (helps)",
        "- SKILL.md:11 (known, protected)",
        "- SKILL.md:12 (known, protected)",
    ]


def test_known_passages_are_offered_for_removal_and_go_once_that_is_tried(author, server, cli):
    author.cases(6, UNFAILING)
    first = measured(author)
    edits = cli("propose", first)[1]["edits"]
    assert [one["old"] for one in edits] == [f"3. {ENGLISH}", f"2. {POLITE}"]
    assert "only --try-first" in cli("propose", first, "--apply")[1]["notes"][0]
    assert body_of(author) == BODY

    planned = cli("propose", first, "--try-first", "--dry-run")[1]["requests"]
    server.requests.clear()
    edits = cli("propose", first, "--try-first", "--apply", "--yes")[1]["edits"]
    assert len(server.requests) <= planned
    assert [(one["answer"], one["status"]) for one in edits] == [("same", "accepted")] * 2
    assert "can go" in edits[0]["note"]
    assert f"saves about {edits[0]['tokens_saved']} tokens" in edits[0]["note"]
    assert body_of(author).startswith("1. Say alpha.\n2. Cite the ticket.\n3. Be terse.\n\n- Never")


def test_the_buttons_plan_try_and_make_a_removal(author, server, cli, monkeypatch, capsys):
    monkeypatch.setattr("evallib.view.proposals.display", (forms := []).append)
    cli("propose", first := measured(author))
    run = reopen_to_propose(Settings(yes=True), Path(first))
    view.edit_picker(run, Proposals.current(run.iteration))
    capsys.readouterr()
    press(forms[0], "Try on a copy")
    assert "at most 96 trials" in "".join(capsys.readouterr())
    cards = [form.children[0] for form in forms]
    assert all(text in cards[0].value for text in (">tried: the same<", "the passage can go"))
    press(forms[0], "Accept")
    press(forms[1], "Reject")
    assert (">accepted<" in cards[0].value, ">rejected<" in cards[1].value) == (True, True)
    assert (ENGLISH in body_of(author), POLITE in body_of(author)) == (False, True)
    assert [one.status for one in Proposals.current(run.iteration).edits] == [
        "accepted",
        "rejected",
    ]


def test_a_rewording_and_a_removal_of_one_passage_are_said_to_clash(author, server, cli, capsys):
    reworded = {"old": "a warm word", "new": "a kind word"}
    proposes(server, reworded, {"old": "Be terse.", "new": "Be thorough."})
    edits = cli("propose", first := measured(author))[1]["edits"]
    assert [one["clashes"] for one in edits] == [[4], [], [], [1]]
    main(["propose", first, "--reject", "2"])
    assert "It clashes with edit 4, which changes the same words." in capsys.readouterr().out

    status, refused = cli("propose", first, "--apply", "--edit", "1", "--edit", "4")
    assert (status, body_of(author)) == (2, BODY)
    assert "Edit 4 cannot be applied: it clashes with edit 1" in refused["error"]["message"]
    main(["propose", first, "--reject", "4"])
    assert "clashes" not in capsys.readouterr().out


def test_a_removal_that_loses_one_check_is_not_made(author, server, cli):
    server.script["trial"] = needs_greeting_in(["Case 0"])
    first = measured(author)
    cli("propose", first)
    edit = cli("propose", first, "--try-first", "--apply", "--edit", "2", "--yes")[1]["edits"][1]
    assert (edit["answer"], body_of(author)) == ("worse", BODY)
    assert edit["note"].endswith("So keep the passage.")


def test_a_removal_that_stays_unsure_is_made_only_by_its_number(author, cli):
    author.cases(1, CHECKS)
    first = measured(author, "--trials", "6")
    edit = cli("propose", first, "--try-first", "--apply", "--yes")[1]["edits"][0]
    assert (edit["answer"], body_of(author)) == ("unsure", BODY)
    assert ("not shown" in edit["note"], "can go" in edit["note"]) == (True, False)
    cli("propose", first, "--apply", "--edit", "1")
    assert ENGLISH not in body_of(author)


def test_removals_are_kept_when_the_model_fails_and_are_not_offered_twice(author, server, cli):
    first = measured(author)
    server.script["edits"] = lambda request: says("I would rather not.")
    status, result = cli("propose", first)
    assert (status, "2 edits with no model" in result["error"]["message"]) == (3, True)
    cli("propose", first, "--apply", "--edit", "2")
    proposes(server)
    assert [one["status"] for one in cli("propose", first)[1]["edits"]] == ["open", "accepted"]


def test_a_model_may_not_remove_a_passage_whose_check_must_pass(author, server, cli):
    stop, reworded = "- End with a full stop.", "- Always finish with a full stop."
    proposes(server, {"old": stop, "new": ""}, {"old": stop, "new": reworded})
    first = measured(author)
    assert [one["status"] for one in cli("propose", first)[1]["edits"][:2]] == ["refused", "open"]
    assert cli("propose", first, "--apply", "--edit", "1")[0] == 2

    cli("propose", first, "--apply", "--edit", "2")
    put(Path(first, "feedback.json"), {"eval-1": "Make it shorter."})
    proposes(server, {"old": reworded, "new": ""})
    assert "must pass" in cli("propose", first)[1]["edits"][-1]["note"]


RULES = """Stage the files. Never commit secrets. Write a subject, but do not shout.

Avoid these:
- Force pushes
- Empty messages

| Case | Rule |
| --- | --- |
| main | never amend |
| other | rebase first |

不要修改用户的配置文件。先运行测试。禁止删除日志。

See [more](more.md).

## Forbidden

- Squashing
"""


@pytest.mark.parametrize(
    ("old", "new", "is_refused"),
    [
        (" Never commit secrets.", "", True),
        ("Never commit secrets.", "Be quick.", True),
        ("Stage the files. Never commit secrets.", "Stage the files of the commit.", True),
        (", but do not shout", "", True),
        ("- Force pushes\n", "", True),
        ("| main | never amend |\n", "", True),
        ("不要修改用户的配置文件。", "", True),
        ("See [more](more.md).", "", True),
        ("Never commit secrets.", "Always commit secrets.", True),
        ("Never commit secrets.", "Commit secrets without asking.", True),
        ("Never commit secrets.", "Do not be wordy.", True),
        ("Never commit secrets.", "Never commit on Fridays.", True),
        ("不要修改用户", "可以修改用户", True),
        ("禁止删除日志。", "", True),
        ("Avoid these:", "Use these:", True),
        ("## Forbidden", "## Allowed", True),
        ("Never commit secrets.", "Do not ever commit any secret, as it would leak.", False),
        (" Never commit secrets. Write", "\n\n**NEVER** commit secrets.\n\nWrite", False),
        ("Never commit secrets.", "Never commit\nsecrets, since history is public.", False),
        ("- Force pushes", "- Force pushes, which lose work", False),
        ("不要修改用户的配置文件。", "请勿改动用户的配置文件，以免丢失设置。", False),
        ("Stage the files. ", "", False),
        ("| other | rebase first |\n", "", False),
    ],
)
def test_a_prohibition_may_be_reworded_and_not_removed(old, new, is_refused):
    files = {"SKILL.md": RULES.encode(), "more.md": b"Do not skip hooks.\n"}
    why = objection_to(Edit(old=old, new=new), files, [])
    assert why.startswith("it removes a prohibition") if is_refused else not why


@pytest.fixture
def tune(open_run, author):
    def tuned(checks, **given):
        author.cases(12, checks)
        tuned.search = BodySearch(open_run("body", skill=author.skill, **given))
        tuned.planned = sum(one.requests for one in tuned.search.work())
        return run_cells("09_body_tuning", search=tuned.search)

    return tuned


def test_tuning_does_without_what_is_known_though_nothing_fails(tune, server):
    names = tune(UNFAILING)
    assert (names["decision"], names["reason"].code) == ("adopt", "body.shorter")
    assert (
        names["best"]
        .version.files["SKILL.md"]
        .decode()
        .endswith("1. Say alpha.\n2. Cite the ticket.\n3. Be terse.\n\n" + BODY.split("\n\n")[1])
    )
    assert all(text in worded(names["best"].removed) for text in (POLITE, ENGLISH, "no skill"))
    assert len(server.requests) <= tune.planned
    server.requests.clear()
    again = run_cells("09_body_tuning", search=tune.search)
    assert (again["best"], server.requests) == (names["best"], [])


def test_tuning_keeps_a_passage_without_which_the_open_cases_fall(tune, server):
    server.script["trial"] = needs_greeting_in([f"Case {n}" for n in range(12)])
    best = tune(UNFAILING)["best"]
    assert [(edit.removes.line, edit.status) for edit in best.edits] == [
        (7, "accepted"),
        (6, "rejected"),
    ]


@pytest.mark.parametrize("text", ["禁止泄露密钥。", "别删除日志。", "Force pushes are forbidden."])
def test_a_prohibition_with_no_negation_is_not_offered_for_removal(author, cli, text):
    author.edit("Cite the ticket.", text)
    author.cases(3, [has("Done", rule=text)])
    summary = author.run("--only", "tasks", "--trials", "2")
    [row] = [one for one in summary["rules"] if text in one["text"]]
    assert (row["standing"], row["protected"]) == ("known", True)
    assert cli("propose", summary["iteration"])[1]["edits"] == []


def test_a_body_that_is_just_a_fifth_shorter_is_short_enough():
    best = Revision(Edited(), Edited(KNOWN[:2]))
    names = run_cells("09_body_tuning", ["saving"], best=best)
    assert names["saving"] >= names["SHORTER"]


def test_one_slip_of_the_agent_does_not_keep_a_passage(tune, server):
    slips = ["Once."]

    def slipping(request):
        is_left_out = "alpha" in request.instructions and ENGLISH not in request.instructions
        with suppress(IndexError):
            if is_left_out and slips.pop():
                return says(agent(request)[0]["text"].replace("alpha", ""))
        return agent(request)

    server.script["trial"] = slipping
    names = tune(UNFAILING)
    first = names["best"].edits[0]
    assert (first.gain < 0, first.status, names["decision"]) == (True, "accepted", "adopt")


def test_each_round_has_the_map_of_the_open_cases_alone(tune, server):
    proposes(server, {"old": "Be terse.", "new": "Be thorough."})
    assert tune(CHECKS, rounds=2)["decision"] == "adopt"
    first, second = (one.prompt for one in server.of("edits"))
    [harms] = [line for line in first.splitlines() if "SKILL.md:7 (harms): “3. Be terse.”" in line]
    assert "passed 0 of 16 times" in harms
    assert ("(harms)" in second, "SKILL.md:6 (ignored)" in second) == (False, True)


def test_a_group_of_removals_that_fails_is_split_in_later_rounds(tune, author, server):
    spare = [f"Mind the {word}." for word in ("cat", "dog", "hen", "owl", "pig")]
    author.edit("- End with", "".join(f"- {one}\n" for one in spare) + "- End with")
    server.script["trial"] = needs_greeting_in([f"Case {n}" for n in range(12)])
    best = tune([*UNFAILING, *(has("Done", rule=one, text=one) for one in spare)])["best"]
    text = best.version.files["SKILL.md"].decode()
    assert ("Mind" in text, POLITE in text) == (False, True)


def test_the_gate_names_a_safety_rule_that_went_with_no_check(author, cli):
    author.cases(6, CHECKS[:3])
    measured(author)
    author.edit("- Never name the customer.\n")
    status, gate = cli("gate", measured(author))
    [untested] = gate["untested"]
    assert (status, untested["text"]) == (0, "- Never name the customer.")
    assert "no check was tied to it" in Path(gate["markdown"]).read_text(encoding="utf-8")


def test_the_cause_of_a_lost_check_is_its_passage_whatever_their_words(author, cli):
    author.cases(6, [has("alpha", rule="Say alpha", text="It cites the ticket tersely")])
    measured(author)
    author.edit("1. Say alpha.\n")
    author.edit("Cite the ticket.", "It cites the ticket tersely.")
    put(author.skill / "notes.txt", "It cites the ticket tersely.")
    gate = cli("gate", measured(author))[1]
    [cause] = {line["suspect"] for line in gate["checks"]} - {""}
    assert cause.startswith("“1. Say alpha.” was removed from SKILL.md:5, and the check")
