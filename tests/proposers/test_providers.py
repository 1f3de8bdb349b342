"""The real SDKs against a loopback server, and the providers that need none."""

import dataclasses
import shutil
import signal
import threading
import time

import loopback
import pytest
from claude_mock import GOOD, designs, proposer
from loopback import Reply, Status, in_turn

from farl_jax import RunError, UserError
from farl_jax.cli.main import run
from farl_jax.proposers.examiner import Picture
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.providers import client, connect
from farl_jax.proposers.providers.provider import Question
from farl_jax.proposers.providers.settings import llm_settings
from farl_jax.proposers.reply_schemas import Setting
from farl_jax.runs.ledger import open_ledger

MODELS = ["claude-opus-5-6", "claude-haiku-5-5"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "BACK_OFF", lambda state: 0)
    with loopback.serving(monkeypatch) as server:
        yield server


@pytest.fixture(params=["anthropic", "openai"])
def llm(request):
    return request.param


@pytest.fixture
def propose(server, ledger, ask):
    """`propose(llm, count)`: the answers to so many requests."""

    def answers(llm, count=1, **settings):
        settings = {"model": MODELS[0], "usd_per_million": [4, 20], "base_url": server.url} | settings
        return proposer(ledger, llm, **settings).propose([ask("cartpole", seed=i) for i in range(count)])

    return answers


@pytest.mark.parametrize(
    "fault", [Status(429, 0.3), Status(529), Reply("{", drop="connection"), Reply("{", drop="stream")], ids=str
)
def test_a_passing_fault_is_retried_and_a_lasting_one_stops_with_nothing_lost(server, ledger, propose, llm, fault):
    server.answer = in_turn(fault, designs(GOOD), fault)
    with pytest.raises(RunError, match="run the same command again later"):
        propose(llm, 2, retries=1)
    assert len(server.requests) == 4 and ledger.llm_cost()[0] == 1200
    assert server.requests[1]["at"] - server.requests[0]["at"] >= (getattr(fault, "retry_after", 0) or 0)
    server.answer = in_turn(designs(GOOD))
    assert [found[0].reward for found in propose(llm, 2)] == [GOOD] * 2 and len(server.requests) == 5


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [(Status(429, 86_400), RunError, "again in 86400 seconds"), (Status(402), UserError, "the account's credit")],
)
def test_what_waiting_will_not_fix_stops_at_once(server, propose, llm, fault, error, message):
    server.answer = in_turn(fault)
    with pytest.raises(error, match=message):
        propose(llm)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("first", "cause", "calls"),
    [
        (Reply(designs(GOOD), "max_tokens"), "cut off", 2),
        (Reply(designs(GOOD)[:-1] + ",}"), "JSON is not valid", 2),
        (Reply("", "refusal"), "declined", 1),
    ],
)
def test_an_unusable_reply_is_kept_and_asked_for_again_unless_declined(
    server, ledger, propose, llm, first, cause, calls
):
    server.answer = in_turn(first, designs(GOOD))
    ((refusal, *proposals),) = propose(llm)
    assert cause in refusal.cause and [proposal.reward for proposal in proposals] == [GOOD] * (calls - 1)
    assert [call.reply for call in ledger.calls().values()] == [first.text, designs(GOOD)][:calls]
    assert (cause in str(server.requests[-1])) == (calls == 2)


def test_ctrl_c_ends_a_back_off_and_keeps_the_replies_that_came(server, ledger, ask, llm):
    class Interrupting(list):
        def append(self, text):
            if "trying again" in text:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    server.answer = in_turn(designs(GOOD), Status(429, 250))
    asking = proposer(ledger, llm, Interrupting(), model=MODELS[0], base_url=server.url)
    before, handler = set(threading.enumerate()), signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        asking.propose([ask("cartpole", seed=i) for i in range(2)])
    signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    assert (len(ledger.calls()), len(server.requests)) == (1, 2)


def test_requests_go_out_together_and_to_the_models_in_turn(server, ledger, propose, llm):
    together = threading.Barrier(4, timeout=30)
    server.answer = lambda body: (together.wait(), designs(GOOD))[1]
    propose(llm, 4, concurrency=8, model=MODELS, retries=0)
    assert [call.model for _, call in sorted(ledger.calls().items())] == MODELS * 2
    assert sorted(body["model"] for body in server.requests) == sorted(MODELS * 2)


@pytest.mark.parametrize(("limit", "reason"), [({"max_usd": 0.01}, "money"), ({"max_tokens_total": 2000}, "tokens")])
def test_only_the_last_call_can_pass_a_limit(server, ledger, propose, llm, limit, reason):
    server.answer = in_turn(designs(GOOD))
    with pytest.raises(LimitReached, match=reason):
        propose(llm, 8, concurrency=8, **limit)
    assert len(server.requests) == 2 and ledger.llm_cost() == (2400, pytest.approx(0.016, rel=0.05))


def test_a_bad_key_fails_before_anything_is_trained_or_written(server, llm, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv(f"{llm.upper()}_API_KEY", "wrong-dummy-key")
    keys = [f"llm={llm}", f"llm.model={MODELS[0]}", f"llm.base_url={server.url}", f"out={tmp_path / 'new'}"]
    assert run("search", ["task=cartpole", *keys]) == 2 and not (tmp_path / "new").exists()
    printed = capsys.readouterr()
    assert "check the key" in printed.err and ("up to $25" in printed.out) == (llm == "anthropic")


@pytest.mark.parametrize("rejected", [{"response_format"}, {"stream_options"}, {"response_format", "stream_options"}])
def test_what_a_server_rejects_is_left_out_from_then_on(server, ledger, propose, rejected):
    server.answer = lambda body: Status(400) if rejected & body.keys() else f"```json\n{designs(GOOD)}\n```"
    assert [found[0].reward for found in propose("openai", 2)] == [GOOD] * 2
    sent = {"at", "model", "messages", "stream", "max_tokens", "response_format", "stream_options"} - rejected
    assert [set(body) for body in server.requests[-2:]] == [sent] * 2
    assert '"required":["designs"]' in server.requests[-1]["messages"][1]["content"]
    call = next(iter(ledger.calls().values()))
    assert call.tokens > 0 and ("estimated" in call.usage) == ("stream_options" in rejected)


def answering(folder, count, content):
    """Answers once `count` prompts are there, as an editor would: an empty file first."""

    def answer():
        while len(prompts := list(folder.glob("*.prompt.md"))) < count:
            time.sleep(0.01)
        for text in (b"", content):
            for prompt in prompts:
                prompt.with_name(prompt.name.replace(".prompt", ".reply")).write_bytes(text)
            time.sleep(1.2 * (not text))

    threading.Thread(target=answer, daemon=True).start()


def test_manual_replies_are_read_as_people_save_them_and_can_be_replayed(ledger, ask, tmp_path):
    requests, folder, said = [ask("cartpole", seed=i) for i in range(2)], ledger.folder / "manual", []
    answering(folder, 2, f"Voilà:\r\n```json\r\n{designs(GOOD)}\r\n```".encode("utf-8-sig"))
    answers = proposer(ledger, "manual", said).propose(requests)
    assert [found[0].reward for found in answers] == [GOOD] * 2 and len(said) == 2
    assert {path.read_text() for path in folder.glob("*.prompt.md")} == {c.prompt for c in ledger.calls().values()}

    shutil.move(folder, tmp_path / "replies")
    changed = [requests[0], dataclasses.replace(requests[1], steps=7), ask("cartpole", seed=2)]
    for source in (ledger.folder, tmp_path / "replies"):
        with open_ledger(tmp_path / f"from-{source.name}") as again:
            *replayed, (missing,) = proposer(again, "replay", said := [], replies=str(source)).propose(changed)
        assert replayed == answers and "no reply to this request" in missing.cause
        assert said == ["warning: the recorded reply to 1-fresh was written for another prompt"]


def test_a_manual_reply_that_is_not_utf_8_is_named(ledger, ask):
    answering(ledger.folder / "manual", 1, designs(GOOD).encode("utf-16"))
    with pytest.raises(UserError, match=r"0-fresh-\w+\.reply\.md; save it as UTF-8"):
        proposer(ledger, "manual").propose([ask("cartpole")])


def test_a_picture_goes_before_the_prompt_with_its_caption(server, llm, tmp_path):
    settings = llm_settings(llm, {"model": MODELS[0], "usd_per_million": [4, 20], "base_url": server.url})
    assert settings.images == (llm == "anthropic")  # Another server's model may be unable to see.
    server.answer = lambda body: "seen"
    question = Question("q", "system", "the prompt", Setting, (Picture("a fall", b"PNG"),))
    assert connect(llm, settings, tmp_path, print).send(question, MODELS[0], threading.Event()).reply == "seen"
    caption, image, prompt = server.requests[-1]["messages"][-1]["content"]
    assert caption["text"] == "a fall" and prompt["text"].startswith("the prompt")
    assert image in (
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}},
    )


def test_a_manual_prompt_names_the_files_of_its_pictures(tmp_path):
    answering(tmp_path, 1, b"seen")
    question = Question("q", "system", "the prompt", Setting, (Picture("a fall", b"PNG"),))
    connect("manual", llm_settings("manual", {}), tmp_path, print).send(question, "m", threading.Event())
    (image,) = tmp_path.glob("*.png")
    assert image.read_bytes() == b"PNG" and f"{image.name}: a fall" in next(tmp_path.glob("*.prompt.md")).read_text()
