"""The `Provider` interface, the `Question` that a provider sends, and the sorting of its errors for retries."""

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

# The values of `Call.stop_reason`. Every provider uses Anthropic's names for them.
FINISHED, CUT_OFF, DECLINED = "end_turn", "max_tokens", "refusal"
# The HTTP statuses below 500 that are worth a retry. An error in the middle of a stream has the status 200.
_TRANSIENT_STATUSES = (200, 408, 409, 429)


class Question(NamedTuple):
    """One prompt for an LLM, with the schema of the reply.

    Attributes:
        label: A name for the question's position in the run, by which `llm=replay` finds the recorded reply.
        system: The system prompt.
        prompt: The user message.
        form: The pydantic model that the reply's JSON should follow.
    """

    label: str
    system: str
    prompt: str
    form: type[pydantic.BaseModel]

    @property
    def key(self) -> str:
        """The id under which the reply is stored: the label, and a hash of the system prompt and the prompt."""
        return f"{self.label}-{program_id(json.dumps([self.system, self.prompt]))}"

    @property
    def text(self) -> str:
        """The system prompt and the prompt as one text."""
        return f"{self.system}\n\n{self.prompt}"

    def with_schema(self) -> "Question":
        """Add the reply's JSON schema to the prompt, for a model that does not receive it in another way.

        Returns:
            A copy of the question with the longer prompt.
        """
        return self._replace(prompt=f"{self.prompt.rstrip()}\n\n{render('form.md', form=self.form)}")


class Provider(Protocol):
    """The interface of whatever sends a question to an LLM and returns the reply.

    A provider only transports text. The search writes the prompts, parses the replies, and stores both.
    """

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        """Make one attempt to get a reply. Several calls may run at once, each on its own thread.

        Args:
            question: The system prompt, the prompt, and the schema of the reply.
            model: The value of `llm.model`, or one of its names if it is a list.
            stop: An event that is set when the search no longer waits for the reply. The call may then give up.

        Returns:
            The reply, with its stop reason, its number of tokens and its price.
        """


class TransientError(RunError):
    """A failure that a retry may fix.

    Attributes:
        status: The HTTP status, or None if no complete response arrived.
        wait: The number of seconds that the server asked to wait before a retry.
    """

    def __init__(self, cause: str, status: int | None = None, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


def classify_error(server: str, error: Any) -> UserError | TransientError:
    """Convert an SDK's or HTTP library's error to `TransientError` if a retry may help, and else to `UserError`."""
    status, cause = getattr(error, "status_code", None), str(error)[:500] or type(error).__name__
    if status is None:
        return TransientError(f"no complete response from {server}: {cause}")
    if status < 500 and status not in _TRANSIENT_STATUSES:
        advice = {401: "the key", 402: "the account's credit", 403: "the key", 404: "llm.model and llm.base_url"}
        return UserError(f"{server} refused the request; check {advice.get(status, 'the llm settings')}: {cause}")
    wait = 0.0
    # Retry-After may be a date instead of a number. The client's back-off then decides the wait.
    with contextlib.suppress(ValueError):
        wait = max(0.0, float(error.response.headers.get("retry-after", 0)))
    return TransientError(f"{server} is busy or had an error: {cause}", status, wait)


@contextlib.contextmanager
def connection_check(url: str | None) -> Iterator[None]:
    """Handle `TransientError` errors while a provider tests its key and models before a run.

    A busy server is no sign of wrong settings, so that error is ignored. If no response arrives, the error is raised,
    as a `UserError` if the user gave the `url`.
    """
    try:
        yield
    except TransientError as error:
        if error.status is None:
            raise UserError(f"{error} Is the server at llm.base_url running?") if url else error from None
