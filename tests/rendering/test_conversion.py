"""A converter runs once for each content, within limits, and its faults cost one picture."""

import os
import stat
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from evallib.rendering import cache, conversion, drawing_of, drawing_time
from evallib.rendering.conversion import Conversion, Converted, converted
from tests.fakes import needs_sandbox, put
from tests.view import documents

pytestmark = needs_sandbox


def job(content="a", command="cp in out", kind="test"):
    return Conversion(kind, command, {"in": content.encode()})


@pytest.fixture
def runs(monkeypatch):
    """Lists what is really converted. A content that is a problem's name ends with that problem."""
    made = []

    def run(asked, seconds):
        made.append(content := asked.files["in"].decode())
        problem = content.split()[0]
        return Converted(problem=problem) if " " in content else Converted({"out": b"x" * 1000})

    monkeypatch.setattr(conversion, "run", run)
    return made


def test_one_content_is_converted_once_however_many_ask(runs, tmp_path):
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(converted, map(job, "ab" * 16)))
    assert (sorted(runs), {len(one.files["out"]) for one in results}) == (["a", "b"], {1000})
    assert stat.S_IMODE((tmp_path / "cache/evallib/converted").stat().st_mode) == 0o700


def test_few_run_at_once(monkeypatch):
    running, counts = set(), []

    def run(asked, seconds):
        running.add(asked.key)
        threading.Event().wait(0.02)
        counts.append(len(running))
        running.remove(asked.key)
        return Converted({"out": b""})

    monkeypatch.setattr(conversion, "run", run)
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(converted, (job(str(number)) for number in range(32))))
    assert (len(counts), max(counts) <= 4) == (32, True)


def test_a_failure_is_remembered_only_for_a_while(runs, monkeypatch):
    assert [converted(job("failed 1")).problem for _ in "ab"] == ["failed"] * 2
    monkeypatch.setattr(cache, "FAILURE_SECONDS", -1)
    converted(job("failed 1"))
    assert runs == ["failed 1"] * 2


def test_a_converter_that_keeps_hanging_is_rested_and_others_are_not(runs, monkeypatch):
    problems = [converted(job(f"timed_out {number}")).problem for number in range(50)]
    assert problems == ["timed_out"] * 4 + ["out_of_time"] * 46
    assert converted(job(kind="another")).files
    monkeypatch.setattr(conversion, "REST_SECONDS", 0)
    assert converted(job("b")).files


def test_pages_that_freeze_do_not_cost_other_pages_their_pictures(runs):
    assert {converted(job(f"frozen {number}")).problem for number in range(9)} == {"frozen"}


def test_a_page_with_no_time_left_shows_what_is_kept_and_tries_nothing_new(runs, monkeypatch):
    converted(job("a"))
    monkeypatch.setattr(conversion, "LONGEST_DRAWING", 0)
    with drawing_time(2):
        assert [converted(job(one)).problem for one in "ab"] == ["", "out_of_time"]
    assert converted(job("b")).files


def test_the_cache_is_bounded_and_may_be_damaged_or_unwritable(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3_500)
    for content in "abcdef":
        converted(job(content))
    kept = list(tmp_path.glob("cache/evallib/converted/*"))
    assert len(kept) == 3
    for file in kept:
        file.write_bytes(b"damaged")
    assert all(converted(job(content)).files for content in "def")
    monkeypatch.setenv("XDG_CACHE_HOME", str(put(tmp_path / "a file", "")))
    assert converted(job("g")).files


def test_a_hang_leaves_no_process(monkeypatch):
    monkeypatch.setattr(conversion, "SECONDS", 1)
    mark = uuid.uuid4().hex
    stray = f"setsid sh -c 'sleep 600; : {mark}' & sleep 600"
    assert converted(job(command=stray)).problem == "timed_out"
    assert not [one for one in psutil.process_iter(["cmdline"]) if mark in str(one.info["cmdline"])]


def test_a_converter_cannot_hand_back_a_file_of_the_machine(tmp_path):
    private = put(tmp_path / "private", "secret")
    assert converted(job(command=f"ln -s {private} out")).problem == "failed"
    assert converted(job(command=f"cp {private} out")).problem == "failed"
    assert converted(job()).files == {"out": b"a"}


def test_each_missing_or_broken_program_is_named(tmp_path, monkeypatch):
    deck, page = put(tmp_path / "a.pptx", documents.deck()), put(tmp_path / "a.html", "<p>Hi")
    assert [drawing_of(one, 1).problem for one in (deck, page)] == ["no_libreoffice", "no_chromium"]
    os.chmod(broken := put(tmp_path / "programs/broken", "#!/bin/sh\nexit 1"), 0o755)
    for name in ("EVALLIB_LIBREOFFICE", "EVALLIB_CHROMIUM"):
        monkeypatch.setenv(name, str(broken))
    assert {drawing_of(one, 1).problem for one in (deck, page)} == {"failed"}
    monkeypatch.setattr(conversion, "sandbox", lambda: None)
    assert {drawing_of(one, 1).problem for one in (deck, page)} == {"no_sandbox"}
