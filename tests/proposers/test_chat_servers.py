"""The ways in which servers depart from OpenAI's and Anthropic's own behaviour, through the real SDKs."""

import json
import threading

import loopback
import pytest
from loopback import Raw

from farl_jax import UserError
from farl_jax.proposers.llm import complete_reply
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.provider import Question, TransientError
from farl_jax.proposers.providers.settings import llm_settings
from farl_jax.proposers.reply_schemas import Setting

TEXT = "a\u2028b 🤖 data: [DONE]"
LOGIN = Raw("<!doctype html><style>p {margin: 0}</style><p>Please log in</p>", kind="text/html")


def delta(reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": reason}]}


def sse(*events, end="data: [DONE]\n\n"):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events) + end, kind="text/event-stream")


def whole(content, **more):
    return Raw(json.dumps({"choices": [{"message": {"content": content}, **more}]}, ensure_ascii=False, indent=1))


def error(status, message, /, **more):
    return Raw(json.dumps({"type": "error", "error": {"message": message, **more}}), status)


def counted(reason="stop", **usage):
    return sse(delta(content="x" * 30, reasoning_content="y" * 60), delta(reason), {"usage": usage})


@pytest.fixture
def server(monkeypatch):
    with loopback.serving(monkeypatch) as server:
        server.said = []
        yield server


@pytest.fixture
def provider(server, tmp_path):
    def connected(llm="openai"):
        settings = llm_settings(llm, {"model": "m", "usd_per_million": [1, 10], "base_url": server.url})
        return connect(llm, settings, tmp_path, server.said.append)

    return connected


def send(provider, characters=0):
    return provider.send(Question("q", "system", "p" * characters, Setting), "m", threading.Event())


RESPONSES = {
    "parts": sse(
        delta(content=[{"type": "thinking", "text": "no"}, {"type": "text", "text": TEXT[:2]}]),
        delta("stop", content=TEXT[2:]),
    ),
    "split pair": sse(delta(content="a\u2028b \ud83e"), delta(content="\udd16 data: [DONE]"), delta("stop")),
    "nulls": sse(None, {"choices": None}, {"choices": [None]}, {"choices": [{"delta": None}]}, delta(content=TEXT)),
    "keep-alives": Raw(": ping\r\n\r\ndata:\r\n\r\ndata: ping\r\n\r\n" + sse(delta("STOP", content=TEXT)).body),
    "no end marker": sse(delta("eos", content=TEXT), end=""),
    "not streamed": whole(TEXT, finish_reason="stop"),
    "not streamed, in parts, mislabelled": whole([{"type": "text", "text": TEXT}])._replace(kind="text/event-stream"),
    "JSON lines": Raw(f"{json.dumps(delta(content=TEXT))}\n{json.dumps(delta('stop'))}\n"),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_reply_is_read_in_any_of_its_forms(server, provider, name):
    server.answer = lambda body: RESPONSES[name]
    assert complete_reply(send(provider())) == TEXT


def test_half_of_a_character_is_replaced_so_that_the_reply_can_be_stored(server, provider, ledger):
    server.answer = lambda body: sse(delta("stop", content="a\ud83eb"))
    ledger.add_call("key", send(provider()))
    assert ledger.call("key").reply == "a\ufffdb"


@pytest.mark.parametrize(
    "response",
    [
        Raw(""),
        Raw('data: {"choices": [{"delta": {"cont'),
        sse(delta(content="a"), end=""),
        sse(delta(content="a"), {"error": {"message": "the engine died"}}),
        sse(delta("error", content="a")),
        error(200, "The model is overloaded"),
        error(429, "Rate limit reached for this API key. Upgrade at https://example.com/billing"),
        error(429, "You exceeded your current quota. Please retry in 9s.", status="RESOURCE_EXHAUSTED"),
    ],
)
def test_a_broken_or_busy_response_is_worth_a_retry(server, provider, response):
    server.answer = lambda body: response
    with pytest.raises(TransientError):
        send(provider())


@pytest.mark.parametrize("busy_at_first", [False, True])
def test_the_limit_on_tokens_is_sent_under_the_name_that_the_server_takes(server, provider, busy_at_first):
    def answer(body):
        return error(400, "Unsupported parameter: 'max_tokens'") if "max_tokens" in body else whole("OK")

    server.answer, server.first_contact = answer, (lambda body: error(503, "loading")) if busy_at_first else answer
    connected = provider()
    assert [send(connected).reply for _ in range(2)] == ["OK"] * 2 and len(server.requests) == 2 + busy_at_first
    assert server.requests[-1]["max_completion_tokens"] == 32_000 and "response_format" in server.requests[-1]


def test_a_limit_that_is_too_large_is_named_and_not_dropped(server, provider):
    too_large = error(400, "max_tokens is too large")
    server.answer = server.first_contact = lambda body: too_large if body.get("max_tokens", 0) > 99 else whole("OK")
    with pytest.raises(UserError, match=r"check llm\.max_tokens"):
        send(provider())


@pytest.mark.parametrize(
    "rejects",
    [
        lambda body: body["max_tokens"] < 99,
        lambda body: not body.get("stream"),
        lambda body: body.get("stream") or body["max_tokens"] < 99,
    ],
    ids=["few tokens", "no stream", "a stream or few tokens"],
)
def test_a_server_that_rejects_only_some_forms_of_request_is_used(server, provider, rejects):
    server.answer = server.first_contact = lambda body: error(400, "No.") if rejects(body) else whole("OK")
    assert send(provider()).reply == "OK"


@pytest.mark.parametrize(
    ("llm", "response", "message"),
    [
        ("openai", LOGIN, r"an HTML page.*Please log in.*llm\.base_url"),
        ("anthropic", LOGIN, r"an HTML page.*Please log in.*llm\.base_url"),
        ("openai", Raw("Service is running", kind="text/plain"), r"Service is running.*llm\.base_url"),
        ("openai", Raw('{"status": "ok"}'), r"llm\.base_url"),
        ("openai", Raw('{"error": "Unexpected endpoint"}'), "Unexpected endpoint"),
        ("openai", error(400, "Please pass a valid API key"), "check the key"),
        ("openai", Raw(f"[{error(400, 'API key expired').body}]", 400), "check the key.*API key expired"),
        ("openai", error(400, "No such model: m"), "No such model"),
        ("openai", error(429, "Sorry.", code="insufficient_quota"), "the account's credit"),
    ],
)
def test_wrong_settings_are_named_at_first_contact(server, provider, llm, response, message):
    server.answer = server.first_contact = lambda body: response
    with pytest.raises(UserError, match=message):
        provider(llm)


@pytest.mark.parametrize(
    ("llm", "response"),
    [
        ("openai", error(429, "You exceeded your current quota, please check your plan.")),
        ("openai", error(403, "Insufficient Balance")),
        ("openai", sse({"error": {"code": 402, "message": "Sorry."}})),
        ("anthropic", error(400, "Your credit balance is too low.", type="invalid_request_error")),
        ("anthropic", error(400, "You have reached your specified workspace API usage limits.")),
        (
            "anthropic",
            error(429, "No.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        ),
        ("anthropic", Raw(f"event: error\ndata: {error(0, 'No.', type='billing_error').body}\n\n")),
    ],
)
def test_no_credit_is_not_busy(server, provider, llm, response):
    server.answer = lambda body: response
    with pytest.raises(UserError, match="check the account's credit"):
        send(provider(llm))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "response",
    [
        sse(delta(reasoning_content="hm"), delta("stop")),
        sse(delta(reasoning="hm"), delta("length")),
        sse(delta("stop", content="<think>hm</think>\n")),
        whole(None),
    ],
)
def test_reasoning_without_an_answer_is_called_an_empty_reply(server, provider, response):
    server.answer = lambda body: response
    with pytest.raises(UserError, match=r"the reply was empty.*reasoning"):
        complete_reply(send(provider()))


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"completion_tokens": 100, "total_tokens": 9500}, 9000),
        ({"completion_tokens": 100, "total_tokens": 600, "completion_tokens_details": {"reasoning_tokens": 80}}, 100),
        ({"completion_tokens": None, "total_tokens": 600}, 100),
        ({"completion_tokens": 100, "total_tokens": 0}, 100),
        ({}, 30),
    ],
)
def test_thinking_is_counted_once_and_priced_as_output(server, provider, usage, written):
    server.answer = lambda body: counted(prompt_tokens=500, **usage)
    call = send(provider())
    assert (call.tokens, call.usd) == (500 + written, pytest.approx((500 + 10 * written) / 1e6))
    assert ("estimated" in call.usage) == (not usage)


@pytest.mark.parametrize(
    "response",
    [counted(prompt_tokens=2050), counted(prompt_tokens=4096), error(400, "exceeds the available context size")],
)
def test_a_prompt_that_does_not_fit_the_context_stops_the_run_and_names_the_setting(server, provider, response):
    server.answer = lambda body: response
    with pytest.raises(UserError, match="OLLAMA_CONTEXT_LENGTH"):
        send(provider(), 20_000)


@pytest.mark.parametrize(
    ("response", "warnings"),
    [
        (counted(prompt_tokens=1500), 1),
        (counted("length", prompt_tokens=4000, completion_tokens=96), 1),
        (counted(prompt_tokens=4096), 0),
        (counted(prompt_tokens=0), 0),
    ],
)
def test_counts_that_only_hint_at_a_short_context_give_one_warning(server, provider, response, warnings):
    server.answer, connected = lambda body: response, provider()
    assert [send(connected, 14_000).reply for _ in range(2)] == ["x" * 30] * 2
    assert ["OLLAMA_CONTEXT_LENGTH" in text for text in server.said] == [True] * warnings
