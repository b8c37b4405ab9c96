"""Whether a model can do the job at all. One that cannot would earn the skill a false grade."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evallib.backends.loop import Chat, Turn
from evallib.backends.prices import ALIASES
from evallib.errors import InputError
from evallib.store.ledger import Ledger

KNOWN = re.compile(rf"(.*[/.])?(claude-|gpt-\d|o\d|gemini-)|({'|'.join(ALIASES)})(\[1m\])?$")
TEST = "Call the Read tool on the file notes.txt now. Do not answer in words."
BYTES_A_TOKEN = (2, 6)  # what a whole prompt comes to
_able: set[object] = set()  # it outlives the notebooks that share a kernel


class ToolSupport:
    def __init__(
        self, model: str, server: str | None, ledger: Ledger, send: Callable[[Chat], Turn]
    ) -> None:
        self.model = model
        self.send = send
        self.identity = (model, server, ledger.file)
        self.is_known = bool(KNOWN.match(model))
        self.refusal: InputError | None = None
        self.true_counts: set[int] = set()  # of tokens, that were in step with their prompts
        self._under_way = 0
        self._changed = threading.Condition()

    @contextmanager
    def answer(self) -> Iterator[Callable[[bool | None], None]]:
        """Tell it whether the answer called a tool, or None if none was on offer.

        Until the model has called one, an answer without a call waits for the others that are
        under way, and then for one plain test. So nothing of an unfit model's is ever saved.
        """
        if self.refusal:
            raise self.refusal
        said: list[bool | None] = []
        with self._changed:
            self._under_way += 1
        try:
            yield said.append
        finally:
            with self._changed:
                self._under_way -= 1
                if True in said:
                    _able.add(self.identity)
                self._changed.notify_all()
        if False in said and not self.is_known:
            self._make_sure()

    def _make_sure(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.identity in _able or not self._under_way, 5)
            if self.identity not in _able and not self.refusal:
                chat = Chat("", [{"role": "user", "content": TEST}], ["Read"])
                if self.send(chat).calls:
                    _able.add(self.identity)
                else:
                    self.refusal = InputError(
                        f"{self.model} calls no tool, even when it is plainly told to, so it can "
                        "neither load a skill nor do a task. Choose a --model that can. With "
                        "llama.cpp, start the server with --jinja; with Ollama, the model's "
                        "template must offer tools."
                    )
        if self.refusal:
            raise self.refusal

    def check_room(self, size: int, counted: int) -> None:
        """A server that cuts a prompt of `size` bytes says nothing, but counts too few tokens."""
        fewest, most = BYTES_A_TOKEN
        if self.is_known or not counted:
            return
        if fewest * counted <= size <= most * counted:
            self.true_counts.add(counted)
        is_a_usual_limit = counted in (256, 512, 1024) or any(
            0.99 * 2**power <= counted <= 2**power + 8 for power in range(11, 18)
        )
        is_out_of_step = len(self.true_counts) > 1 and size > 2 * most * counted
        if size > most * counted and (is_a_usual_limit or is_out_of_step):
            raise InputError(
                f"The server read only {counted:,} tokens of a prompt of about {size // 4:,}, so "
                f"its context is too short and {self.model} saw only a part. Give it a longer one: "
                "set OLLAMA_CONTEXT_LENGTH=32768 for Ollama, or --ctx-size for llama.cpp."
            )
