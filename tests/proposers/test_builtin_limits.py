import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from entries import entry, with_results

from farl_jax import load_task
from farl_jax.designs.results import Score
from farl_jax.proposers.builtin import BuiltinProposer, limits, observations, recipe
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.features import round_significant
from farl_jax.proposers.builtin.proposer import answer
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.rollouts import roll_out


def test_each_limit_gets_the_signal_that_moves_its_metric(ask):
    levers = {lever.metric: lever for lever in analyse(ask("go1").evidence).levers}
    assert levers["power"].signal.code == "step.next_obs.power"
    assert levers["power"].slope == pytest.approx(1, abs=1e-3)
    assert "torques" in levers["peak_torque"].signal.code and levers["peak_torque"].total == "max"
    assert "feet_slip" in levers["slip"].signal.code


def test_a_broken_limit_gains_weight(ask):
    analysis = analyse(ask("go1").evidence)
    analysis = dataclasses.replace(analysis, levers=[lever for lever in analysis.levers if lever.metric == "power"])
    terms = [recipe.Term("alive", 1.0), recipe.Term("power_too_high", -0.01, "step.next_obs.power")]

    def weight(power, violation):
        score = Score([0.5], {}, 1, metrics={"power": [power]}, limits={"power": (None, 150)})
        parent = with_results(entry("a", 10, [0.5]), score=score)
        assert bool(parent.violation) == violation
        alive, penalty = limits.adjusted(terms, parent, analysis, np.random.default_rng(0))
        assert alive == terms[0]
        return penalty.weight

    assert weight(200, True) <= -0.015 and weight(100, False) == -0.005


def test_a_term_that_ends_episodes_is_read_back(checker):
    terms = [recipe.Term("alive", 1.0), recipe.Term(recipe.STOP + "power", -2.0, "step.next_obs.power > 300")]
    source = recipe.render(terms)
    assert "def end_episode(step):\n    return (step.next_obs.power > 300)" in source
    assert recipe.parse(source) == terms and set(checker("go1").check(source).terms) == {"alive", "stop_at_power"}


def test_designs_with_limits_and_hooks_pass_the_check(ask, checker, propose):
    request = ask("go1", count=3)
    candidates, refusals = propose("go1", request, BuiltinProposer())
    assert not refusals and any("_too_high" in candidate.design.reward for candidate in candidates)
    analysis = dataclasses.replace(analyse(request.evidence), hides_momentum=True)
    interface = request.evidence.description.interface
    drawn = [observations.draw(analysis, interface, "", np.random.default_rng(seed)) for seed in range(100)]
    with_all = next(s for s in drawn if all(hook in s for hook in ("HISTORY", "observe_critic", "transform_action")))
    assert checker("go1").check(with_all).width > interface.visible


def test_a_task_with_velocities_gets_no_history(ask):
    assert not analyse(ask("ant").evidence).hides_momentum


def test_training_episodes_end_before_a_command_is_drawn_anew(ask):
    request, task = ask("go1", count=12), load_task("go1")
    keys = jax.random.split(jax.random.key(0), 4)
    standing = jax.jit(lambda: roll_out(task, lambda *_: jnp.zeros((4, 12)), keys, jnp.ones(4, bool), np.arange(4)))()
    evidence = dataclasses.replace(request.evidence, recent=[Episodes.from_rollouts(standing)])
    assert analyse(evidence).redraw == 99 and analyse(ask("ant").evidence).redraw is None
    proposals = answer(dataclasses.replace(request, evidence=evidence))
    assert sum(proposal.hyperparameters["episode_limit"] == 99 for proposal in proposals) >= 8


def test_a_penalty_does_not_make_a_new_policy_want_to_fall(ask):
    analysis = analyse(ask("go1").evidence)
    power = next(lever for lever in analysis.levers if lever.metric == "power")
    analysis = dataclasses.replace(analysis, levers=[power._replace(usual=1000.0)])
    (term,) = limits.limit_terms(analysis, np.random.default_rng(0))
    usual = round_significant(power.signal.values[: analysis.probe_steps].mean())
    assert term.weight < 0 and f"step.next_obs.power - {usual}" in term.code
