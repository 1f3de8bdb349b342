"""The `Provider` interface, the `Question` that a provider sends, and the error that asks for a retry."""

import json
import threading
from typing import NamedTuple, Protocol

import pydantic

from farl_jax.errors import RunError
from farl_jax.programs.source import program_id
from farl_jax.proposers.examiner import Picture
from farl_jax.proposers.prompting import render
from farl_jax.runs.entries import Call

# The values of `Call.stop_reason`. Every provider uses Anthropic's names for them. A provider may add a detail after
# a colon, as in `refusal: cyber`.
FINISHED, CUT_OFF, DECLINED = "end_turn", "max_tokens", "refusal"


class Question(NamedTuple):
    """One prompt for an LLM, with the schema of the reply.

    Attributes:
        label: A name for the question's position in the run, by which `llm=replay` finds the recorded reply.
        system: The system prompt.
        prompt: The user message.
        form: The pydantic model that the reply's JSON should follow.
        pictures: Images that go with the prompt, each with its caption. The prompt is complete without them.
    """

    label: str
    system: str
    prompt: str
    form: type[pydantic.BaseModel]
    pictures: tuple[Picture, ...] = ()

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


def valid_unicode(text: str) -> str:
    """Rejoin the surrogate pairs that a stream split between chunks, and replace any half that is left with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
