import dataclasses
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np

from farl_jax.proposers.builtin import BuiltinProposer, holding, signals
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.association import Ranked
from farl_jax.proposers.builtin.features import Feature
from farl_jax.proposers.builtin.proposer import answer
from farl_jax.proposers.builtin.subgoals import Subgoal


def test_carrying_pays_more_than_holding_and_holding_more_than_throwing(ask):
    terms = holding.holding_terms(analyse(ask("pick").evidence), np.random.default_rng(0))

    def pay(gripper, box):
        gripper, box, target = (jnp.array([0.6, 0, height]) for height in (gripper, box, 0.25))
        step = SimpleNamespace(
            next_obs=SimpleNamespace(gripper=gripper, box_position=box, mocap_target_position=target)
        )
        return sum(term.weight * eval(term.code, {"jnp": jnp, "step": step}) for term in terms[:3])

    assert pay(0.25, 0.25) > pay(0.1, 0.1) > pay(0.03, 0.03) > pay(0.3, 0.1) > pay(0.3, 0.03)


def test_nothing_is_paid_in_every_step_where_episodes_end_early(ask):
    analysis = analyse(ask("pick").evidence)
    assert holding.can_hold(analysis) and not holding.can_hold(dataclasses.replace(analysis, ends_early=True))


def test_holding_designs_pass_the_check_and_have_a_short_discount_horizon(ask, propose):
    request = ask("pick", count=16)
    slots = [i for i, proposal in enumerate(answer(request)) if holding.CARRYING in proposal.reward]
    candidates, refusals = propose("pick", dataclasses.replace(request, count=slots[0] + 1), BuiltinProposer())
    assert not refusals and holding.CARRYING in candidates[-1].design.reward
    assert candidates[-1].design.learner.gamma <= 0.94


def test_part_of_the_way_to_a_height_pays_in_part(ask):
    analysis = analyse(ask("pick").evidence)
    heights = np.r_[np.full(analysis.probe_steps, 0.03), 0.07, 0.2]
    height = Feature("height", "{o}.box_position[2]", np.stack([heights, heights]), "level")
    lift = Subgoal("lift", [Ranked(signals.threshold(height, True, 0.06), 1.0)], [], None)
    (term,) = holding.held_subgoal_terms(dataclasses.replace(analysis, subgoals=[lift]), np.random.default_rng(0))
    steps = [SimpleNamespace(next_obs=SimpleNamespace(box_position=[0, 0, z])) for z in (0.02, 0.04, 0.3)]
    np.testing.assert_allclose([eval(term.code, {"jnp": jnp, "step": step}) for step in steps], [0, 0.25, 1], 1e-5)
