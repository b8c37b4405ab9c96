import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evallib
from evallib.errors import InputError
from evallib.improve import Search
from evallib.improve.apply import with_description
from evallib.improve.rewrite import objection_to
from evallib.runner.notebook_run import NotebookRun
from evallib.suite.queries import Query
from evallib.suite.skill import parse_skill, read_skill
from evallib.view.wording import worded
from tests.benchmarks.tuning import Scripted, shares
from tests.cells import run_cells
from tests.fakes import make_skill, says

VAGUE, GOOD = "Helps with things.", "Writes a changelog."


def query_set(each):
    kinds = {"changelog": True, "poem": False}
    return {
        f"need a {kind} on item{n}x today": label
        for kind, label in kinds.items()
        for n in range(each)
    }


@pytest.fixture
def tune(open_run, skill, server):
    def tuned(rewrites, each=10, description=VAGUE, **given):
        make_skill(
            skill, description, query_set(each), body="Examples:\n" + "\n".join(query_set(each))
        )
        reply = rewrites if callable(rewrites) else lambda request: rewrites
        server.script["description"] = lambda r: says(json.dumps({"description": reply(r)}))
        run = open_run("tuning", **{"probes": 1} | given)
        return SimpleNamespace(**run_cells("03_description_tuning", search=Search(run), run=run))

    return tuned


def test_held_out_queries_never_reach_the_rewriter_even_through_a_pasted_candidate(tune, server):
    everything = " ".join(list(query_set(20))[:20])
    tuning = tune(
        lambda request: everything[:1000] if len(server.of("description")) <= 3 else GOOD, each=20
    )
    sent = json.dumps(server.of("description"))
    assert [len(side) for side in tuning.search.sides.values()] == [20, 12, 8]
    assert not any(query.text in sent for query in tuning.search.unseen)
    assert all(query.text in sent for query in tuning.search.sides["train"])
    assert "Books a restaurant table" in sent
    assert tuning.candidates.tried[1].fate == "rejected: pastes in a query"
    assert (tuning.decision, tuning.stopped.code) == ("adopt", "stopped.target")
    assert tuning.sides.iloc[0].map(str).tolist()[:2] == [
        "test",
        "50% (could be 26% to 74%; sample of 8)",
    ]


def test_equal_candidates_keep_the_original_and_stop_early(tune, server):
    tuning = tune(lambda request: f"Assists, take {len(server.requests)}.", rounds=9)
    assert (tuning.decision, len(server.of("description"))) == ("keep", 6)
    assert tuning.reason.code == "tuning.none-ahead"
    assert "Assists, take" in server.of("description")[-1].prompt


def test_a_small_set_is_promising_and_is_applied_only_knowingly(tune, skill):
    tuning = tune(GOOD, apply=True)
    assert (tuning.decision, tuning.more) == ("promising", 2)
    tuning.search.apply(tuning.candidates, tuning.decision)
    assert read_skill(skill).description == VAGUE
    tuning.run.settings = tuning.run.settings.but(accept_promising=True)
    tuning.search.apply(tuning.candidates, tuning.decision)
    assert read_skill(skill).description == GOOD


def publish(tuning):
    run = NotebookRun(tuning.run.settings, tuning.run.iteration)
    names = vars(tuning) | {"run": run, "evallib": evallib, "to_check": tuning.fresh[:0]}
    return run_cells("03_description_tuning", ["record"], **names)["summary"]


def test_a_finished_tuning_plans_no_more_work_until_something_changes(tune):
    publish(tuning := tune(GOOD))
    search, iteration = Search(tuning.run), tuning.run.iteration
    assert search.work() == []
    iteration.manifest.rounds += 1
    assert search.work()
    iteration.manifest.rounds -= 1
    next(iteration.folder.glob("probes/*.json")).unlink()
    assert search.work()


def test_the_cells_give_the_same_answer_again_for_nothing(tune, server):
    tuning, calls = tune(GOOD, each=15), len(server.requests)
    again = run_cells("03_description_tuning", search=tuning.search, run=tuning.run)
    assert (again["decision"], again["candidates"]) == ("adopt", tuning.candidates)
    assert len(server.requests) == calls


def test_a_winner_that_steals_from_a_rival_is_not_adopted(tune):
    tuning = tune("Writes a changelog, or reserves Friday.", each=15)
    assert (tuning.decision, tuning.stolen[-1].rival) == ("keep", "tables")


def test_a_hopeless_candidate_by_hand_costs_one_look_at_train(tune, server):
    tuning = tune(None, candidate=["Writes a poem."], probes=3)
    assert tuning.candidates.tried[1].fate.startswith("dropped")
    assert sum("Writes a poem." in r.system and not r.turn for r in server.requests) == 12
    assert server.of("description") == []


def test_a_spent_budget_decides_nothing(tune):
    tuning = tune(GOOD, max_calls=30)
    assert (tuning.decision, tuning.search.is_cut_short) == (None, True)
    assert "cap on calls" in worded(tuning.reason)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"each": 1}, "at least 1 more that should trigger and 1 more that should not"),
        ({"listing_budget": 6460}, "name alone"),
    ],
)
def test_hopeless_tuning_is_refused_before_any_call(tune, server, given, cause):
    with pytest.raises(InputError, match=cause):
        tune(GOOD, **given)
    assert server.requests == []


@pytest.mark.parametrize(
    "text", ["", "x" * 1025, "A <b> tag", "a --- b", "适用于整理这一版的更新说明。"]
)
def test_candidates_keep_the_limits(text):
    assert objection_to(text, VAGUE, [Query(text="帮我整理这一版的更新说明", expect="trigger")])


@pytest.mark.slow
def test_simulated_noise_is_rarely_adopted_and_a_real_gain_mostly_is():
    adopted, _, picked = shares(200, 40, "noisy")
    assert adopted <= 0.05 < 0.5 < picked
    assert shares(200, 40, "noisy", "repairs")[0] >= 0.8


OLD_FORMS = ["plain", "one: two", ">-\n  folded\n\n  text", '"quoted"', "two\n  lines", "\n  below"]


@given(
    st.sampled_from(OLD_FORMS),
    st.sampled_from(["\n", "\r\n"]),
    st.text("a \"'\\:#字🚀", min_size=1).map(str.strip).filter(bool),
)
def test_apply_changes_the_description_and_no_other_byte(old, newline, new):
    head, tail = (
        "\ufeff---\nname:   a # kept\ndescription: ",
        "\n\nmetadata:\n  description: x\n---\ndescription: body",
    )
    head, old, tail = (part.replace("\n", newline).encode() for part in (head, old, tail))
    changed = with_description(head + old + tail, new)
    assert (changed.startswith(head), changed.endswith(tail)) == (True, True)
    assert parse_skill(None, changed.decode("utf-8-sig").replace("\r\n", "\n")).description == new


def test_one_measure_runs_through_a_tuning_with_unequal_labels(open_run, skill, server):
    queries = dict(list(query_set(26).items())[:40])
    make_skill(skill, VAGUE, queries)
    search = Search(open_run("tuning", probes=1, candidate=[GOOD]))
    names = run_cells("03_description_tuning", search=search)
    assert (names["candidates"].original.validation, names["gain"]) == (0.5, 0.5)
    rows = names["sides"].itertuples()
    assert [(row.original.value, row.rewrite.value) for row in rows] == [(0.5, 1)] * 3


@pytest.mark.parametrize(("recall", "is_chosen"), [(0, False), (0.2, False), (0.55, True)])
def test_a_rewrite_cannot_win_by_not_loading_the_skill(recall, is_chosen):
    rates = {"original": {"trigger": 0.6, "skip": 0.1}, "new": {"trigger": recall, "skip": 1}}
    queries = [Query(text=label, expect=label) for label in ("trigger", "skip")]
    sides = {"train": queries, "validation": queries}
    search = Scripted(sides, lambda text, query, _: rates[text][query], lambda _: ["new"])
    candidates = search.next_round(search.begin())
    assert (bool(candidates.best), candidates.lead() > 0) == (is_chosen, is_chosen)
