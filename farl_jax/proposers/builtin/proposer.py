"""The built-in proposer, with a function for each operator that a request can name.

Each of these functions takes the request, the proposal's index within it (`slot`) and a random generator, and returns
one proposal. `_WRITERS` maps the operators to them.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from farl_jax.learners import NOVELTY_PROFILES
from farl_jax.programs.contract import MAX_TERMS, is_summed
from farl_jax.proposers.builtin import diagnosis, limits, observations, recipe, rewards, rhythms, solvers
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.exploration import visit_counts
from farl_jax.proposers.builtin.features import round_significant
from farl_jax.proposers.builtin.lessons import apply_finding
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.request import Operator, Proposal, Repair, Request
from farl_jax.runs.entries import Entry, Refusal

_NOVELTY_SIZE = 10.0  # The usual bonus for a first visit. It falls to 1 by the hundredth.


class BuiltinProposer:
    """A `Proposer` that draws designs from statistics of the evidence. The same request always gets the same answer."""

    repairs = 2

    def propose(self, requests: Sequence[Request]) -> list[list[Proposal | Refusal]]:
        return [answer(request) for request in requests]

    def diagnose(self, requests: Sequence[DiagnosisRequest]) -> list[list[Suggestion | Refusal]]:
        return [list(diagnosis.diagnose(inquiry)) for inquiry in requests]


def answer(request: Request) -> list[Proposal | Refusal]:
    """Return the proposals for one request. A design that was refused as a repeat is replaced by a new draw."""
    if request.repair and not request.repair.repeated:
        return [_flip_reversed_terms(request.repair)]
    write = _WRITERS[request.operator]
    rngs = (np.random.default_rng([*request.seed, slot]) for slot in range(request.count))
    drawn = (_with_clock(write(request, slot, rng), request, rng) for slot, rng in enumerate(rngs))
    return [_with_prediction_and_domain(proposal, request) for proposal in drawn]


def _with_clock(proposal: Proposal, request: Request, rng: np.random.Generator) -> Proposal:
    """Let the policy see the clock of a rhythm that it is paid for. If the observation is fixed, drop that term."""
    rhythm, terms = analyse(request.evidence).rhythm, recipe.parse(proposal.reward) or []
    others = [term for term in terms if term.name != rhythms.NAME]
    if not rhythm or others == terms or rhythm.clock in (request.observation or proposal.observation):
        return proposal
    if not request.observation:
        return _with_new_observation(proposal, request, rng)
    weights = {name: weight for name, weight in proposal.weights.items() if name != rhythms.NAME}
    return dataclasses.replace(proposal, reward=recipe.render(others), weights=weights)


def _with_prediction_and_domain(proposal: Proposal, request: Request) -> Proposal:
    """Add the reward's prediction record, and the bounds within which the hyperparameters may be tuned."""
    template = next((learner for learner in request.learners if learner.name == proposal.learner), None)
    terms = recipe.parse(proposal.reward)
    prediction = rewards.prediction(terms) if terms else None
    return dataclasses.replace(proposal, prediction=prediction, domain=solvers.domain(template) if template else {})


def _flip_reversed_terms(repair: Repair) -> Proposal | Refusal:
    """Repair a reversed reward by negating the terms at fault. No other fault can be repaired."""
    if not (repair.reversed_terms and (terms := recipe.parse(repair.proposal.reward))):
        return Refusal("the built-in proposer can repair only a reversed reward of its own")
    flipped = [term._replace(weight=-term.weight) if term.name in repair.reversed_terms else term for term in terms]
    return dataclasses.replace(repair.proposal, reward=recipe.render(flipped))


def _fresh(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Draw a design from scratch. Most get derived features, and some a bonus for rare states."""
    analysis = analyse(request.evidence)
    terms, learner = rewards.fresh(analysis, rng), solvers.learner_for(slot, request.learners)
    proposal = Proposal(
        reward=recipe.render(terms),
        learner=learner.name,
        hyperparameters=solvers.draw_hyperparameters(learner, analysis, terms, rng),
        rationale=f"drawn from the evidence so far, led by {terms[0].name}",
    )
    if rng.random() < (0.7 if analysis.pairs or analysis.hides_momentum else 0.4):
        proposal = _with_new_observation(proposal, request, rng)
    if rng.random() < (0.5 if analysis.blind else 0.1):
        proposal = _with_visit_counts(proposal, request, rng)
    for lesson in request.evidence.lessons:
        # Some designs are left without the lesson's change, so that they can show if it does not help here.
        if rng.random() < 0.7:
            proposal = apply_finding(proposal, lesson) or proposal
    return proposal


def _mutate(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Change one part of the parent: a few of its reward's terms, its whole reward, its observation or its exploration.

    A reward that this proposer did not write is kept, unless the request fixes the observation.
    """
    parent, child, choice = request.parents[0], _copy(request.parents[0], request), rng.random()
    if request.observation:
        return _one_term(request, slot, rng)
    if adjusted := _for_limits(child, request, rng):
        return adjusted
    if rng.random() < 0.6 and (further := _advance(child, request, rng)):
        return further
    if recipe.parse(child.reward) is None or choice < 0.25:
        settings, rationale = solvers.perturbed(parent.design.learner, rng), "the parent's reward, with new features"
        child = dataclasses.replace(child, hyperparameters=settings, rationale=f"{rationale} and solver settings")
        return _with_new_observation(child, request, rng)
    if choice < 0.35 and child.exploration in NOVELTY_PROFILES:
        return dataclasses.replace(child, exploration="native", rationale="the parent without its novelty bonus")
    if choice < 0.35:
        return _with_visit_counts(dataclasses.replace(child, rationale="the parent with a novelty bonus"), request, rng)
    if choice < 0.55:
        reward = recipe.render(rewards.fresh(analyse(request.evidence), rng))
        return dataclasses.replace(child, reward=reward, weights={}, rationale="the parent with a new reward")
    return _one_term(request, slot, rng)


def _for_limits(child: Proposal, request: Request, rng: np.random.Generator) -> Proposal | None:
    """Adjust the terms for the evaluator's limits: usually if the parent breaks one, and otherwise sometimes."""
    analysis, parent = analyse(request.evidence), request.parents[0]
    if not (analysis.levers and (terms := recipe.weighted(child.reward, child.weights))):
        return None
    changed = limits.adjusted(terms, parent, analysis, rng)[:MAX_TERMS]
    if changed == terms or rng.random() > (0.7 if parent.violation else 0.25):
        return None
    broken = ", ".join(parent.broken_limits)
    rationale = f"the parent with {f'more weight on {broken}' if broken else 'less weight on its limits'}"
    return dataclasses.replace(child, reward=recipe.render(changed), weights={}, rationale=rationale)


def _advance(child: Proposal, request: Request, rng: np.random.Generator) -> Proposal | None:
    """Redraw the reward from the first subgoal on that the parent seldom reaches.

    Return None if the parent usually reaches none or succeeds, or if this proposer did not write its reward.
    """
    analysis, parent = analyse(request.evidence), request.parents[0]
    points = [point for result in parent.results for point in result.curve[-2:] if point.episodes]
    usual = [
        bool(points) and np.mean([point.milestones.get(subgoal.name, 0) for point in points]) > 0.5
        for subgoal in analysis.subgoals
    ]
    mastered, terms = [*usual, False].index(False), recipe.weighted(child.reward, child.weights)
    if not (terms and mastered) or (all(usual) and analysis.success_rate):
        return None
    reward = recipe.render(rewards.advanced(terms, mastered, analysis, rng)[:MAX_TERMS])
    rationale = f"the parent with new terms for what follows {analysis.subgoals[mastered - 1].name}"
    return dataclasses.replace(child, reward=reward, weights={}, rationale=rationale)


def _with_new_observation(proposal: Proposal, request: Request, rng: np.random.Generator) -> Proposal:
    interface = request.evidence.description.interface
    observation = observations.draw(analyse(request.evidence), interface, proposal.reward, rng)
    return dataclasses.replace(proposal, observation=observation)


def _with_visit_counts(proposal: Proposal, request: Request, rng: np.random.Generator) -> Proposal:
    novelty = visit_counts(analyse(request.evidence), _NOVELTY_SIZE, rng)
    return dataclasses.replace(proposal, exploration="novelty", novelty=novelty)


def _one_term(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Add or drop one of the parent's reward terms, or draw a fresh design if its reward cannot be parsed."""
    return _add_or_drop_term(_copy(request.parents[0], request), request, rng) or _fresh(request, slot, rng)


def _add_or_drop_term(child: Proposal, request: Request, rng: np.random.Generator) -> Proposal | None:
    """Return the proposal with one reward term added or dropped, or None if this proposer did not write its reward."""
    if (terms := recipe.parse(child.reward)) is None:
        return None
    changed = rewards.mutated(terms, analyse(request.evidence), rng)
    names = ", ".join(sorted({term.name for term in changed} ^ {term.name for term in terms}))
    rationale = f"the parent {'with' if len(changed) > len(terms) else 'without'} {names}"
    reward = recipe.render(changed)
    weights = {term.name: child.weights[term.name] for term in recipe.parse(reward) or [] if term.name in child.weights}
    return dataclasses.replace(
        child, reward=reward, weights=weights, rationale=rationale if names else "the parent, reweighted"
    )


def _reflect(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Start afresh if the parent is no better than random actions, and otherwise change its terms or its weights."""
    if request.parents[0].score <= request.evidence.probe.outcome.mean():
        return _fresh(request, slot, rng)
    if adjusted := _for_limits(_copy(request.parents[0], request), request, rng):
        return adjusted
    return (_one_term if rng.random() < 0.5 else _rebalance)(request, slot, rng)


def _unlike(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Draw four fresh designs, and return the one whose terms differ most from the closest design in the request."""

    def names(reward: str) -> set[str]:
        return {term.name for term in recipe.parse(reward) or []}

    shown = [names(entry.design.reward) for entry in (*request.parents, *request.others)]
    drawn = [_fresh(request, slot, rng) for _ in range(4)]
    return max(drawn, key=lambda proposal: min(len(names(proposal.reward) ^ other) for other in shown))


def _evolve(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Cross the parents, and then add or drop a reward term one to three times."""
    child = _cross(request, slot, rng)
    # The terms of a reward that this proposer did not write cannot be edited, so change the observation instead.
    if recipe.parse(child.reward) is None:
        return _with_new_observation(dataclasses.replace(child, rationale="a cross, with new features"), request, rng)
    for _ in range(rng.integers(1, 4)):
        child = _add_or_drop_term(child, request, rng) or child
    return dataclasses.replace(child, rationale="terms from both parents, and then up to three changes")


def _codesign(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Improve the parent as `_reflect` does, and half of the time also draw a new observation program."""
    child = _reflect(request, slot, rng)
    return _with_new_observation(child, request, rng) if rng.random() < 0.5 else child


def _rebalance(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Reweight the parent's terms and perturb its hyperparameters. The programs are unchanged, so nothing compiles."""
    parent = request.parents[0]
    weights, curve = parent.design.weights, parent.lanes[0].result.curve
    means = curve[-1].terms if curve else {term.name: 0.0 for term in recipe.parse(parent.design.reward) or []}
    factors = rewards.rebalancing({n: m * weights.get(n, 1.0) for n, m in means.items() if is_summed(n)}, rng)
    return dataclasses.replace(
        _copy(parent, request),
        hyperparameters=solvers.perturbed(parent.design.learner, rng),
        weights=weights
        | {name: round_significant(weights.get(name, 1.0) * factor) for name, factor in factors.items()},
        rationale="the parent's terms reweighted, signs kept",
    )


def _cross(request: Request, slot: int, rng: np.random.Generator) -> Proposal:
    """Mix the terms of both parents' rewards, and take the rest of the design from one of them.

    If either reward cannot be parsed, the first parent's reward is combined with the rest of the second's design.
    """
    first, second = pair = request.parents[0], request.parents[-1]
    base = _copy(pair[rng.integers(2)], request)
    first_terms, second_terms = (recipe.weighted(parent.design.reward, parent.design.weights) for parent in pair)
    if first_terms and second_terms:
        reward = recipe.render(rewards.crossed(first_terms, second_terms, rng))
        return dataclasses.replace(base, reward=reward, weights={}, rationale="terms from both parents")
    rationale = "the first parent's reward, with the second's observation and solver"
    return dataclasses.replace(
        _copy(second, request), reward=first.design.reward, weights=first.design.weights, rationale=rationale
    )


def _copy(parent: Entry, request: Request) -> Proposal:
    return dataclasses.replace(Proposal.of(parent.design, request.learners), novelty=parent.design.exploration.novelty)


_WRITERS: dict[Operator, Callable[[Request, int, np.random.Generator], Proposal]] = {
    "fresh": _fresh,
    "mutate": _mutate,
    "rebalance": _rebalance,
    "cross": _cross,
    "reflect": _reflect,
    "explore": _unlike,
    "guard": _rebalance,
    "evolve": _evolve,
    "one_term": _one_term,
    "follow": _reflect,
    "differ": _unlike,
    "codesign": _codesign,
}
