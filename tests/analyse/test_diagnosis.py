from evallib.analyse import Results, dependence, diagnose, makeup, query_rates
from evallib.grade.whole import complete
from evallib.measure.probes import probe_ablations, probe_queries
from tests.fakes import make_skill, put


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
    run = open_run(probes=1)
    found = diagnose(run.iteration, query_rates(run.iteration, probe_queries(run)))
    assert found["cause"].tolist() == [
        "a rival won",
        "another language",
        "no shared words",
        "generic verb",
        "no exclusion",
    ]
    assert "tables loaded at 100%" in found["evidence"][0]
    assert "changed" in found["cure"][2]


def test_ablation_shows_which_queries_depend_on_each_sentence(open_run):
    run = open_run(probes=1, ablate=True)
    found = dependence(
        run.iteration, query_rates(run.iteration, probe_queries(run)), probe_ablations(run)
    )
    effects = {
        row["query"]: (row["sentence"][:6], row["effect"]) for row in found.to_dict("records")
    }
    assert effects["帮我整理这一版的更新说明"] == ("整理更新说明", "needs it")
    assert effects["Take notes on this meeting"] == ("Writes", "is harmed by it")


def test_a_sound_skill_may_ship_and_a_manual_one_has_no_trigger_dimension(open_run, skill, server):
    put(
        skill / "SKILL.md",
        (skill / "SKILL.md")
        .read_bytes()
        .replace(b"---\n", b"---\ndisable-model-invocation: true\n", 1),
    )
    complete(run := open_run(trials=3))
    results = Results(run.iteration)
    assert (server.of("probe"), results.score.grade, results.holds) == ([], "S", [])


def test_the_makeup_says_what_is_missing(open_run):
    iteration = open_run().iteration
    assert (
        "1 more (should trigger), 2 more (should not), 4 more (borderline)"
        in makeup.lacks(iteration)[0]
    )
    assert "72 points" in makeup.resolution(iteration)
