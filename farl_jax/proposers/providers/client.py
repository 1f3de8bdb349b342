"""Sends questions to a provider concurrently, with retries, and within the limits on money and tokens.

Every reply is stored in the ledger as it arrives, so a resumed run never pays for the same reply twice.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence

import tenacity

from farl_jax.errors import RunError
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers.provider import Provider, Question, TransientError
from farl_jax.proposers.providers.replay import Replay
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call
from farl_jax.runs.ledger import Ledger

# If a server asks for a wait of more than this many seconds before a retry, the run ends instead.
LONGEST_WAIT = 300
BACK_OFF = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 1)
_PICTURE_TOKENS = 2000  # No image that goes with a prompt takes more tokens than this.
# A number of tokens, and their price in US dollars.
Cost = tuple[int, float]


class LlmClient:
    """A provider with concurrency, retries, spending limits, and the ledger as a cache of replies."""

    def __init__(self, provider: Provider, settings: LlmSettings, ledger: Ledger, say: Callable[[str], None]) -> None:
        self._provider, self.settings, self._ledger, self._say = provider, settings, ledger, say

    @property
    def together(self) -> bool:
        """The setting `llm.together`. A replay must ask as the recorded run did."""
        return self._provider.together if isinstance(self._provider, Replay) else self.settings.together

    def ask(self, questions: Sequence[Question]) -> list[Call]:
        """Return the call that answers each question, sending only the questions that the ledger has no reply to.

        After a failure or at a spending limit, no further question is sent. The calls in flight are awaited and stored,
        and then the failure or `LimitReached` is raised.
        """
        waiting = deque(question for question in questions if self.stored_call(question) is None)
        in_flight: dict[str, Cost] = {}
        arrivals: queue.SimpleQueue[tuple[str, Call | Exception]] = queue.SimpleQueue()
        stop, models, turn = threading.Event(), self.settings.models, len(self._ledger.calls())
        failures: list[Exception] = []

        def send(question: Question, model: str) -> None:
            try:
                arrivals.put((question.key, self._send_with_retries(question, model, stop)))
            except Exception as error:  # It is raised again below, on the caller's thread.
                arrivals.put((question.key, error))

        def receive() -> None:
            key, result = arrivals.get()
            if isinstance(result, Call):
                self._ledger.add_call(key, result)
            else:
                failures.append(result)
                stop.set()
            del in_flight[key]

        try:
            while in_flight or (waiting and not failures):
                limit = self._reached_limit(in_flight.values())
                if waiting and not failures and not limit and len(in_flight) < self.settings.concurrency:
                    question, model, turn = waiting.popleft(), models[turn % len(models)], turn + 1
                    in_flight[question.key] = self._worst_case_cost(question, model)
                    # A thread pool is joined at exit, which would make Ctrl-C wait for the slowest reply.
                    threading.Thread(target=send, args=(question, model), daemon=True).start()
                elif in_flight:
                    receive()
                else:
                    raise LimitReached(limit)
        finally:
            stop.set()
            while not arrivals.empty():
                receive()
        if failures:
            raise failures[0]
        return [call for question in questions if (call := self.stored_call(question))]

    def stored_call(self, question: Question) -> Call | None:
        """Return the call that has answered this question, or None if the ledger has none."""
        return self._ledger.call(question.key)

    def _reached_limit(self, in_flight: Collection[Cost]) -> str | None:
        """Return the name of the spending limit that has been reached, or None.

        Calls in flight count at their worst-case cost, so that only the last call can exceed a limit.
        """
        settings = self.settings
        tokens, usd = map(sum, zip(self._ledger.llm_cost(), *in_flight, strict=True))
        if usd >= settings.max_usd and (usd > 0 or any(max(settings.prices(model)) > 0 for model in settings.models)):
            return "money"
        return "tokens" if settings.max_tokens_total is not None and tokens >= settings.max_tokens_total else None

    def _worst_case_cost(self, question: Question, model: str) -> Cost:
        """Return the cost of a call if every character of its prompt is a token and its reply has `max_tokens`."""
        input_tokens, output_tokens = len(question.with_schema().text), self.settings.max_tokens
        input_tokens += _PICTURE_TOKENS * len(question.pictures)
        input_price, output_price = self.settings.prices(model)
        return input_tokens + output_tokens, (input_tokens * input_price + output_tokens * output_price) / 1e6

    def _send_with_retries(self, question: Question, model: str, stop: threading.Event) -> Call:
        """Send a question, and retry after `TransientError` failures with exponential back-off until `stop` is set."""

        def cause(state: tenacity.RetryCallState) -> TransientError:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, TransientError)
            return error

        def sleep(seconds: float) -> None:
            if stop.wait(seconds):
                raise RunError("the request was cancelled")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, TransientError) and e.wait <= LONGEST_WAIT),
            stop=tenacity.stop_after_attempt(1 + self.settings.retries),
            wait=lambda state: max(cause(state).wait, BACK_OFF(state)),
            before_sleep=lambda state: self._say(f"{cause(state)}; trying again in {state.upcoming_sleep:.0f} s"),
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(self._provider.send, question, model, stop)
        except TransientError as error:
            when = f"in {error.wait:.0f} seconds" if error.wait > LONGEST_WAIT else "later"
            raise RunError(f"{error}\nEvery reply so far is kept; run the same command again {when}.") from error
