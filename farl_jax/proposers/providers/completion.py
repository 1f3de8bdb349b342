"""Reads the body of a response from OpenAI's chat API, in any of the forms in which compatible servers send it.

The `openai` SDK's own reader expects exactly OpenAI's form, and returns nothing for a reply that was not streamed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from farl_jax.proposers.providers.failures import classify_response, not_an_api, sounds_busy
from farl_jax.proposers.providers.provider import CUT_OFF, DECLINED, FINISHED, TransientError, valid_unicode

SERVER = "the LLM's server"
# The stop reason for each `finish_reason` that servers are known to send.
_STOP_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence"), FINISHED),
    **dict.fromkeys(("length", "model_length"), CUT_OFF),
    "content_filter": DECLINED,
}
# These match the start of a stream of server-sent events, the data of one event, and the event that ends the stream.
_STREAM_START = re.compile(r"\s*(data|event|id|retry|):")
_EVENT_DATA = re.compile(r"^data:(.*)", re.M)
_STREAM_END = re.compile(rb"(^|[\r\n])data: ?\[DONE\]\s*$")


class Completion(NamedTuple):
    """What a server answered to one request.

    Attributes:
        text: The reply, or the model's reason for declining.
        reasoning: The thinking that the server sent apart from the reply.
        stop_reason: The value for `Call.stop_reason`, or None if the response ended before the reply did.
        usage: The server's token counts, or an empty dict.
    """

    text: str
    reasoning: str
    stop_reason: str | None
    usage: dict[str, Any]


def read_completion(pieces: Iterable[bytes]) -> Completion:
    """Read a response, which may be a stream of events or one JSON object whatever its request and headers say.

    Args:
        pieces: The response's body, in the pieces in which it arrives.

    Returns:
        The reply, with its chunks joined.

    Raises:
        UserError: If the body is not from a chat API, or reports an error that a retry cannot fix.
        TransientError: If the body is empty or broken, or reports an error that a retry may fix.
    """
    received, ended = bytearray(), False
    for piece in pieces:
        received += piece
        if ended := bool(_STREAM_END.search(received, max(len(received) - 64, 0))):
            break
    body = received.decode("utf-8-sig", "replace").replace("\r", "\n")
    if not body.strip():
        raise TransientError(f"{SERVER} sent an empty response.")
    streamed = bool(_STREAM_START.match(body))
    if not (streamed or body.lstrip().startswith(("{", "["))):
        raise not_an_api(SERVER, body)
    chunks = list(_json_objects("\n".join(_EVENT_DATA.findall(body)) if streamed else body))
    for chunk in chunks:
        _raise_reported_error(chunk, streamed)
    if not (streamed or any(chunk.keys() & {"id", "choices"} for chunk in chunks)):
        raise not_an_api(SERVER, body)
    return _join(chunks, complete=ended or not streamed)


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in the text, and skip what lies between them, such as `null` or a keep-alive."""
    decoder, position = json.JSONDecoder(strict=False), 0
    while (position := text.find("{", position)) >= 0:
        try:
            data, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise TransientError(f"no complete response from {SERVER}: its JSON is not valid ({error}).") from None
        yield data


def _raise_reported_error(chunk: dict[str, Any], streamed: bool) -> None:
    """Raise the error that a chunk reports although the HTTP status was 200, if it reports one."""
    if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
        cause, code = json.dumps(error), error.get("code") if isinstance(error, dict) else None
        if re.fullmatch(r"[45]\d\d", str(code)):
            raise classify_response(SERVER, int(str(code)), cause)
        # A stream that has begun was accepted. An error in place of the whole reply is a refusal, unless it says not.
        raise classify_response(SERVER, 200 if streamed or sounds_busy(cause) else 400, cause)


def _join(chunks: list[dict[str, Any]], complete: bool) -> Completion:
    """Join the chunks of a reply. `complete` says that the response reached its end, with or without a stop reason."""
    choices = [choice for chunk in chunks for choice in _dicts(chunk.get("choices"))[:1]]
    messages = [message for choice in choices for message in _dicts(choice.get("delta") or choice.get("message"))]

    def text_of(*keys: str) -> str:
        return valid_unicode("".join(_text(message.get(key)) for message in messages for key in keys))

    reasons = [str(choice["finish_reason"]).lower() for choice in choices if choice.get("finish_reason")]
    reason = _STOP_REASONS.get(reasons[-1], reasons[-1]) if reasons else FINISHED if complete else None
    usage = {key: n for chunk in chunks for u in _dicts(chunk.get("usage")) for key, n in u.items() if n is not None}
    reasoning = text_of("reasoning_content") or text_of("reasoning")
    if refusal := text_of("refusal"):
        return Completion(refusal, reasoning, reason and DECLINED, usage)
    return Completion(text_of("content"), reasoning, reason, usage)


def _dicts(value: Any) -> list[dict[str, Any]]:
    """Return the dicts in a value that may be a dict, a list or null."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _text(content: Any) -> str:
    """Return the text of content that is a string, null, or typed parts, of which thinking and images are skipped."""
    if isinstance(content, list):
        return "".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content.get("text")) if content.get("type", "text") in ("text", "output_text") else ""
    return content if isinstance(content, str) else ""
