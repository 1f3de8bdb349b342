"""Checks a proposal and turns it into a design that can train.

A failed check raises a `UserError`. `CheckedProposer` sends its message back to the proposer as the cause of refusal.
"""

from typing import Any, get_args

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration, Novelty
from farl_jax.errors import UserError, unknown
from farl_jax.learners import NOVELTY_PROFILES, Learner, Profile, make_learner, with_network_size
from farl_jax.learners.off_policy import max_updates
from farl_jax.learners.settings import tunable_names, tunable_settings
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import ProgramError, is_summed
from farl_jax.programs.program import Program
from farl_jax.proposers.coordinates import contrasts, responsive
from farl_jax.proposers.request import Evidence, Proposal, Request
from farl_jax.records import validated
from farl_jax.runs.episodes import Episodes

# The maximum number of observation coordinates over which the profile `targeted_novelty` measures novelty.
_GOAL_COORDINATES = 4


def checked_design(proposal: Proposal, request: Request, checker: Checker) -> Design:
    """Return the design that a proposal describes, after checking its programs, weights, learner and exploration."""
    observation = request.observation or proposal.observation
    if observation != RAW_OBSERVATION:
        require_program(checker, observation, "observe", "the observation program")
    reward = require_program(checker, proposal.reward, "reward", "the reward program")
    check_weights(proposal.weights, [reward])
    for name, weight in proposal.weights.items():
        if not 0 <= weight < np.inf:
            raise UserError(f"the term {name!r} has the weight {weight}; a weight must keep its term's sign")
    if proposal.prediction:
        check_metric(proposal.prediction.metric, request.evidence)
    if request.fixed_learner:
        return Design(observation, proposal.reward, request.learners[0], proposal.weights)
    exploration = exploration_for(proposal.exploration, request.evidence, reward_size(reward, proposal.weights))
    if exploration.novelty and proposal.novelty:
        exploration = Exploration(exploration.profile, _checked_novelty(proposal.novelty, request.evidence))
    return Design(observation, proposal.reward, _learner(proposal, request.learners), proposal.weights, exploration)


def require_program(checker: Checker, source: str, function: str | None, label: str) -> Program:
    """Check a program and return it. It must define `function` (`observe` or `reward`), unless that is None.

    The message of the `ProgramError` for a refused program starts with `label`.
    """
    try:
        program = checker.check(source)
    except ProgramError as error:
        raise ProgramError(f"{label}: {error}") from None
    if function and not {"observe": program.width, "reward": program.terms}[function]:
        raise ProgramError(f"{label}: it does not define `{function}`")
    return program


def check_weights(weights: dict[str, float], rewards: list[Program]) -> None:
    """Raise a `UserError` for a weight whose name is not a summed term of any of the reward programs."""
    terms = sorted({name for program in rewards for name in program.terms if is_summed(name)})
    for name in weights:
        if name not in terms:
            raise UserError(unknown("summed term", name, terms))


def check_metric(metric: str, evidence: Evidence) -> None:
    """Raise a `UserError` unless a prediction on this task can be about `metric`."""
    if metric not in evidence.description.metrics:
        raise UserError(unknown("metric", metric, evidence.description.metrics))


def reward_size(reward: Program, weights: dict[str, float]) -> float:
    """Return the typical magnitude of the weighted reward per step under random actions, or 0.1 if that is zero.

    A term counts for at least a twentieth of its extreme value, so that a rare bonus is not overlooked. The result is
    used to scale the novelty bonus.
    """
    sizes = {name: max(abs(mean), abs(low) / 20, abs(high) / 20) for name, (low, mean, high) in reward.terms.items()}
    return float(f"{sum(size * weights.get(n, 1.0) for n, size in sizes.items() if is_summed(n)):.2g}") or 0.1


def exploration_for(profile: Any, evidence: Evidence, weight: float) -> Exploration:
    """Return the exploration settings for a profile's name. `weight` is the largest novelty bonus per step.

    The profile `novelty` measures novelty over the observation coordinates that respond to actions. `targeted_novelty`
    uses those that distinguish better episodes from worse ones, if there are any. Each coordinate is scaled by its
    standard deviation in the probe.
    """
    if profile not in get_args(Profile):
        raise UserError(unknown("exploration", profile, get_args(Profile)))
    if profile not in NOVELTY_PROFILES:
        return Exploration(profile)
    probe, targets = evidence.probe, []
    if profile == "targeted_novelty":
        targets = contrasts(
            Episodes.concatenate([probe, evidence.sensed]) if evidence.sensed else probe, _GOAL_COORDINATES
        )
    coordinates = [contrast.coordinate for contrast in targets] or responsive(probe, evidence.description.interface)
    scales = (
        float(f"{scale:.2g}") or 1.0 for scale in probe.next_obs[:, coordinates].std(axis=0, dtype=float).round(6)
    )
    return Exploration(profile, Novelty(weight, tuple(coordinates), tuple(scales)))


def _checked_novelty(novelty: Novelty, evidence: Evidence) -> Novelty:
    novelty, size = validated(Novelty, vars(novelty), "novelty."), evidence.description.interface.size
    if max(novelty.coordinates) >= size:
        raise UserError(f"novelty.coordinates has {max(novelty.coordinates)}, but the observation has {size} values")
    return novelty


def _learner(proposal: Proposal, learners: tuple[Learner, ...]) -> Learner:
    """Return the proposal's learner, after checking its hyperparameters and the bounds for tuning them."""
    templates = {learner.name: learner for learner in learners}
    if proposal.learner not in templates:
        raise UserError(unknown("learner", proposal.learner, templates))
    template = with_network_size(templates[proposal.learner], proposal.network)

    def with_hyperparameters(settings: dict[str, Any]) -> Learner:
        for name in settings:
            if name not in tunable_names(template):
                raise UserError(unknown(f"hyperparameter of {template.name}", name, tunable_names(template)))
        learner = make_learner(template, settings, "")
        if (limit := max_updates(template)) and settings.get("updates", 0) > limit:
            raise UserError(f"updates must be at most {limit}, not {settings['updates']}")
        return learner

    real_valued = [name for name, value in tunable_settings(template).items() if isinstance(value, float)]
    for name, (low, high) in proposal.domain.items():
        if name not in real_valued:
            raise UserError(unknown(f"real-valued hyperparameter of {template.name}", name, real_valued))
        if not low < high:
            raise UserError(f"the domain of {name} must run from a lower to a higher value, not from {low} to {high}")
        for bound in (low, high):
            with_hyperparameters({name: bound})
    return with_hyperparameters(proposal.hyperparameters)
