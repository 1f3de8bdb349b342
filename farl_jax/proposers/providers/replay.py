"""An earlier run's replies, with no network."""

import dataclasses
import threading
from collections.abc import Callable
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.proposers.providers.manual import REPLY, read_reply
from farl_jax.proposers.providers.provider import FINISHED, Question
from farl_jax.runs.entries import Call
from farl_jax.runs.ledger import FILENAME, read_ledger

UNRECORDED = "unrecorded"


class Replay:
    """Replies go by their place in the run: on another machine, training rounds differently and so prompts differ."""

    def __init__(self, source: Path, say: Callable[[str], None]) -> None:
        if (source / FILENAME).is_file():
            with read_ledger(source) as ledger:
                self._calls = ledger.calls()
        else:
            texts = {path.name.removesuffix(REPLY): read_reply(path) for path in sorted(source.glob(f"*{REPLY}"))}
            self._calls = {key: Call("recorded", "", text, FINISHED, 0, 0.0) for key, text in texts.items()}
        if not self._calls:
            raise UserError(f"llm.replies={source} is neither a run with an LLM's replies nor a folder of *{REPLY}")
        self._by_label = {key.rpartition("-")[0]: call for key, call in self._calls.items()}
        self._say = say

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        if (call := self._calls.get(question.key)) is None:
            if (call := self._by_label.get(question.label)) is None:
                return Call(model, question.text, "", UNRECORDED, 0, 0.0)
            self._say(f"warning: the recorded reply to {question.label} was written for another prompt")
        return dataclasses.replace(call, prompt=question.text, tokens=0, usd=0.0, usage={})
