"""A question is put only to somebody who is there, and only their own yes is a yes."""

import os
import select
import sys

import pytest

from evallib.measure import terminal
from evallib.settings import Settings
from tests.person import END_OF_INPUT, Person

USUAL = Settings()


@pytest.mark.parametrize(
    ("typed", "on_enter", "meant"),
    [
        ("y", False, True),
        (" YES ", False, True),
        ("", False, False),
        ("", True, True),
        ("n", True, False),
        (END_OF_INPUT, True, False),
        ("y" + 2 * END_OF_INPUT, False, False),
    ],
)
def test_yes_or_no(typed, on_enter, meant):
    with Person({"Go on?": typed}):
        assert terminal.says_yes(USUAL, "Go on?", on_enter=on_enter) is meant


@pytest.mark.parametrize(("typed", "index"), [("2", 1), ("", 0), ("n", None), (END_OF_INPUT, None)])
def test_one_of_a_list(typed, index):
    with Person({"Type a number": ["3", typed]}) as person:  # there is no third, so it asks again
        assert terminal.pick(USUAL, "Which?", ["tea\x1b[2J", "milk"]) == index
    assert "1. tea\\x1b[2J\n  2. milk" in person.screen


def test_what_was_typed_ahead_is_no_answer():
    with Person({"Spend?": "n"}) as person:
        person.type("y\ny\n")
        select.select([person.terminal], [], [], 60)
        assert not terminal.says_yes(USUAL, "Spend?")
    assert person.asked == ["Spend?"]


def test_ctrl_c_is_a_no(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(terminal, "ask", interrupted)
    assert not terminal.says_yes(USUAL, "Open it?", on_enter=True)
    assert terminal.pick(USUAL, "Which?", ["tea"]) is None


def test_nobody_is_asked_under_no_input_or_in_the_background(monkeypatch):
    with Person() as person:
        assert terminal.can_ask(USUAL)
        assert not terminal.says_yes(Settings(no_input=True), "Open it?", on_enter=True)
        monkeypatch.setattr(os, "tcgetpgrp", lambda _: os.getpgrp() + 1)
        assert terminal.pick(USUAL, "Which?", ["tea"]) is None
    assert person.screen == ""


def test_nobody_is_there_without_a_terminal(monkeypatch):
    with open(os.devnull, encoding="utf-8") as nothing:
        for stdin in (nothing, None):
            monkeypatch.setattr(sys, "stdin", stdin)
            assert not terminal.can_ask(USUAL)
