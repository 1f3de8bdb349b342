"""The real `anthropic` SDK over a mock transport."""

import json

import anthropic
import httpx2

from farl_jax.proposers.llm import LlmProposer
from farl_jax.proposers.providers import connect
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.proposers.providers.settings import llm_settings

GOOD = "def reward(step):\n    return {'alive': 1.0}\n"
_REAL_CLIENT = anthropic.Anthropic


def designs(*rewards, learner="ppo", extras=None, **hyperparameters):
    settings = [{"name": name, "value": value} for name, value in hyperparameters.items()]
    design = {"rationale": "because", "observation": "", "learner": learner, "hyperparameters": settings}
    return json.dumps({"designs": [design | (extras or {}) | {"reward": reward} for reward in rewards]})


def revisions(**rewards):
    """The reply to a look before training. A key such as `r1` has the number of the reward that its value replaces."""
    listed = [{"number": int(key[1:]), "rationale": "it was silent", "reward": text} for key, text in rewards.items()]
    return json.dumps({"revisions": listed})


def hypotheses(*changes):
    """Each change is a dict with at least `subject` and `axis`."""
    texts = dict.fromkeys(["kind", "observed", "claim", "alternative", "prediction", "falsifier"], "stated")
    return json.dumps(
        {"hypotheses": [texts | {"change": "", "settings": [], "metric": "outcome"} | c for c in changes]}
    )


def events(text, stop_reason="end_turn", **delta):
    """A reply that opens with a thinking block, and uses 1,000 input and 200 output tokens."""
    usage = {"input_tokens": 900, "cache_read_input_tokens": 100, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    listed = [
        {"type": "message_start", "message": message},
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "thinking", "thinking": "", "signature": ""},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason, **delta}, "usage": {"output_tokens": 200}},
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in listed]


def stream(*reply, **delta):
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text="".join(events(*reply, **delta)))


def prompt_of(body):
    """The text of a request, which comes after any images."""
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def serve(monkeypatch, *replies):
    """Answer requests with these texts or responses in turn, or all by one function of the prompt.

    Returns the list that the requests' bodies go to.
    """
    bodies = []

    def answer(request):
        if request.method == "GET":
            return httpx2.Response(200, json={"id": "m"})
        bodies.append(body := json.loads(request.content))
        reply = replies[0](prompt_of(body)) if callable(replies[0]) else replies[len(bodies) - 1]
        return stream(reply) if isinstance(reply, str) else reply

    client = httpx2.Client(transport=httpx2.MockTransport(answer))
    options = {"api_key": "dummy-key", "base_url": "http://127.0.0.1:9", "http_client": client}
    monkeypatch.setattr(anthropic, "Anthropic", lambda **given: _REAL_CLIENT(**given | options))
    return bodies


def proposer(ledger, llm="anthropic", said=None, **given):
    """One request at a time unless told otherwise, so that replies can be listed in order."""
    settings = llm_settings(llm, {"concurrency": 1} | given if llm in ("anthropic", "openai") else given)
    say = (said if said is not None else []).append
    return LlmProposer(LlmClient(connect(llm, settings, ledger.folder / "manual", say), settings, ledger, say))
