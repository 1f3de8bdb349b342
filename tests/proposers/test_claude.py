import httpx2
import pytest
from claude_mock import GOOD, designs, serve, stream
from entries import entry

from farl_jax import RunError, UserError
from farl_jax.population.design import NATIVE_REWARD
from farl_jax.proposers.claude import ClaudeProposer
from farl_jax.proposers.claude_client import ClaudeSettings
from farl_jax.proposers.prompting import request_prompt, system_prompt
from farl_jax.proposers.workshop import LimitReached
from farl_jax.runs.ledger import open_ledger

BAD = "def reward(step):\n    return step.next_obs.angel\n"


@pytest.fixture
def ledger(tmp_path):
    with open_ledger(tmp_path) as ledger:
        yield ledger


@pytest.fixture
def run(ask, fulfil, ledger):
    def run(count=1, known=(), **settings):
        proposer = ClaudeProposer(ClaudeSettings(**settings), ledger)
        return fulfil("cartpole", ask("cartpole", count=count), proposer, known)

    return run


def test_structured_designs_are_checked_counted_and_bought_once(monkeypatch, run, ledger):
    bodies = serve(monkeypatch, designs(GOOD, learner="sac", gamma=0.9, n_step=2.0, normalize_observations=0))
    (candidate,), refusals = run(effort="low")
    learner = candidate.design.learner
    assert (candidate.design.reward, candidate.origin.rationale, refusals) == (GOOD, "because", [])
    assert (learner.name, learner.gamma, learner.n_step, learner.normalize_observations) == ("sac", 0.9, 2, False)
    assert set(bodies[0]) == {"model", "max_tokens", "system", "messages", "output_config", "stream"}
    config = bodies[0]["output_config"]
    assert config["effort"] == "low" and config["format"]["schema"]["required"] == ["designs"]
    assert run() == ([candidate], []) and len(bodies) == 1
    assert ledger.spent() == (1200, pytest.approx((1000 * 4 + 200 * 20) / 1e6))


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (designs(BAD), "line 2: AttributeError: unknown field 'angel'. Did you mean angle"),
        (designs(NATIVE_REWARD), "step.native_reward is withheld"),
        (designs("def observe(obs):\n    return obs.vector"), "does not define `reward`"),
        (designs(GOOD, gamma=7), "gamma=7.0 is not valid"),
        (designs(GOOD, envs=4), "unknown hyperparameter of ppo 'envs'"),
        (designs(GOOD, extras={"exploration": "curious"}), "unknown exploration 'curious'"),
        (designs(GOOD, extras={"network": "huge"}), "unknown network 'huge'"),
        (designs(GOOD, extras={"weights": [{"name": "alive", "value": -1}]}), "must keep its term's sign"),
        (designs(GOOD, extras={"domain": [{"name": "gamma", "low": 0.5, "high": 2}]}), "gamma=2.0 is not valid"),
        (designs(GOOD, extras={"domain": [{"name": "epochs", "low": 1, "high": 2}]}), "unknown real-valued"),
        (designs(GOOD, extras={"prediction": {"family": "f", "metric": "joy"}}), "unknown metric 'joy'"),
    ],
)
def test_a_refused_design_is_repaired_from_the_checkers_message(monkeypatch, run, first, message):
    bodies = serve(monkeypatch, first, designs(GOOD))
    (candidate,), (refusal,) = run()
    assert candidate.design.reward == GOOD and message in refusal.cause
    assert (
        message in bodies[1]["messages"][0]["content"] and refusal.source.strip() in bodies[1]["messages"][0]["content"]
    )


def test_a_design_can_choose_its_network_exploration_and_domain(monkeypatch, run):
    extras = {"network": "wide", "exploration": "novelty", "domain": [{"name": "gamma", "low": 0.9, "high": 0.99}]}
    serve(monkeypatch, designs(GOOD, extras=extras | {"prediction": {"family": "x" * 5000, "min_steps": 9}}))
    ((design, origin),), _ = run()
    assert (design.learner.hidden, design.exploration.novelty.weight) == ((128, 128), 1.0)
    assert (origin.domain, len(origin.prediction.family), origin.prediction.min_steps) == (
        {"gamma": (0.9, 0.99)},
        600,
        9,
    )


def test_a_program_that_differs_in_comments_alone_is_the_known_one(monkeypatch, run):
    known, restyled = entry(GOOD, 1, [0]).design, '"""Stay up."""\ndef reward(step):  # pays\n  return {"alive": 1.0}'
    bodies = serve(monkeypatch, designs(restyled), designs(restyled, gamma=0.5))
    (candidate,), _ = run(known=[known])
    assert f"already has this design, as {known.id}" in bodies[1]["messages"][0]["content"]
    assert (candidate.design.reward, candidate.design.learner.gamma) == (GOOD, 0.5)


def test_repair_is_bounded_and_spares_the_other_designs(monkeypatch, run):
    bodies = serve(monkeypatch, designs(BAD, GOOD), designs(BAD), designs(BAD))
    candidates, refusals = run(count=2)
    assert (len(candidates), len(refusals), len(bodies)) == (1, 3, 3)


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "schema_enforcement_failed"])
def test_a_reply_that_stopped_early_is_paid_for_and_not_used(monkeypatch, run, ledger, reason):
    serve(monkeypatch, stream(designs(GOOD), reason))
    candidates, (refusal,) = run()
    assert candidates == [] and reason in refusal.cause and ledger.spent()[0] == 1200


def test_a_free_text_reply_is_read_too(monkeypatch, run):
    serve(monkeypatch, f"Here it is:\n```python\n{GOOD}```")
    assert run()[0][0].design.reward == GOOD


@pytest.mark.parametrize(("status", "error"), [(401, UserError), (404, UserError), (529, RunError)])
def test_failed_requests_end_in_a_clear_error(monkeypatch, run, status, error):
    serve(monkeypatch, httpx2.Response(status, json={"type": "error", "error": {"type": "e", "message": "the cause"}}))
    with pytest.raises(error, match="the cause"):
        run()


@pytest.mark.parametrize(("limit", "reason"), [({"max_usd": 0.001}, "money"), ({"max_tokens_total": 1000}, "tokens")])
def test_limits_stop_the_next_call(monkeypatch, run, limit, reason):
    bodies = serve(monkeypatch, designs(BAD))
    with pytest.raises(LimitReached, match=reason):
        run(**limit)
    assert len(bodies) == 1


def test_prompts_carry_fields_and_evidence_but_no_task_name(ask):
    parent = entry(GOOD, 500, [0.625], terms={"alive": 0.875})
    request = ask("doorkey", "mutate", 2, [parent], hint="{{ 1 + 1 }} é")
    system, prompt = system_prompt(request.evidence), request_prompt(request)
    assert "| `objects` | (7, 7) | obs[0:145:3] * 10 |" in system and "5 toggle" in system
    assert system.rstrip().endswith("{{ 1 + 1 }} é")
    assert "doorkey" not in (system + prompt).lower() and "has_key" not in system
    assert all(text in prompt for text in (GOOD.strip(), "0.625", "term alive, mean a step: 0.875", "Write 2 designs"))
