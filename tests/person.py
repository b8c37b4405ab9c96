"""Somebody at a real pseudo-terminal, who reads each question before answering it."""

import os
import pty
import sys
import termios
import threading
from contextlib import suppress

END_OF_INPUT = "\x04"


class Person:
    """Answers by words of the question. A list gives one answer each time that it is asked.

    Within `with`, this process's stdin is the terminal. A question with no answer left gets the
    end of input, and fails the test.
    """

    def __init__(self, answers=None):
        listed = (answers or {}).items()
        self.answers = {words: [*a] if isinstance(a, list) else [a] for words, a in listed}
        self.keyboard, self.terminal = pty.openpty()
        termios.tcsetwinsize(self.terminal, (24, 80))
        self.screen, self.asked, self.unexpected = "", [], []
        self.reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self.stdin, sys.stdin = sys.stdin, open(self.terminal, encoding="utf-8")
        self.reader.start()
        return self

    def __exit__(self, kind, *_):
        sys.stdin.close()
        sys.stdin = self.stdin
        self.reader.join(60)
        os.close(self.keyboard)
        assert kind or not self.unexpected, self.screen

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def _read(self):
        shown, answered_up_to = b"", 0
        with suppress(OSError):  # the terminal was closed
            while more := os.read(self.keyboard, 65536):
                shown += more
                self.screen = shown.decode(errors="replace").replace("\r\n", "\n")
                if self.screen.endswith("] "):
                    self._answer(self.screen[answered_up_to:])
                    answered_up_to = len(self.screen)

    def _answer(self, text):
        known = [words for words, left in self.answers.items() if left and words in text]
        if not known:
            self.unexpected.append(text)
            return self.type(END_OF_INPUT)
        self.asked.append(words := max(known, key=text.rfind))
        answer = self.answers[words].pop(0)
        return self.type(answer if answer.endswith((END_OF_INPUT, "\x03")) else f"{answer}\n")
