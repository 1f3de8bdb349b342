"""What a provider is asked, and how it fails."""

import contextlib
import json
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import pydantic

from farl_jax.errors import RunError, UserError
from farl_jax.programs.source import program_id
from farl_jax.proposers.prompting import render
from farl_jax.runs.entries import Call

FINISHED, CUT_OFF, DECLINED = "end_turn", "max_tokens", "refusal"  # stop reasons, in Anthropic's words
_PASSING = (200, 408, 409, 429)  # an error inside a stream comes with 200


class Question(NamedTuple):
    """`label` says where in a run it is asked, and `form` is what the reply is to fill in."""

    label: str
    system: str
    prompt: str
    form: type[pydantic.BaseModel]

    @property
    def key(self) -> str:
        return f"{self.label}-{program_id(json.dumps([self.system, self.prompt]))}"

    @property
    def text(self) -> str:
        return f"{self.system}\n\n{self.prompt}"

    def with_schema(self) -> "Question":
        """With the form in the prompt, for a model that is not given it otherwise."""
        return self._replace(prompt=f"{self.prompt.rstrip()}\n\n{render('form.md', form=self.form)}")


class Provider(Protocol):
    """Carries a question to an LLM. The search writes the prompts, reads the replies, and stores both."""

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        """Make one attempt at a reply. It runs on a thread of its own, and may give up once `stop` is set.

        Args:
            question: The system prompt, the prompt, and the schema of the reply.
            model: The value of `llm.model`.
            stop: Set when the search no longer waits for the reply.
        """


class Transient(RunError):
    """A failure that may pass. `status` is None if no answer came; `wait` is the seconds that the server asks for."""

    def __init__(self, cause: str, status: int | None = None, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


def failure(server: str, error: Any) -> UserError | Transient:
    """For an error of either SDK, or of their HTTP library."""
    status, cause = getattr(error, "status_code", None), str(error)[:500] or type(error).__name__
    if status is None:
        return Transient(f"no whole answer from {server}: {cause}")
    if status < 500 and status not in _PASSING:
        advice = {401: "the key", 402: "the account's credit", 403: "the key", 404: "llm.model and llm.base_url"}
        return UserError(f"{server} refused the request; check {advice.get(status, 'the llm settings')}: {cause}")
    wait = 0.0
    with contextlib.suppress(ValueError):  # a date leaves the wait to the back-off
        wait = max(0.0, float(error.response.headers.get("retry-after", 0)))
    return Transient(f"{server} is busy or at fault: {cause}", status, wait)


@contextlib.contextmanager
def first_contact(url: str | None) -> Iterator[None]:
    """Before a run. A server that is busy has no fault to find with its settings, and will be asked again."""
    try:
        yield
    except Transient as error:
        if error.status is None:
            raise UserError(f"{error} Is the server at llm.base_url running?") if url else error from None
