"""OpenAI or any server with its chat API, through the `openai` SDK."""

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
    Transient,
    failure,
    first_contact,
)
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call

_SERVER = "the LLM's server"
_REASONS = {"stop": FINISHED, "length": CUT_OFF, "content_filter": DECLINED}
_REJECTED = (400, 422, 501)
# What a request would like to add, from the most to the least. A server may reject either.
_OPTIONS = (("response_format", "stream_options"), ("stream_options",), ("response_format",), ())
_CHARACTERS_A_TOKEN = 3  # for a server that counts none


class Compatible:
    def __init__(self, settings: LlmSettings) -> None:
        if not ((key := os.environ.get("OPENAI_API_KEY")) or settings.url):
            raise UserError("llm=openai needs OPENAI_API_KEY, or llm.base_url for a server that takes no key")
        self._settings, self._accepted = settings, dict.fromkeys(settings.models, 0)
        self._client = openai.OpenAI(api_key=key or "none", base_url=settings.url, max_retries=0)
        # OpenAI's newer models take only the second name, and Ollama only the first.
        self._length = "max_tokens" if settings.url else "max_completion_tokens"
        # A few tokens, since some servers list their models to any key.
        trial: Any = {"messages": [{"role": "user", "content": "Say OK."}], self._length: 16}
        for model in settings.models:
            with first_contact(settings.url):
                try:
                    self._client.chat.completions.create(model=model, **trial)
                except openai.APIError as error:
                    if not isinstance(error, openai.BadRequestError):  # too few tokens for a model that reasons
                        raise failure(_SERVER, error) from error

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        schema = {"name": question.form.__name__, "schema": question.form.model_json_schema()}
        optional = {
            "response_format": {"type": "json_schema", "json_schema": schema},
            "stream_options": {"include_usage": True},
        }
        level = self._accepted[model]
        while True:
            try:
                call = self._streamed(question.with_schema(), model, {name: optional[name] for name in _OPTIONS[level]})
            except (openai.APIError, json.JSONDecodeError) as error:
                if getattr(error, "status_code", None) not in _REJECTED or (level := level + 1) == len(_OPTIONS):
                    raise failure(_SERVER, error) from error
            else:
                self._accepted[model] = level
                return call

    def _streamed(self, question: Question, model: str, options: dict[str, Any]) -> Call:
        settings = self._settings
        options |= {self._length: settings.max_tokens}
        options |= {"reasoning_effort": settings.effort} if settings.effort else {}
        messages: Any = [{"role": "system", "content": question.system}, {"role": "user", "content": question.prompt}]
        with self._client.chat.completions.create(model=model, messages=messages, stream=True, **options) as stream:
            chunks = list(stream)
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
        deltas = [choice.delta for choice in choices if choice.delta]
        if not (reasons := [choice.finish_reason for choice in choices if choice.finish_reason]):
            raise Transient(f"the stream from {_SERVER} ended before the reply did")
        reply, refusal = "".join(d.content or "" for d in deltas), "".join(d.refusal or "" for d in deltas)
        usage: dict[str, Any] = {
            "prompt_tokens": len(question.text) // _CHARACTERS_A_TOKEN,
            "completion_tokens": len(reply) // _CHARACTERS_A_TOKEN,
            "estimated": True,
        }
        if counted := [chunk.usage for chunk in chunks if chunk.usage]:
            usage = counted[-1].model_dump(mode="json", exclude_none=True)
        tokens = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
        return Call(
            model=model,
            prompt=question.text,
            reply=refusal or reply,
            stop_reason=DECLINED if refusal else _REASONS.get(reasons[-1], reasons[-1]),
            tokens=sum(tokens),
            usd=sum(count * price for count, price in zip(tokens, settings.prices(model), strict=True)) / 1e6,
            usage=usage,
        )
