"""Sends questions side by side, within the limits on money and tokens. Each reply is kept, and never bought twice."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence

import tenacity

from farl_jax.errors import RunError
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers.provider import Provider, Question, Transient
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call
from farl_jax.runs.ledger import Ledger

LONGEST_WAIT = 300  # seconds; a server that asks for more ends the run
BACK_OFF = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 1)
Cost = tuple[int, float]  # tokens and US dollars


class LlmClient:
    def __init__(self, provider: Provider, settings: LlmSettings, ledger: Ledger, say: Callable[[str], None]) -> None:
        self._provider, self.settings, self._ledger, self._say = provider, settings, ledger, say

    def ask(self, questions: Sequence[Question]) -> list[Call]:
        """After a failure or at a limit, the replies that are on their way are awaited and kept."""
        waiting = deque(question for question in questions if self._ledger.call(question.key) is None)
        flying: dict[str, Cost] = {}
        arrivals: queue.SimpleQueue[tuple[str, Call | Exception]] = queue.SimpleQueue()
        stop, models, turn = threading.Event(), self.settings.models, len(self._ledger.calls())
        failures: list[Exception] = []

        def send(question: Question, model: str) -> None:
            try:
                arrivals.put((question.key, self._persist(question, model, stop)))
            except Exception as error:  # raised again below, on the caller's thread
                arrivals.put((question.key, error))

        def receive() -> None:
            key, outcome = arrivals.get()
            if isinstance(outcome, Call):
                self._ledger.add_call(key, outcome)
            else:
                failures.append(outcome)
                stop.set()
            del flying[key]

        try:
            while flying or (waiting and not failures):
                limit = self._limit(flying.values())
                if waiting and not failures and not limit and len(flying) < self.settings.concurrency:
                    question, model, turn = waiting.popleft(), models[turn % len(models)], turn + 1
                    flying[question.key] = self._at_most(question, model)
                    # A pool's threads would be joined at exit, and Ctrl-C would wait for the slowest reply.
                    threading.Thread(target=send, args=(question, model), daemon=True).start()
                elif flying:
                    receive()
                else:
                    raise LimitReached(limit)
        finally:
            stop.set()
            while not arrivals.empty():
                receive()
        if failures:
            raise failures[0]
        return [call for question in questions if (call := self._ledger.call(question.key))]

    def _limit(self, flying: Collection[Cost]) -> str | None:
        """Calls on their way count at their worst, so that only the last one can pass a limit."""
        settings = self.settings
        tokens, usd = map(sum, zip(self._ledger.spent(), *flying, strict=True))
        if usd >= settings.max_usd and (usd > 0 or any(max(settings.prices(model)) > 0 for model in settings.models)):
            return "money"
        return "tokens" if settings.max_tokens_total is not None and tokens >= settings.max_tokens_total else None

    def _at_most(self, question: Question, model: str) -> Cost:
        read, written = len(question.with_schema().text), self.settings.max_tokens
        input_price, output_price = self.settings.prices(model)
        return read + written, (read * input_price + written * output_price) / 1e6

    def _persist(self, question: Question, model: str, stop: threading.Event) -> Call:
        def cause(state: tenacity.RetryCallState) -> Transient:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, Transient)
            return error

        def sleep(seconds: float) -> None:
            if stop.wait(seconds):
                raise RunError("the request was given up")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, Transient) and e.wait <= LONGEST_WAIT),
            stop=tenacity.stop_after_attempt(1 + self.settings.retries),
            wait=lambda state: max(cause(state).wait, BACK_OFF(state)),
            before_sleep=lambda state: self._say(f"{cause(state)}; trying again in {state.upcoming_sleep:.0f} s"),
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(self._provider.send, question, model, stop)
        except Transient as error:
            when = f"in {error.wait:.0f} seconds" if error.wait > LONGEST_WAIT else "later"
            raise RunError(f"{error}\nEvery reply so far is kept; run the same command again {when}.") from error
