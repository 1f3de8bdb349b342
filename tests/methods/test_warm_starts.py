"""Designs that start from their parent's weights."""

import dataclasses

import planted
from entries import entry

import farl_jax
from farl_jax.methods.farl.warm_starts import in_turns
from farl_jax.proposers import Proposal, Proposer

FURTHER = "reward = lambda step: step.next_obs.cell - step.obs.cell"


def test_inherited_scores_and_the_others_take_turns_on_each_rung():
    def made(name):
        plain = entry(name, 20 if name == "z" else 10, [1])
        lanes = [dataclasses.replace(plain.lanes[0], inherited_from="parent" if name.isupper() else None)]
        return dataclasses.replace(plain, lanes=lanes)

    assert "".join(each.design.reward for each in in_turns(list(map(made, "zABCab")))) == "zAaBbC"
    assert "".join(each.design.reward for each in in_turns(list(map(made, "AabcB")))) == "AabcB"


class Frozen(Proposer):
    """Its first design learns the corridor. Its mutation can hardly learn, so it has only what it inherits."""

    def propose(self, requests):
        first, frozen = Proposal(FURTHER, "ppo"), Proposal(FURTHER, "ppo", hyperparameters={"learning_rate": 2e-6})
        return [[frozen if request.parents else first] for request in requests]


def test_a_child_scores_with_its_parents_weights_and_must_then_learn_from_scratch(tmp_path):
    rungs = [{"steps": 8192, "proposed": 1, "generations": 2}, {"steps": 9216, "promoted": 2}]
    keys = planted.search_keys(planted.corridor_file(tmp_path, "5, False"), rungs, out=tmp_path / "run", verbose=False)
    keys |= {"budget.steps": 2 * 8192 + 2 * 9216, "budget.warm_starts": True}
    result = farl_jax.search(**keys, proposer=Frozen())
    parent, child, *promoted = result.designs
    assert (parent["seeds"], parent["inherited_from"]) == ([1], None)
    assert (child["seeds"], child["inherited_from"]) == ([1], parent["id"])
    assert {row["id"]: (row["seeds"], row["reused_steps"], row["inherited_from"]) for row in promoted} == {
        parent["id"]: ([1], 8192, None),
        child["id"]: ([0], 0, None),
    }
    assert result.champion["id"] == parent["id"] and "(inherited)" in (result.out / "report.html").read_text()
