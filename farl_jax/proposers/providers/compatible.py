"""The provider for `llm=openai`, which calls OpenAI or any server with its chat API through the `openai` SDK."""

import base64
import contextlib
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import httpx2
import openai

from farl_jax.errors import UserError
from farl_jax.proposers.providers.completion import SERVER, Completion, read_completion
from farl_jax.proposers.providers.failures import CONTEXT_SETTINGS, RejectedRequest, classify_error, connection_check
from farl_jax.proposers.providers.provider import CUT_OFF, Question, TransientError
from farl_jax.proposers.providers.settings import LlmSettings
from farl_jax.runs.entries import Call

# The sets of optional parameters to try, in order of preference, since a server may reject any of them. A "level" is an
# index into this tuple.
_OPTIONS = (
    ("stream", "response_format", "stream_options"),
    ("stream", "stream_options"),
    ("stream", "response_format"),
    ("stream",),
    ("response_format",),
    (),
)
# The limit on a reply's length has two names. OpenAI's newer models accept only the second, and Ollama only the first.
_OTHER_LIMIT_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# This matches an error about the limit's value, which the other name would not fix.
_BAD_LIMIT_VALUE = re.compile(
    r"too (large|big|high|small|low)|at (most|least)|(less|greater) than|range|exceed|reached"
)
# This estimates the number of tokens if the server does not report it.
_CHARACTERS_PER_TOKEN = 3
# A prompt of code and tables has 3 to 4 characters per token. With more than the first number, the server may have
# counted only part of it. With more than the second, it probably has.
_POSSIBLY_TRUNCATED, _PROBABLY_TRUNCATED = 4.5, 6.0


class OpenAiCompatible:
    """A `Provider` for OpenAI's chat API. Creating it tests the API key and the models with a short request."""

    def __init__(self, settings: LlmSettings, say: Callable[[str], None] = lambda text: None) -> None:
        if not ((key := os.environ.get("OPENAI_API_KEY")) or settings.url):
            raise UserError("llm=openai needs OPENAI_API_KEY, or llm.base_url for a server that takes no key")
        self._settings, self._say, self._warned = settings, say, False
        self._client = openai.OpenAI(api_key=key or "none", base_url=settings.url, max_retries=0)
        self._accepted_level = dict.fromkeys(settings.models, 0)
        self._limit_name = dict.fromkeys(settings.models, "max_tokens" if settings.url else "max_completion_tokens")
        for model in settings.models:
            with connection_check(settings.url):
                self._test_model(model)

    def _test_model(self, model: str) -> None:
        """Test the key by generating a few tokens, because some servers list their models whatever the key."""
        messages = [{"role": "user", "content": "Say OK."}]
        # A reasoning model may reject so few tokens, and some servers only stream. If the server rejects the last of
        # these requests too, the settings are at fault.
        for max_tokens, stream in ((16, False), (self._settings.max_tokens, True)):
            with contextlib.suppress(RejectedRequest):
                self._complete(model, max_tokens, messages=messages, stream=stream)
                return
        self._complete(model, self._settings.max_tokens, messages=messages)

    def send(self, question: Question, model: str, stop: threading.Event) -> Call:
        question = question.with_schema()
        completion = self._complete_with_options(question, model)
        if completion.stop_reason in (None, "error"):
            raise TransientError(f"the stream from {SERVER} ended before the reply did")
        self._check_context(question.text, completion)
        tokens, usage = count_tokens(question.text, completion)
        prices = self._settings.prices(model)
        return Call(
            model=model,
            prompt=question.text,
            reply=completion.text,
            stop_reason=str(completion.stop_reason),
            tokens=sum(tokens),
            usd=sum(count * price for count, price in zip(tokens, prices, strict=True)) / 1e6,
            usage=usage,
        )

    def _complete_with_options(self, question: Question, model: str) -> Completion:
        """Send a question, dropping optional parameters until the server accepts it, and remember which it took."""
        schema = {"name": question.form.__name__, "schema": question.form.model_json_schema()}
        optional = {
            "stream": True,
            "response_format": {"type": "json_schema", "json_schema": schema},
            "stream_options": {"include_usage": True},
        }
        content: Any = []
        for caption, png in question.pictures:
            url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            content += [{"type": "text", "text": caption}, {"type": "image_url", "image_url": {"url": url}}]
        content = [*content, {"type": "text", "text": question.prompt}] if content else question.prompt
        messages = [{"role": "system", "content": question.system}, {"role": "user", "content": content}]
        rejections = []
        for level in range(self._accepted_level[model], len(_OPTIONS)):
            options = {name: optional[name] for name in _OPTIONS[level]}
            try:
                completion = self._complete(model, self._settings.max_tokens, messages=messages, **options)
            except RejectedRequest as error:
                rejections.append(error)
            else:
                self._accepted_level[model] = level
                return completion
        raise rejections[-1]

    def _complete(self, model: str, max_tokens: int, **parameters: Any) -> Completion:
        """Make a request. If the server rejects the name of the limit on tokens, use the other name from then on."""
        name = self._limit_name[model]
        try:
            return self._post(model=model, **parameters, **{name: max_tokens})
        except RejectedRequest as error:
            if not any(known in error.cause for known in _OTHER_LIMIT_NAME) or _BAD_LIMIT_VALUE.search(error.cause):
                raise
        completion = self._post(model=model, **parameters, **{_OTHER_LIMIT_NAME[name]: max_tokens})
        self._limit_name[model] = _OTHER_LIMIT_NAME[name]
        return completion

    def _post(self, **parameters: Any) -> Completion:
        if self._settings.effort:
            parameters["reasoning_effort"] = self._settings.effort
        try:
            with self._client.chat.completions.with_streaming_response.create(**parameters) as response:
                return read_completion(response.iter_bytes())
        except (openai.APIError, httpx2.RequestError) as error:
            raise classify_error(SERVER, error) from error

    def _check_context(self, prompt: str, completion: Completion) -> None:
        """Raise a `UserError` if the token counts show that the server truncated the prompt, and warn if they hint so.

        Ollama drops what does not fit its context without an error, and counts only the rest. A low count alone is no
        proof, because some servers leave cached tokens out of it.
        """
        if not (read := _count(completion.usage, "prompt_tokens")):
            return
        total, characters_per_token = read + _count(completion.usage, "completion_tokens"), len(prompt) / read
        counted = f"it counted {read:,} tokens in a prompt of about {len(prompt) // _CHARACTERS_PER_TOKEN:,}"
        advice = f"Raise the model's context length to 32768 tokens or more ({CONTEXT_SETTINGS})"
        if _is_context_size(read) and characters_per_token > _POSSIBLY_TRUNCATED:
            raise UserError(f"{SERVER} truncated the prompt: {counted}. {advice}, and run the same command again.")
        if characters_per_token > _PROBABLY_TRUNCATED:
            warning = f"{SERVER} seems to have truncated the prompt: {counted}"
        elif completion.stop_reason == CUT_OFF and _is_context_size(total):
            warning = f"{SERVER} cut a reply off when it and its prompt reached {total:,} tokens"
        else:
            return
        if not self._warned:
            self._warned = True
            self._say(f"warning: {warning}. {advice}.")


def count_tokens(prompt: str, completion: Completion) -> tuple[tuple[int, int], dict[str, Any]]:
    """Count the tokens that a call is billed for, and estimate from the text those that the server did not count.

    Args:
        prompt: The whole text that was sent.
        completion: The server's answer.

    Returns:
        The numbers of input and output tokens, and the usage to store, which has the key `estimated` if either is.
    """
    usage = completion.usage
    read, written, total = (_count(usage, f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    if not (read and (written or total)):
        usage = usage | {"estimated": True}
    if not read:
        estimate = len(prompt) // _CHARACTERS_PER_TOKEN
        read = min(estimate, max(total - written, 0)) if total else estimate
    if not (written or total):
        written = len(completion.text + completion.reasoning) // _CHARACTERS_PER_TOKEN
    # Thinking is billed as output, but some servers, such as Gemini's and xAI's, count it only in the total.
    return (read, max(written, total - read)), usage


def _count(usage: dict[str, Any], key: str) -> int:
    """Return one of a server's token counts, or 0 if it is missing or not a count."""
    return int(float(text)) if re.fullmatch(r"\d{1,12}(\.\d*)?", text := str(usage.get(key))) else 0


def _is_context_size(tokens: int) -> bool:
    """Tell whether a count is within a few tokens of a power of two from 2,048, as a full context or half of one is."""
    return any(abs(tokens - 2**power) <= 8 for power in range(11, 21))
