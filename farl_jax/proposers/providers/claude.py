"""Claude, through the `anthropic` SDK."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2

from farl_jax.errors import UserError
from farl_jax.proposers.providers.provider import FINISHED, Question, Transient, failure, first_contact
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call

# Training between two waves outlasts the five-minute cache.
_CACHE = {"type": "ephemeral", "ttl": "1h"}
_CACHE_WRITE, _CACHE_READ = 2.0, 0.1  # times the price of input


class Claude:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        with first_contact(settings.url), _translated():
            # The SDK's own retries leave out a dropped stream, and obey any Retry-After however long.
            self._client = anthropic.Anthropic(base_url=settings.url, max_retries=0)
            for model in settings.models:
                self._client.models.retrieve(model)

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        settings = self._settings
        # The raw schema, not `output_format`: that parses before the stop reason can be read.
        config: Any = {"format": {"type": "json_schema", "schema": anthropic.transform_schema(question.form)}}
        system: Any = [{"type": "text", "text": question.system, "cache_control": _CACHE}]
        with (
            _translated(),
            self._client.messages.stream(
                model=model,
                max_tokens=settings.max_tokens,
                system=system,
                messages=[{"role": "user", "content": question.prompt}],
                output_config=config | ({"effort": settings.effort} if settings.effort else {}),
            ) as stream,
        ):
            if "message_stop" not in {event.type for event in stream}:
                raise Transient("Anthropic's stream ended before the reply did")
            message = stream.get_final_message()
        usage, (input_price, output_price) = message.usage, settings.prices(model)
        written, read = usage.cache_creation_input_tokens or 0, usage.cache_read_input_tokens or 0
        billed = usage.input_tokens + _CACHE_WRITE * written + _CACHE_READ * read
        reason = FINISHED if message.stop_reason == "stop_sequence" else str(message.stop_reason)
        category = message.stop_details and message.stop_details.category
        return Call(
            model=model,
            prompt=question.text,
            reply="".join(block.text for block in message.content if block.type == "text"),
            stop_reason=f"{reason}: {category}" if category else reason,
            tokens=usage.input_tokens + written + read + usage.output_tokens,
            usd=(billed * input_price + usage.output_tokens * output_price) / 1e6,
            usage=usage.model_dump(mode="json", exclude_none=True),
        )


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (anthropic.APIError, httpx2.TransportError) as error:
        raise failure("Anthropic", error) from error
    except (TypeError, anthropic.CredentialsError) as error:
        if isinstance(error, TypeError) and "authentication" not in str(error):
            raise
        raise UserError("llm=anthropic found no usable credentials; set ANTHROPIC_API_KEY") from error
