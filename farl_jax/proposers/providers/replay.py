"""The provider for `llm=replay`, which returns recorded replies and needs no network."""

import dataclasses
import re
import threading
from collections.abc import Callable
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.proposers.providers.manual import REPLY_SUFFIX, read_reply
from farl_jax.proposers.providers.provider import FINISHED, Question
from farl_jax.runs.entries import Call
from farl_jax.runs.ledger import FILENAME, read_ledger

# The stop reason of a question to which the recording has no reply.
UNRECORDED = "unrecorded"


class Replay:
    """A `Provider` that reads its replies from an earlier run's ledger, or from a folder of reply files.

    If no recorded prompt matches exactly, the reply is found by the question's label, which is its position in the run.
    This is needed because training rounds differently on another machine, which changes the numbers in prompts.
    """

    def __init__(self, source: Path, say: Callable[[str], None]) -> None:
        if (source / FILENAME).is_file():
            with read_ledger(source) as ledger:
                self._calls = ledger.calls()
        else:
            texts = {
                path.name.removesuffix(REPLY_SUFFIX): read_reply(path)
                for path in sorted(source.glob(f"*{REPLY_SUFFIX}"))
            }
            self._calls = {key: Call("recorded", "", text, FINISHED, 0, 0.0) for key, text in texts.items()}
        if not self._calls:
            raise UserError(
                f"llm.replies={source} is neither a run with an LLM's replies nor a folder of *{REPLY_SUFFIX}"
            )
        self._by_label = {key.rpartition("-")[0]: call for key, call in self._calls.items()}
        self._say = say

    @property
    def together(self) -> bool:
        """Whether the recorded run had `llm.together`, which shows in the labels of its questions."""
        return any(re.search(r"-(wave|look)\b", label) for label in self._by_label)

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        if (call := self._calls.get(question.key)) is None:
            if (call := self._by_label.get(question.label)) is None:
                return Call(model, question.text, "", UNRECORDED, 0, 0.0)
            self._say(f"warning: the recorded reply to {question.label} was written for another prompt")
        return dataclasses.replace(call, prompt=question.text, tokens=0, usd=0.0, usage={})
