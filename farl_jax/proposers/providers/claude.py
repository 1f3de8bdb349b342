"""The provider for `llm=anthropic`, which calls Claude through the `anthropic` SDK."""

import base64
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2

from farl_jax.errors import UserError
from farl_jax.proposers.providers.failures import classify_error, connection_check, not_an_api
from farl_jax.proposers.providers.provider import FINISHED, Question, TransientError, valid_unicode
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call

# The system prompt is cached for an hour, because training a wave can outlast the default of five minutes.
_CACHE = {"type": "ephemeral", "ttl": "1h"}
# The prices of writing and reading a cached token, as multiples of the price of an input token.
_CACHE_WRITE, _CACHE_READ = 2.0, 0.1


class Claude:
    """A `Provider` that streams structured output from Claude. Creating it tests the API key and the models."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        with connection_check(settings.url), _translate_errors():
            # `LlmClient` does the retrying. The SDK would not retry a dropped stream, and would obey a Retry-After of
            # any length.
            self._client = anthropic.Anthropic(base_url=settings.url, max_retries=0)
            for model in settings.models:
                # The SDK returns a response that is not JSON as its text.
                description: object = self._client.models.retrieve(model)
                if isinstance(description, str):
                    raise not_an_api("Anthropic", description)

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        settings = self._settings
        # Pass the raw schema. With `output_format`, the SDK parses the reply before its stop reason can be read.
        config: Any = {"format": {"type": "json_schema", "schema": anthropic.transform_schema(question.form)}}
        system: Any = [{"type": "text", "text": question.system, "cache_control": _CACHE}]
        content: Any = []
        for caption, png in question.pictures:
            source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()}
            content += [{"type": "text", "text": caption}, {"type": "image", "source": source}]
        content = [*content, {"type": "text", "text": question.prompt}] if content else question.prompt
        with (
            _translate_errors(),
            self._client.messages.stream(
                model=model,
                max_tokens=settings.max_tokens,
                system=system,
                messages=[{"role": "user", "content": content}],
                output_config=config | ({"effort": settings.effort} if settings.effort else {}),
            ) as stream,
        ):
            if "message_stop" not in {event.type for event in stream}:
                raise TransientError("Anthropic's stream ended before the reply did")
            message = stream.get_final_message()
        usage, (input_price, output_price) = message.usage, settings.prices(model)
        cache_written, cache_read = usage.cache_creation_input_tokens or 0, usage.cache_read_input_tokens or 0
        billed_input = usage.input_tokens + _CACHE_WRITE * cache_written + _CACHE_READ * cache_read
        reason = FINISHED if message.stop_reason == "stop_sequence" else str(message.stop_reason)
        category = message.stop_details and message.stop_details.category
        return Call(
            model=model,
            prompt=question.text,
            reply=valid_unicode("".join(block.text for block in message.content if block.type == "text")),
            stop_reason=f"{reason}: {category}" if category else reason,
            tokens=usage.input_tokens + cache_written + cache_read + usage.output_tokens,
            usd=(billed_input * input_price + usage.output_tokens * output_price) / 1e6,
            usage=usage.model_dump(mode="json", exclude_none=True),
        )


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn the SDK's errors into `TransientError` if a retry may help, and into `UserError` otherwise."""
    try:
        yield
    except (anthropic.APIError, httpx2.TransportError) as error:
        raise classify_error("Anthropic", error) from error
    except (TypeError, anthropic.CredentialsError) as error:
        if isinstance(error, TypeError) and "authentication" not in str(error):
            raise
        raise UserError("llm=anthropic found no usable credentials; set ANTHROPIC_API_KEY") from error
