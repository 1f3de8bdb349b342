"""The provider for `llm=openai`, which calls OpenAI or any server with its chat API through the `openai` SDK."""

import json
import os
import threading
from typing import Any

import openai

from farl_jax.errors import UserError
from farl_jax.proposers.providers.provider import (
    CUT_OFF,
    DECLINED,
    FINISHED,
    Question,
    TransientError,
    classify_error,
    connection_check,
)
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call

_SERVER = "the LLM's server"
_STOP_REASONS = {"stop": FINISHED, "length": CUT_OFF, "content_filter": DECLINED}
# The HTTP statuses with which a server may reject an optional parameter.
_REJECTED = (400, 422, 501)
# The sets of optional parameters to try, in order of preference, since a server may reject either parameter. A "level"
# is an index into this tuple.
_OPTIONS = (("response_format", "stream_options"), ("stream_options",), ("response_format",), ())
# This estimates the number of tokens if the server does not report it.
_CHARACTERS_PER_TOKEN = 3


class OpenAiCompatible:
    """A `Provider` for OpenAI's chat API. Creating it tests the API key and the models with a short request."""

    def __init__(self, settings: LlmSettings) -> None:
        if not ((key := os.environ.get("OPENAI_API_KEY")) or settings.url):
            raise UserError("llm=openai needs OPENAI_API_KEY, or llm.base_url for a server that takes no key")
        self._settings, self._accepted_level = settings, dict.fromkeys(settings.models, 0)
        self._client = openai.OpenAI(api_key=key or "none", base_url=settings.url, max_retries=0)
        # OpenAI's newer models accept only `max_completion_tokens`, and Ollama accepts only `max_tokens`.
        self._max_tokens_key = "max_tokens" if settings.url else "max_completion_tokens"
        # Test the key by generating a few tokens, because some servers list their models whatever the key.
        trial: Any = {"messages": [{"role": "user", "content": "Say OK."}], self._max_tokens_key: 16}
        for model in settings.models:
            with connection_check(settings.url):
                try:
                    self._client.chat.completions.create(model=model, **trial)
                except openai.APIError as error:
                    # A reasoning model may reject so few tokens as a bad request, which is no fault of the settings.
                    if not isinstance(error, openai.BadRequestError):
                        raise classify_error(_SERVER, error) from error

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        """Send a question, dropping optional parameters until the server accepts it, and remember which it took."""
        schema = {"name": question.form.__name__, "schema": question.form.model_json_schema()}
        optional = {
            "response_format": {"type": "json_schema", "json_schema": schema},
            "stream_options": {"include_usage": True},
        }
        level = self._accepted_level[model]
        while True:
            try:
                call = self._stream_reply(
                    question.with_schema(), model, {name: optional[name] for name in _OPTIONS[level]}
                )
            except (openai.APIError, json.JSONDecodeError) as error:
                if getattr(error, "status_code", None) not in _REJECTED or (level := level + 1) == len(_OPTIONS):
                    raise classify_error(_SERVER, error) from error
            else:
                self._accepted_level[model] = level
                return call

    def _stream_reply(self, question: Question, model: str, options: dict[str, Any]) -> Call:
        settings = self._settings
        options |= {self._max_tokens_key: settings.max_tokens}
        options |= {"reasoning_effort": settings.effort} if settings.effort else {}
        messages: Any = [{"role": "system", "content": question.system}, {"role": "user", "content": question.prompt}]
        with self._client.chat.completions.create(model=model, messages=messages, stream=True, **options) as stream:
            chunks = list(stream)
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
        deltas = [choice.delta for choice in choices if choice.delta]
        if not (reasons := [choice.finish_reason for choice in choices if choice.finish_reason]):
            raise TransientError(f"the stream from {_SERVER} ended before the reply did")
        reply, refusal = "".join(d.content or "" for d in deltas), "".join(d.refusal or "" for d in deltas)
        usage: dict[str, Any] = {
            "prompt_tokens": len(question.text) // _CHARACTERS_PER_TOKEN,
            "completion_tokens": len(reply) // _CHARACTERS_PER_TOKEN,
            "estimated": True,
        }
        if reported_usage := [chunk.usage for chunk in chunks if chunk.usage]:
            usage = reported_usage[-1].model_dump(mode="json", exclude_none=True)
        tokens = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
        return Call(
            model=model,
            prompt=question.text,
            reply=refusal or reply,
            stop_reason=DECLINED if refusal else _STOP_REASONS.get(reasons[-1], reasons[-1]),
            tokens=sum(tokens),
            usd=sum(count * price for count, price in zip(tokens, settings.prices(model), strict=True)) / 1e6,
            usage=usage,
        )
