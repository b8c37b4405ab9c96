"""Why a query misfired, which sentence it depends on, and what a suite still lacks."""

from evallib import analyse, suite
from evallib.grade.trials import complete
from evallib.measure.agent import probe_queries
from evallib.runner.notebook_run import NotebookRun
from evallib.view.wording import worded
from tests.cells import run_cells
from tests.fakes import make_skill, put


def triggering(run):
    """The names that the trigger notebook leaves, once the run's queries have been asked."""
    probe_queries(run)
    return run_cells("02_trigger_testing", run=NotebookRun.reading(run.iteration))


def test_each_misfire_gets_its_cause_evidence_and_cure(open_run, skill):
    queries = {
        "Book a restaurant for the launch": True,
        "整理更新说明": True,
        "What changed?": True,
    }
    make_skill(
        skill,
        "Reviews release notes.",
        queries | {"Review my essay": False, "Release the brake": False},
    )
    found = triggering(open_run(probes=1))["misfires"]
    assert found["cause"].tolist() == [
        "a rival won",
        "another language",
        "no shared words",
        "generic verb",
        "no exclusion",
    ]
    assert "tables loaded 100% of the time" in worded(found["evidence"][0])
    assert "changed" in worded(found["cure"][2])


def test_ablation_shows_which_queries_depend_on_each_sentence(open_run):
    names = triggering(open_run(probes=1, ablate=True))
    run = names["run"]
    found = analyse.sentence_effects(names["queries"], run.saved.ablations, run.manifest)
    effects = {
        row["query"]: (row["sentence"][:6], row["effect"]) for row in found.to_dict("records")
    }
    assert effects["帮我整理这一版的更新说明"] == ("整理更新说明", "needs it")
    assert effects["Take notes on this meeting"] == ("Writes", "is harmed by it")


def test_a_sound_skill_may_ship_and_a_manual_one_has_no_trigger_dimension(
    open_run, skill, server, summarise
):
    put(
        skill / "SKILL.md",
        (skill / "SKILL.md")
        .read_bytes()
        .replace(b"---\n", b"---\ndisable-model-invocation: true\n", 1),
    )
    complete(run := open_run(trials=3))
    score = summarise(run)["score"]
    assert (server.of("probe"), score["grade"], score["withheld"]) == ([], "S", [])


def test_the_makeup_says_what_is_missing(open_run):
    run = NotebookRun.reading(open_run().iteration)
    queries = run.saved.queries
    lacks = analyse.suite_lacks(queries, run.saved.cases, run.manifest)
    short = {lack.code: lack.values["count"] for lack in lacks[:3]}
    assert short == {"lacks.trigger": 1, "lacks.skip": 2, "lacks.borderline": 4}
    assert suite.smallest_gain((queries["expect"] != "borderline").sum()) == 72
