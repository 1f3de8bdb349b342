"""The provider for `llm=manual`, where a person pastes each prompt into any chat window and saves the reply."""

import threading
from collections.abc import Callable
from pathlib import Path

from farl_jax.errors import RunError, UserError
from farl_jax.proposers.providers.provider import FINISHED, Question
from farl_jax.runs.entries import Call

# The suffix of a reply's file name.
REPLY_SUFFIX = ".reply.md"
# The maximum length of a reply, in characters.
MAX_REPLY_CHARACTERS = 1_000_000
_POLL_SECONDS = 0.5


class Manual:
    """A `Provider` that exchanges prompts and replies as files in `folder`. It counts no tokens and no money."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        """Write the prompt and its images to files, and wait for the reply's file.

        A reply is accepted once it has text and its size and modification time are the same at two polls in a row, so
        that a half-written file is not read.
        """
        prompt, reply = (self._folder / f"{question.key}{suffix}" for suffix in (".prompt.md", REPLY_SUFFIX))
        self._folder.mkdir(exist_ok=True)
        text = question.with_schema().text
        for number, (caption, png) in enumerate(question.pictures, 1):
            (image := self._folder / f"{question.key}.{number}.png").write_bytes(png)
            text += f"\n\nThe attached image {image.name}: {caption}"
        prompt.write_text(text, encoding="utf-8")
        images = " and the images that it names" if question.pictures else ""
        self._say(f"waiting: give {prompt}{images} to a model, and save its answer as {reply}")
        stamp = None
        while not stop.wait(_POLL_SECONDS):
            previous_stamp, stamp = stamp, reply.is_file() and (reply.stat().st_size, reply.stat().st_mtime_ns)
            if stamp and stamp == previous_stamp and (answer := read_reply(reply)).strip():
                return Call(model, text, answer, FINISHED, 0, 0.0)
        raise RunError(f"there is no {reply} yet")


def read_reply(path: Path) -> str:
    """Return the text of a reply's file, or raise a `UserError` if it is unreadable, not UTF-8, or too long."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_REPLY_CHARACTERS + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path}; save it as UTF-8, and run the same command again: {error}") from error
    if len(text) > MAX_REPLY_CHARACTERS:
        raise UserError(f"{path} is longer than the limit of {MAX_REPLY_CHARACTERS:,} characters")
    return text
