"""Answers each operator of a request."""

import dataclasses

import numpy as np

from farl_jax.population.design import RAW_OBSERVATION
from farl_jax.programs.contract import is_summed
from farl_jax.proposers.builtin import diagnosis, observations, recipe, rewards, solvers
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.lessons import carried_over
from farl_jax.proposers.builtin.signals import number
from farl_jax.proposers.inquiry import Inquiry, Suggestion
from farl_jax.proposers.request import Proposal, Repair, Request
from farl_jax.runs.entries import Entry, Refusal


class BuiltinProposer:
    """The same request always gets the same answer."""

    repairs = 2

    def propose(self, request: Request) -> list[Proposal | Refusal]:
        if request.repair and not request.repair.repeated:
            return [_turned(request.repair)]
        write = {"fresh": _fresh, "mutate": _mutate, "rebalance": _rebalance, "cross": _cross}[request.operator]
        drawn = (write(request, slot, np.random.default_rng([*request.seed, slot])) for slot in range(request.count))
        return [_described(proposal, request) for proposal in drawn]

    def diagnose(self, inquiry: Inquiry) -> list[Suggestion | Refusal]:
        return list(diagnosis.diagnose(inquiry))


def _described(proposal: Proposal, request: Request) -> Proposal:
    """With its prediction record, and the domain of its hyperparameters."""
    template = next((learner for learner in request.learners if learner.name == proposal.learner), None)
    terms = recipe.parse(proposal.reward)
    prediction = rewards.prediction(terms) if terms else None
    return dataclasses.replace(proposal, prediction=prediction, domain=solvers.domain(template) if template else {})


def _turned(repair: Repair) -> Proposal | Refusal:
    if not (repair.reversed_terms and (terms := recipe.parse(repair.proposal.reward))):
        return Refusal("the built-in proposer can mend only a reversed reward of its own")
    turned = [term._replace(weight=-term.weight) if term.name in repair.reversed_terms else term for term in terms]
    return dataclasses.replace(repair.proposal, reward=recipe.render(turned))


def _fresh(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    brief, analysis = request.evidence.brief, analyse(request.evidence)
    terms, learner = rewards.fresh(analysis, brief.horizon, rng), solvers.learner_for(slot, request.learners)
    view = {2: observations.augmented, 5: observations.augmented, 7: observations.subset}.get(slot % 8)
    proposal = Proposal(
        reward=recipe.render(terms),
        learner=learner.name,
        observation=view(analysis, brief.interface, rng) if view else RAW_OBSERVATION,
        hyperparameters=solvers.drawn(learner, analysis, brief.horizon, rng),
        rationale=f"drawn from the signals that go with the outcome, led by {terms[0].name}",
        exploration="novelty" if analysis.blind and rng.random() < 0.5 else "native",
    )
    for lesson in request.evidence.lessons:
        if rng.random() < 0.7:  # the rest stay free to show that it does not hold here
            proposal = carried_over(proposal, lesson) or proposal
    return proposal


def _mutate(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    brief, analysis, design = request.evidence.brief, analyse(request.evidence), request.parents[0].design
    child, terms = _copy(request.parents[0], request), recipe.parse(design.reward)
    if terms is None or rng.random() < 0.2:
        view = observations.subset if rng.random() < 0.3 else observations.augmented
        observation, settings = view(analysis, brief.interface, rng), solvers.perturbed(design.learner, rng)
        rationale = "the parent's reward, with new features and solver settings"
        return dataclasses.replace(child, observation=observation, hyperparameters=settings, rationale=rationale)
    changed = rewards.mutated(terms, analysis, brief.horizon, rng)
    names = ", ".join(sorted({term.name for term in changed} ^ {term.name for term in terms}))
    rationale = f"the parent {'with' if len(changed) > len(terms) else 'without'} {names}"
    weights = {term.name: design.weights[term.name] for term in changed if term.name in design.weights}
    return dataclasses.replace(child, reward=recipe.render(changed), weights=weights, rationale=rationale)


def _rebalance(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Through weights, so that the child needs no compile of its own."""
    parent = request.parents[0]
    weights, curve = parent.design.weights, parent.lanes[0].result.curve
    means = curve[-1].terms if curve else {term.name: 0.0 for term in recipe.parse(parent.design.reward) or []}
    factors = rewards.rebalancing({n: m * weights.get(n, 1.0) for n, m in means.items() if is_summed(n)}, rng)
    return dataclasses.replace(
        _copy(parent, request),
        hyperparameters=solvers.perturbed(parent.design.learner, rng),
        weights=weights | {name: number(weights.get(name, 1.0) * factor) for name, factor in factors.items()},
        rationale="the parent's terms reweighted, signs kept",
    )


def _cross(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    first, second = request.parents
    solver = _copy(request.parents[rng.integers(2)], request)
    ours, theirs = (recipe.weighted(parent.design.reward, parent.design.weights) for parent in request.parents)
    if ours and theirs:
        reward = recipe.render(rewards.crossed(ours, theirs, rng))
        return dataclasses.replace(solver, reward=reward, weights={}, rationale="terms from both parents")
    rationale = "the first parent's reward, with the second's observation and solver"
    return dataclasses.replace(
        _copy(second, request), reward=first.design.reward, weights=first.design.weights, rationale=rationale
    )


def _copy(parent: Entry, request: Request) -> Proposal:
    return Proposal.of(parent.design, request.learners)
