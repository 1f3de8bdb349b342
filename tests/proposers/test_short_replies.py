"""The schemas that keep a model from leaving things out, and the follow-ups for designs that it still leaves out."""

import dataclasses
import json
from pathlib import Path

import anthropic
import pytest
from claude_mock import designs, hypotheses, proposer, serve

from farl_jax.proposers.drafting import EnvironmentDraft, ModelDraft
from farl_jax.proposers.proposer import LimitReached
from farl_jax.proposers.reading import parse_proposals, validate_form
from farl_jax.proposers.reply_schemas import RatedPrograms, WrittenDesign, WrittenHypothesis, WrittenPrograms, list_form
from farl_jax.proposers.request import Proposal
from farl_jax.runs.entries import Refusal
from farl_jax.skills.llm import WrittenRoutes

A, B, C, D = (f"reward = lambda step: {number}.5" for number in range(4))
LISTS = [list_form("items", item) for item in (WrittenPrograms, RatedPrograms, WrittenDesign, WrittenHypothesis)]


def rewards(answers):
    return [answer.reward if isinstance(answer, Proposal) else Refusal for answer in answers]


@pytest.mark.parametrize("form", [*LISTS, EnvironmentDraft, ModelDraft, WrittenRoutes])
def test_every_property_is_required_and_every_item_ends_with_a_number(form):
    schema = anthropic.transform_schema(form)
    objects = [schema, *schema["$defs"].values()]
    objects = [found for found in objects if "properties" in found]
    assert all(found["required"] == list(found["properties"]) for found in objects)
    items = [field.get("items", {}).get("$ref") for found in objects for field in found["properties"].values()]
    ends = [list(schema["$defs"][item.split("/")[-1]]["properties"].values())[-1] for item in items if item]
    assert ends and all(end["type"] in ("integer", "number") for end in ends)


def test_a_prediction_is_asked_for_and_may_not_be_null():
    schema = anthropic.transform_schema(WrittenDesign)
    assert "prediction" in schema["required"]
    assert schema["properties"]["prediction"] == {"$ref": "#/$defs/WrittenPrediction"}


def test_replies_without_the_required_extras_are_still_read(ask):
    for extras in ({}, {"prediction": None}, {"item_number": "first"}):
        assert rewards(x for _, x in parse_proposals(designs(A, extras=extras), ask("cartpole"))) == [A]
    (hypothesis,) = json.loads(hypotheses({"subject": "a", "axis": "reward"}))["hypotheses"]
    assert validate_form(WrittenHypothesis, hypothesis).confidence == 0.5
    recorded = [path.read_text() for path in (Path(__file__).parents[2] / "experiments/replays").rglob("*.reply.md")]
    answers = [a for text in recorded if '"designs"' in text for _, a in parse_proposals(text, ask("cartpole"))]
    assert answers and Refusal not in rewards(answers)


def test_designs_that_a_reply_left_out_are_asked_for_and_bought_once(monkeypatch, ledger, ask):
    bodies, requests = serve(monkeypatch, designs(A), "No.", designs(B, C)), [ask("cartpole", count=3)]
    (answers,) = proposer(ledger).propose(requests)
    assert rewards(answers) == [A, Refusal, B, C]
    first, *later = (body["messages"][0]["content"] for body in bodies)
    assert "Write 3 designs" in first and all("Write 2 designs" in prompt and A in prompt for prompt in later)
    assert proposer(ledger).propose(requests) == [answers] and len(bodies) == 3


@pytest.mark.parametrize("repairs", [0, 2])
def test_follow_ups_are_bounded_by_the_repairs(monkeypatch, ledger, ask, repairs):
    bodies = serve(monkeypatch, *map(designs, (A, B, C, D)))
    (answers,) = proposer(ledger, repairs=repairs).propose([ask("cartpole", count=8)])
    assert rewards(answers) == [A, B, C][: repairs + 1] and len(bodies) == repairs + 1


def test_at_a_spending_limit_the_designs_so_far_are_used(monkeypatch, ledger, ask):
    bodies = serve(monkeypatch, *map(designs, (A, B, C, D)))
    asking, requests = proposer(ledger, max_tokens_total=3000), [ask("cartpole", count=2, seed=i) for i in range(3)]
    assert list(map(rewards, asking.propose(requests[:2]))) == [[A, C], [B]] and len(bodies) == 3
    with pytest.raises(LimitReached):
        asking.propose(requests[2:])


def test_a_recording_without_follow_ups_replays_as_it_ran(ledger, ask, tmp_path):
    (tmp_path / "0-fresh-abc.reply.md").write_text(designs(A))
    request = dataclasses.replace(ask("cartpole"), count=4)
    assert rewards(*proposer(ledger, "replay", replies=str(tmp_path)).propose([request])) == [A]
