"""One structured request to Claude, through the `anthropic` SDK, within limits on money and tokens."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import anthropic
import httpx2
from annotated_types import Ge, Le

from farl_jax.errors import RunError, UserError, unknown
from farl_jax.learners.settings import NonNegative
from farl_jax.proposers.workshop import LimitReached
from farl_jax.proposers.written import Form
from farl_jax.runs.entries import Call

# US dollars for a million input and output tokens. The SDK carries no prices.
PRICES = {
    "claude-opus-5-6": (4.0, 20.0),
    "claude-sonnet-5-6": (2.0, 10.0),
    "claude-haiku-5-5": (0.1, 0.5),
    "claude-fable-5-2": (8.0, 40.0),
}
_USER_MISTAKES = (400, 401, 402, 403, 404)


@dataclass(frozen=True)
class ClaudeSettings:
    """`max_usd` and `max_tokens_total` are checked before each call, so the last call can pass them."""

    model: str = "claude-opus-5-6"
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: Annotated[int, Ge(1)] = 32_000
    repairs: Annotated[int, Ge(0), Le(10)] = 2
    max_usd: NonNegative = 25.0
    max_tokens_total: Annotated[int, Ge(0)] | None = None
    usd_per_million: tuple[NonNegative, NonNegative] | None = None

    def prices(self) -> tuple[float, float]:
        if prices := self.usd_per_million or PRICES.get(self.model):
            return prices
        advice = " For another model, give its prices as llm.usd_per_million=[INPUT,OUTPUT]."
        raise UserError(unknown("llm.model", self.model, PRICES) + advice)


class ClaudeClient:
    def __init__(self, settings: ClaudeSettings) -> None:
        self._settings = settings

    @functools.cached_property
    def _client(self) -> anthropic.Anthropic:
        return anthropic.Anthropic()

    def ask(self, system: str, prompt: str, form: type[Form], spent: tuple[int, float]) -> Call:
        """`spent` is the tokens and dollars of the calls so far."""
        settings = self._settings
        tokens, usd = spent
        if usd >= settings.max_usd:
            raise LimitReached("money")
        if settings.max_tokens_total is not None and tokens >= settings.max_tokens_total:
            raise LimitReached("tokens")
        # The raw schema, not `output_format`: that parses before the stop reason can be read.
        schema = anthropic.transform_schema(form)
        config: Any = {"format": {"type": "json_schema", "schema": schema}}
        message = self._send(system, prompt, config | ({"effort": settings.effort} if settings.effort else {}))
        usage = message.usage
        read = usage.input_tokens + (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        input_price, output_price = settings.prices()
        return Call(
            model=settings.model,
            prompt=f"{system}\n\n{prompt}",
            reply="".join(block.text for block in message.content if block.type == "text"),
            stop_reason=str(message.stop_reason),
            tokens=read + usage.output_tokens,
            usd=(read * input_price + usage.output_tokens * output_price) / 1e6,
            usage=usage.model_dump(mode="json", exclude_none=True),
        )

    def _send(self, system: str, prompt: str, config: Any) -> anthropic.types.Message:
        try:
            with self._client.messages.stream(
                model=self._settings.model,
                max_tokens=self._settings.max_tokens,
                system=system,
                messages=[{"role": "user", "content": prompt}],
                output_config=config,
            ) as stream:
                return stream.get_final_message()
        except (anthropic.APIError, httpx2.TransportError) as error:
            if getattr(error, "status_code", None) in _USER_MISTAKES:
                raise UserError(f"Anthropic refused the request; check the key and llm.model: {error}") from error
            raise RunError(f"the request to Anthropic failed; run the same command again: {error}") from error
        except (TypeError, anthropic.CredentialsError) as error:
            if isinstance(error, TypeError) and "authentication" not in str(error):
                raise
            raise UserError("llm=anthropic found no usable credentials; set ANTHROPIC_API_KEY") from error
