import dataclasses
import json

import pytest
from claude_mock import GOOD, designs, proposer, serve, stream
from entries import entry

from farl_jax.designs.design import NATIVE_REWARD

BAD = "def reward(step):\n    return step.next_obs.angel\n"


@pytest.fixture
def run(ask, propose, ledger):
    def run(count=1, known=(), request=(), **settings):
        asked = dataclasses.replace(ask("cartpole", count=count), **dict(request))
        return propose("cartpole", asked, proposer(ledger, **settings), known)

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
    assert ledger.llm_cost() == (1200, pytest.approx((910 * 4 + 200 * 20) / 1e6))
    assert bodies[0]["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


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


@pytest.mark.parametrize("reason", ["max_tokens", "schema_enforcement_failed", "pause_turn", "tool_use"])
def test_a_reply_that_stopped_early_is_paid_for_and_asked_for_again_a_bounded_number_of_times(
    monkeypatch, run, ledger, reason
):
    bodies = serve(monkeypatch, lambda prompt: stream(designs(GOOD), reason))
    candidates, refusals = run()
    assert (candidates, len(refusals), ledger.llm_cost()[0]) == ([], 3, 3600)
    assert reason in refusals[0].cause and reason in bodies[1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("reason", "details", "cause"),
    [
        ("refusal", {"type": "refusal", "category": "frontier_llm"}, "declined the request (refusal: frontier_llm)"),
        ("model_context_window_exceeded", None, "do not fit the model's context"),
    ],
)
def test_what_cannot_go_better_is_not_asked_again(monkeypatch, run, reason, details, cause):
    serve(monkeypatch, stream(designs(GOOD), reason, stop_details=details))
    candidates, (refusal,) = run()
    assert candidates == [] and cause in refusal.cause


@pytest.mark.parametrize(
    "reply",
    [
        f"Here it is:\n```python\n{GOOD}```",
        f'<think>{designs(BAD)}</think>A draft: {designs(BAD)}\nBetter:\n```json\n{designs(GOOD)}\n```\nIn {{"short"}}',
        designs(GOOD).replace("\\n", "\n"),
        stream(designs(GOOD), "stop_sequence"),
    ],
)
def test_a_reply_is_read_out_of_what_surrounds_it(monkeypatch, run, reply):
    serve(monkeypatch, reply)
    (candidate,), refusals = run()
    assert (candidate.design.reward, refusals) == (GOOD, [])


def test_a_design_that_breaks_the_schema_spoils_no_other(monkeypatch, run):
    serve(monkeypatch, json.dumps({"designs": [{"reward": 1}, *json.loads(designs(GOOD))["designs"]]}))
    (candidate,), (refusal,) = run(count=2, repairs=0)
    assert candidate.design.reward == GOOD and "does not follow the schema at `rationale`" in refusal.cause


def test_half_of_a_character_is_refused_before_it_reaches_the_ledger(monkeypatch, run):
    serve(monkeypatch, designs(GOOD + "# \ud83d"))
    assert "unpaired Unicode surrogate" in run(repairs=0)[1][0].cause


def test_a_plain_request_takes_programs_and_a_rating_alone(monkeypatch, run):
    bodies = serve(monkeypatch, designs(GOOD, learner="sac", extras={"rating": 7}))
    ((design, origin),), _ = run(request={"plain": True, "rated": True, "fixed_learner": True})
    assert (design.learner.name, origin.rating) == ("ppo", 1) and "hyperparameters" not in str(bodies)


def test_one_design_seeds_its_variants(monkeypatch, run):
    variants = [{"weights": [{"name": "alive", "value": 2}]}, {"hyperparameters": [{"name": "gamma", "value": 0.5}]}]
    bodies = serve(monkeypatch, designs(GOOD, extras={"variants": variants}, gamma=0.9))
    candidates, refusals = run(count=3)
    assert [(design.weights, design.learner.gamma) for design, _ in candidates] == [
        ({}, 0.9),
        ({"alive": 2}, 0.9),
        ({}, 0.5),
    ]
    assert (len(bodies), refusals) == (1, []) and "a variant with gamma=0.5" in candidates[2].origin.rationale


def test_requests_share_a_call_and_only_the_missing_designs_are_asked_for_again(monkeypatch, ask, ledger):
    first = ask("cartpole", count=1)
    requests = [first, dataclasses.replace(first, count=2, seed=(1,))]
    bodies = serve(monkeypatch, designs("a", "b", extras={"request": 2}), designs("c"))
    answers = proposer(ledger).propose(requests)
    assert [[proposal.reward for proposal in own] for own in answers] == [["c"], ["a", "b"]]
    prompts = [body["messages"][0]["content"] for body in bodies]
    assert (
        "2. 2 designs" in prompts[0] and "1. 1 design" in prompts[1] and "2. " not in prompts[1].split("# Request")[1]
    )
