"""A person carries each prompt to any chat window, and saves its reply as a file."""

import threading
from collections.abc import Callable
from pathlib import Path

from farl_jax.errors import RunError, UserError
from farl_jax.proposers.providers.provider import FINISHED, Question
from farl_jax.runs.entries import Call

REPLY = ".reply.md"
MOST_REPLY = 1_000_000  # characters
_POLL_SECONDS = 0.5


class Manual:
    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        """A reply counts once it has text, and is the same at two looks."""
        prompt, reply = (self._folder / f"{question.key}{end}" for end in (".prompt.md", REPLY))
        self._folder.mkdir(exist_ok=True)
        prompt.write_text(text := question.with_schema().text, encoding="utf-8")
        self._say(f"waiting: give {prompt} to a model, and save its answer as {reply}")
        seen = None
        while not stop.wait(_POLL_SECONDS):
            before, seen = seen, reply.is_file() and (reply.stat().st_size, reply.stat().st_mtime_ns)
            if seen and seen == before and (answer := read_reply(reply)).strip():
                return Call(model, text, answer, FINISHED, 0, 0.0)
        raise RunError(f"there is no {reply} yet")


def read_reply(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_REPLY + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path}; save it as UTF-8, and run the same command again: {error}") from error
    if len(text) > MOST_REPLY:
        raise UserError(f"{path} is longer than the limit of {MOST_REPLY:,} characters")
    return text
