"""Answers each operator of a request."""

import dataclasses

import numpy as np

from farl_jax.population.design import RAW_OBSERVATION
from farl_jax.programs.contract import is_summed
from farl_jax.proposers.builtin import observations, recipe, rewards, solvers
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.signals import number
from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Entry, Refusal


class BuiltinProposer:
    """The same request always gets the same answer."""

    repairs = 0

    def propose(self, request: Request) -> list[Proposal | Refusal]:
        write = {"fresh": _fresh, "mutate": _mutate, "rebalance": _rebalance, "cross": _cross}[request.operator]
        return [write(request, slot, np.random.default_rng([*request.seed, slot])) for slot in range(request.count)]


def _fresh(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    brief, analysis = request.evidence.brief, analyse(request.evidence)
    terms = rewards.fresh(analysis, brief.horizon, rng)
    learner = solvers.learner_for(slot, request.learners, brief.interface.actions)
    return Proposal(
        reward=recipe.render(terms),
        learner=learner.name,
        observation=observations.augmented(analysis, brief.interface, rng) if slot % 3 == 1 else RAW_OBSERVATION,
        hyperparameters=solvers.drawn(learner, analysis, brief.horizon, rng),
        rationale=f"drawn from the signals that go with the outcome, led by {terms[0].name}",
    )


def _mutate(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    brief, analysis, design = request.evidence.brief, analyse(request.evidence), request.parents[0].design
    child, terms = _copy(request.parents[0]), recipe.parse(design.reward)
    if terms is None or rng.random() < 0.2:
        observation = observations.augmented(analysis, brief.interface, rng)
        settings = solvers.perturbed(design.learner, rng)
        rationale = "the parent's reward, with new features and solver settings"
        return dataclasses.replace(child, observation=observation, hyperparameters=settings, rationale=rationale)
    changed = rewards.mutated(terms, analysis, brief.horizon, rng)
    names = ", ".join(sorted({term.name for term in changed} ^ {term.name for term in terms}))
    rationale = f"the parent {'with' if len(changed) > len(terms) else 'without'} {names}"
    return dataclasses.replace(child, reward=recipe.render(changed), weights={}, rationale=rationale)


def _rebalance(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    parent = request.parents[0]
    weights, means = parent.design.weights, parent.lanes[0].result.curve[-1].terms
    factors = rewards.rebalancing({n: m * weights.get(n, 1.0) for n, m in means.items() if is_summed(n)}, rng)
    child = dataclasses.replace(
        _copy(parent),
        hyperparameters=solvers.perturbed(parent.design.learner, rng),
        rationale="the parent's terms reweighted, signs kept",
    )
    if terms := recipe.parse(parent.design.reward):
        reweighted = [term._replace(weight=term.weight * factors.get(term.name, 1.0)) for term in terms]
        return dataclasses.replace(child, reward=recipe.render(reweighted))
    return dataclasses.replace(child, weights={n: number(weights.get(n, 1.0) * f) for n, f in factors.items()})


def _cross(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    first, second = request.parents
    solver = _copy(request.parents[rng.integers(2)])
    ours, theirs = recipe.parse(first.design.reward), recipe.parse(second.design.reward)
    if ours and theirs:
        reward = recipe.render(rewards.crossed(ours, theirs, rng))
        return dataclasses.replace(solver, reward=reward, weights={}, rationale="terms from both parents")
    rationale = "the first parent's reward, with the second's observation and solver"
    return dataclasses.replace(
        _copy(second), reward=first.design.reward, weights=first.design.weights, rationale=rationale
    )


def _copy(parent: Entry) -> Proposal:
    design = parent.design
    return Proposal(
        design.reward,
        design.learner.name,
        design.observation,
        solvers.settings_of(design.learner),
        design.weights,
    )
