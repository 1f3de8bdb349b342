"""Sorts a server's errors into those that a retry may fix and those that the user must act on."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from farl_jax.errors import UserError
from farl_jax.proposers.providers.provider import TransientError

# How to give a model a longer context on the commonest local servers.
CONTEXT_SETTINGS = "OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp, --max-model-len for vLLM"
# The HTTP statuses below 500 that are worth a retry. An error in the middle of a stream has the status 200.
_TRANSIENT_STATUSES = (200, 408, 409, 429)
# The HTTP statuses with which a server may reject one parameter of a request.
_REJECTED_STATUSES = (400, 422, 501)

# Servers do not agree on statuses: a bad key may be a 400, and an empty account a 400, 403 or 429. So these patterns
# recognise the cause from the error's code or message.
_NO_CREDIT = re.compile(
    r"(insufficient|not.enough|out.of|\bno|all.available).(quota|credit|balance|funds)|credit.balance|payment.required"
    r"|(credits?|balance) (is |are )?(too low|exhausted|depleted)|spend(ing)?.limit|specified.{0,20}usage limit"
    r"|billing_(error|hard_limit|not_active)|budget.(has.been.)?exceeded",
    re.I,
)
# OpenAI says this of an empty account, and Gemini of a limit per minute, when it also says how long to wait.
_OVER_QUOTA = re.compile(r"exceeded your current quota", re.I)
_BUSY = re.compile(
    r"overload|rate.?limit|resource_exhausted|busy|unavailable|server_error|try again|retry|time.?out", re.I
)
_BAD_KEY = re.compile(
    r"api.?key|unauthori[sz]ed|authenticat|credential|(invalid|incorrect|expired).(key|token)\b", re.I
)
_LONG_PROMPT = re.compile(r"context.(length|size|window)|prompt is too long|max_model_len", re.I)
# The setting to check if an error mentions a parameter of the request.
_SETTINGS = {r"max_(completion_)?tokens": "llm.max_tokens", "effort": "llm.effort"}


class RejectedRequest(UserError):
    """The server refused the form of a request, so the same request with other parameters may succeed.

    Attributes:
        cause: What the server said.
    """

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def classify_error(server: str, error: Any) -> UserError | TransientError:
    """Convert an SDK's or HTTP library's error to `TransientError` if a retry may help, and else to `UserError`."""
    status, cause = getattr(error, "status_code", None), str(error) or type(error).__name__
    if status is None:
        return TransientError(f"no complete response from {server}: {cause[:500]}")
    # The text of an `openai` error leaves out the error's code, and all of a body that is not in OpenAI's form.
    if error.body:
        cause = f"Error code: {status} - {error.body}"
    wait = 0.0
    # Retry-After may be a date instead of a number. The client's back-off then decides the wait.
    with contextlib.suppress(ValueError):
        wait = max(0.0, float(error.response.headers.get("retry-after", 0)))
    return classify_response(server, status, cause, wait)


def classify_response(server: str, status: int, cause: str, wait: float = 0.0) -> UserError | TransientError:
    """Return the error to raise for a server's error response.

    Args:
        server: What to call the server in the message.
        status: The HTTP status.
        cause: The text of the response, with its error code.
        wait: The number of seconds that the server asked to wait before a retry.

    Returns:
        A `TransientError` if a retry may help, and otherwise a `UserError` that says what to check.
    """

    def refused(what_to_check: str) -> str:
        return f"{server} refused the request; check {what_to_check}: {cause[:500]}"

    says_to_wait = wait > 0 or sounds_busy(cause)
    if status == 402 or _NO_CREDIT.search(cause) or (_OVER_QUOTA.search(cause) and not says_to_wait):
        return UserError(refused("the account's credit and spending limit"))
    if status in _REJECTED_STATUSES or (status == 200 and not says_to_wait):
        if _BAD_KEY.search(cause):
            return UserError(refused("the key"))
        if _LONG_PROMPT.search(cause):
            return UserError(refused(f"llm.max_tokens and the model's context length ({CONTEXT_SETTINGS})"))
    if status in _REJECTED_STATUSES:
        named = (setting for pattern, setting in _SETTINGS.items() if re.search(pattern, cause))
        return RejectedRequest(refused(next(named, "the llm settings")), cause)
    if status < 500 and status not in _TRANSIENT_STATUSES:
        advice = {401: "the key", 403: "the key", 404: "llm.model and llm.base_url", 405: "llm.base_url"}
        return UserError(refused(advice.get(status, "the llm settings")))
    return TransientError(f"{server} is busy or had an error: {cause[:500]}", status, wait)


def sounds_busy(cause: str) -> bool:
    """Tell whether an error's text describes a passing fault, such as a rate limit."""
    return bool(_BUSY.search(cause))


def not_an_api(server: str, body: str) -> UserError:
    """Return the error for a successful response that no LLM's API would send, such as a proxy's login page."""
    kind = "an HTML page" if body.lstrip().startswith("<") else "something else"
    return UserError(
        f"{server} answered with {kind} in place of the API's JSON: {' '.join(body.split())[:200]!r}. "
        "Check that llm.base_url is the address of the API, and that no login page or proxy stands before it."
    )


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
