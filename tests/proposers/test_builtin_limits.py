import dataclasses
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from entries import entry, with_results

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.designs.results import Score
from farl_jax.proposers.builtin import BuiltinProposer, limits, observations, recipe, rewards
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.features import round_significant
from farl_jax.proposers.builtin.proposer import answer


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


def test_a_quadruped_gets_the_rhythm_of_a_trot(ask):
    rhythm = analyse(ask("go1").evidence).rhythm
    assert rhythm.flags.name == "feet_contact" and 3 <= rhythm.turn <= 5
    assert rhythm.groups == (0, 1, 1, 0)  # The feet are FR, FL, RR and RL.
    assert analyse(ask("ant").evidence).rhythm is None


def test_a_rhythm_pays_most_for_feet_that_keep_to_it_and_its_clock_has_the_same_period(ask):
    rhythm, times = analyse(ask("go1").evidence).rhythm._replace(turn=2), range(5)

    def pay(contacts):
        steps = [SimpleNamespace(t=t, next_obs=SimpleNamespace(feet_contact=jnp.array(contacts))) for t in times]
        return [eval(rhythm.code, {"jnp": jnp, "step": step}) for step in steps]

    assert pay([0.0, 1, 1, 0]) == [1, 1, 0, 0, 1] and pay([1.0, 1, 1, 1]) == [0.5] * 5
    clock = [eval(rhythm.clock, {"jnp": jnp, "past": SimpleNamespace(t=t)}) for t in times]
    np.testing.assert_allclose(clock, [[0, 1], [1, 0], [0, -1], [-1, 0], [0, 1]], atol=1e-6)


def test_only_a_policy_that_sees_the_clock_is_paid_for_a_rhythm(ask):
    request = ask("go1", count=12)
    rhythmic = [proposal for proposal in answer(request) if '"rhythm"' in proposal.reward]
    assert len(rhythmic) >= 6 and all("past.t" in proposal.observation for proposal in rhythmic)
    assert not any("air_time" in proposal.reward for proposal in rhythmic)
    fixed = answer(dataclasses.replace(request, observation=RAW_OBSERVATION))
    assert not any('"rhythm"' in proposal.reward for proposal in fixed)


def test_a_cross_keeps_all_terms_that_both_parents_have():
    terms = [recipe.Term(f"term_{i}", 1.0) for i in range(20)]
    assert rewards.crossed(terms, terms, np.random.default_rng(0)) == terms


def test_a_penalty_does_not_make_a_new_policy_want_to_fall(ask):
    analysis = analyse(ask("go1").evidence)
    power = next(lever for lever in analysis.levers if lever.metric == "power")
    analysis = dataclasses.replace(analysis, levers=[power._replace(usual=1000.0)], rhythm=None)
    (term,) = limits.limit_terms(analysis, np.random.default_rng(0))
    usual = round_significant(power.signal.values[: analysis.probe_steps].mean())
    assert term.weight < 0 and f"step.next_obs.power - {usual}" in term.code
