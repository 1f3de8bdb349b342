import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from entries import entry, hypothesis

from farl_jax import UserError
from farl_jax.learners import PPO, SAC
from farl_jax.programs.contract import as_step
from farl_jax.proposers.builtin import BuiltinProposer, observations, recipe, solvers
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.events import discrete_events
from farl_jax.proposers.builtin.features import category_counts
from farl_jax.proposers.builtin.proposer import answer
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.request import Finding, Proposal
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.episodes import Transition


def with_outcome(request, outcome):
    probe = dataclasses.replace(request.evidence.probe, outcome=outcome)
    return dataclasses.replace(request.evidence, probe=probe)


def test_the_driver_follows_the_evidence_not_the_task(ask):
    request = ask("ant")
    assert analyse(request.evidence).drivers[0].signal.code == "step.next_obs.velocity[0]"
    probe = request.evidence.probe
    turning = -np.add.reduceat(probe.next_obs[:, 18], np.cumsum(probe.length) - probe.length)
    signal, correlation = analyse(with_outcome(request, turning)).drivers[0]
    assert signal.code == "step.next_obs.angular_velocity[2]" and correlation == pytest.approx(-1)


def test_stages_and_endings_are_found_from_whole_episode_labels(ask):
    assert (
        analyse(ask("doorkey").evidence).subgoals[-1].events[0].signal.code
        == "(step.obs.ahead == 8) & (step.action == 2)"
    )
    test, limit = analyse(ask("ant").evidence).endings[0].code.rsplit(" ", 1)
    assert test == "step.next_obs.height >" and float(limit) == pytest.approx(1, abs=0.002)


def test_a_success_that_ends_its_episode_is_singled_out_from_one_example_late_in_a_long_probe(ask, monkeypatch):
    evidence = ask("doorkey").evidence
    failures, successes = (evidence.probe.where(evidence.probe.outcome == outcome) for outcome in (0, 1))
    probe = Episodes.concatenate([failures, successes.first(1)])
    monkeypatch.setattr("farl_jax.proposers.builtin.analysis._MAX_STEPS", 20_000)
    assert not probe.first(20_000).outcome.any() and probe.outcome.sum() == 1
    found = analyse(dataclasses.replace(evidence, probe=probe)).subgoals[-1].events[0].signal
    assert found.code == "(step.obs.ahead == 8) & (step.action == 2)"


def test_evidence_holds_nothing_that_is_withheld():
    assert [field.name for field in dataclasses.fields(Episodes)] == [
        "obs",
        "action",
        "next_obs",
        "length",
        "outcome",
        "milestones",
        "metrics",
    ]


@pytest.mark.parametrize("task", ["ant", "doorkey"])
def test_each_signals_source_computes_its_values(ask, task):
    evidence = ask(task).evidence
    analysis, probe, interface = analyse(evidence), evidence.probe, evidence.description.interface
    ranked = [*analysis.drivers, *analysis.postures, *(e for subgoal in analysis.subgoals for e in subgoal.events)]
    found = [signal for signal, _ in ranked][::4] + discrete_events(
        interface, category_counts(interface, probe), probe
    )[::6]
    found += [signal for signal in analysis.model.signals[::23] if signal.code] if analysis.model else []
    step = as_step(
        interface, Transition(probe.obs[:500], probe.action[:500], probe.next_obs[:500], None, None, None, {}), {}
    )
    computed = jax.jit(jax.vmap(lambda step: [eval(s.code, {"jnp": jnp, "step": step}) for s in found]))(step)
    for signal, values in zip(found, computed, strict=True):
        np.testing.assert_allclose(values, signal.values[:500], atol=1e-4, rtol=1e-4, err_msg=signal.code)


@pytest.mark.parametrize("task", ["ant", "doorkey", "cartpole"])
def test_every_operator_gives_new_designs_that_pass_the_check(ask, checker, propose, task):
    def designs(*args):
        candidates, refusals = propose(task, ask(task, *args), BuiltinProposer())
        assert refusals == []
        return [candidate.design for candidate in candidates]

    fresh = designs("fresh", 4)
    assert len({design.reward for design in fresh}) == 4 and {design.learner.name for design in fresh} == {"ppo", "sac"}
    assert fresh == designs("fresh", 4)
    assert all(recipe.render(recipe.parse(design.reward)) == design.reward for design in fresh)
    own = [
        entry(d.reward, 10, [1], d.learner, terms=dict.fromkeys(checker(task).check(d.reward).terms, 1.0))
        for d in fresh
    ]
    foreign = entry("reward = lambda step: step.t == 0", 10, [1])
    for operator, parents in [
        ("mutate", own[:1]),
        ("rebalance", own[:1]),
        ("cross", own[:2]),
        ("mutate", [foreign]),
        ("rebalance", [foreign]),
        ("cross", [foreign, own[0]]),
    ]:
        children = designs(operator, 1 if foreign in parents else 2, parents)
        assert {child.id for child in children} - {parent.design.id for parent in parents}, operator


def test_rebalancing_keeps_terms_and_signs(ask):
    terms = [recipe.Term("a", 2.0, "step.t"), recipe.Term("b", -0.5), recipe.Term("c", 1e-05, "step.t > 1", once=True)]
    assert recipe.parse(recipe.render(terms)) == terms
    parent = entry(recipe.render(terms), 10, [1], terms={"a": 1.0, "b": -0.5, "c": 0.0})
    (child,) = answer(ask("cartpole", "rebalance", 1, [parent]))
    assert child.reward == parent.design.reward and set(child.weights) == {"a", "b", "c"}
    assert all(0 < weight != 1 for weight in child.weights.values())


def test_a_probe_with_no_signal_still_gives_rewards(ask, propose):
    request = ask("cartpole", count=3)
    flat = dataclasses.replace(request, evidence=with_outcome(request, np.zeros(48)))
    assert len(propose("cartpole", flat, BuiltinProposer())[0]) == 3


def test_a_repeated_design_is_drawn_anew(ask, propose):
    (first,), _ = propose("cartpole", ask("cartpole"), BuiltinProposer())
    (second,), (refusal,) = propose("cartpole", ask("cartpole"), BuiltinProposer(), known=[first.design])
    assert second.design.reward != first.design.reward and first.design.id in refusal.cause


def test_a_reversed_term_is_turned_and_the_rest_kept(ask, propose):
    terms = [recipe.Term("speed", -2.0, "step.next_obs.velocity[0]"), recipe.Term("alive", 0.5)]

    class Backwards(BuiltinProposer):
        def propose(self, requests):
            return super().propose(requests) if requests[0].repair else [[Proposal(recipe.render(terms), "ppo")]]

    (candidate,), (refusal,) = propose("ant", ask("ant"), Backwards())
    assert "direction is reversed" in refusal.cause and refusal.cause.endswith("by speed")
    assert [term.weight for term in recipe.parse(candidate.design.reward)] == [2.0, 0.5]


def test_a_hint_brings_the_field_that_it_names_into_the_rewards(ask):
    def uses(hint):
        proposals = answer(ask("ant", count=64, hint=hint))
        return sum("obs.angular_velocity" in proposal.reward for proposal in proposals)

    assert uses("") <= 16 and uses("Don't let it spin: mind the Angular Velocity.") >= 40
    assert analyse(ask("ant", hint="angular velocity").evidence).hinted == ["angular_velocity"]


def test_a_subset_keeps_the_field_that_drives_the_outcome(ask, checker):
    evidence = ask("ant").evidence
    source = observations.subset(analyse(evidence), evidence.description.interface, np.random.default_rng(2))
    assert "obs.velocity," in source and checker("ant").check(source).width < 27


@pytest.mark.parametrize(("state", "least", "most"), [("supported", 3, 8), ("falsified", 0, 0)])
def test_fresh_designs_take_up_what_was_supported(ask, state, least, most):
    found = hypothesis("hyperparameters", {"learner": PPO(epochs=7)}, state=state)
    proposals = answer(ask("cartpole", count=16, lessons=[Finding(found, False)]))
    assert least <= sum(proposal.hyperparameters.get("epochs") == 7 for proposal in proposals) <= most


@pytest.mark.parametrize(("envs", "drawn", "most"), [(8, {8}, 8), (64, {4, 8, 16}, 32)])
def test_the_update_ratio_is_searched_where_there_are_many_environments(ask, checker, envs, drawn, most):
    template = SAC(envs=envs, rollout=1)
    assert {solvers.perturbed(template, np.random.default_rng(seed))["updates"] for seed in range(20)} == drawn
    request = dataclasses.replace(ask("ant"), learners=(template,))

    def design(updates):
        proposal = Proposal("reward = lambda step: 1", "sac", hyperparameters={"updates": updates})
        return checked_design(proposal, request, checker("ant"))

    assert design(most).learner.updates == most
    with pytest.raises(UserError, match=f"updates must be at most {most}"):
        design(most + 2)
