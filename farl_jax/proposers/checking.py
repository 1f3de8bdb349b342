"""From a proposal to a design that can train, or to the cause of its refusal."""

from typing import Any, get_args

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration, Novelty
from farl_jax.errors import UserError, unknown
from farl_jax.learners import NOVELTY_PROFILES, Learner, Profile, make_learner, with_network
from farl_jax.learners.off_policy import max_updates
from farl_jax.learners.settings import tunable_names, tunable_settings
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import ProgramError, is_summed
from farl_jax.programs.program import Program
from farl_jax.proposers.coordinates import contrasts, responsive
from farl_jax.proposers.request import Evidence, Proposal, Request
from farl_jax.runs.episodes import Episodes

_GOAL_COORDINATES = 4


def checked_design(proposal: Proposal, request: Request, checker: Checker) -> Design:
    observation = request.observation or proposal.observation
    if observation != RAW_OBSERVATION:
        require(checker, observation, "observe", "the observation program")
    reward = require(checker, proposal.reward, "reward", "the reward program")
    check_weights(proposal.weights, [reward])
    for name, weight in proposal.weights.items():
        if not 0 <= weight < np.inf:
            raise UserError(f"the term {name!r} has the weight {weight}; a weight must keep its term's sign")
    if proposal.prediction:
        check_metric(proposal.prediction.metric, request.evidence)
    if request.fixed_solver:
        return Design(observation, proposal.reward, request.learners[0], proposal.weights)
    exploration = exploration_for(proposal.exploration, request.evidence, reward_size(reward, proposal.weights))
    return Design(observation, proposal.reward, _learner(proposal, request.learners), proposal.weights, exploration)


def require(checker: Checker, source: str, function: str | None, label: str) -> Program:
    """A checked program that defines `function`, if one is named. A refusal starts with `label`."""
    try:
        program = checker.check(source)
    except ProgramError as error:
        raise ProgramError(f"{label}: {error}") from None
    if function and not {"observe": program.width, "reward": program.terms}[function]:
        raise ProgramError(f"{label}: it does not define `{function}`")
    return program


def check_weights(weights: dict[str, float], rewards: list[Program]) -> None:
    terms = sorted({name for program in rewards for name in program.terms if is_summed(name)})
    for name in weights:
        if name not in terms:
            raise UserError(unknown("summed term", name, terms))


def check_metric(metric: str, evidence: Evidence) -> None:
    if metric not in evidence.description.metrics:
        raise UserError(unknown("metric", metric, evidence.description.metrics))


def reward_size(reward: Program, weights: dict[str, float]) -> float:
    """What a step pays under random actions, in size. A rare bonus counts for a twentieth of itself."""
    sizes = {name: max(abs(mean), abs(low) / 20, abs(high) / 20) for name, (low, mean, high) in reward.terms.items()}
    return float(f"{sum(size * weights.get(n, 1.0) for n, size in sizes.items() if is_summed(n)):.2g}") or 0.1


def exploration_for(profile: Any, evidence: Evidence, weight: float) -> Exploration:
    """Novelty is over the coordinates that actions move; targeted, over those that mark the better episodes."""
    if profile not in get_args(Profile):
        raise UserError(unknown("exploration", profile, get_args(Profile)))
    if profile not in NOVELTY_PROFILES:
        return Exploration(profile)
    probe, marked = evidence.probe, []
    if profile == "targeted_novelty":
        marked = contrasts(Episodes.joined([probe, evidence.sensed]) if evidence.sensed else probe, _GOAL_COORDINATES)
    coordinates = [contrast.coordinate for contrast in marked] or responsive(probe, evidence.description.interface)
    scales = (
        float(f"{scale:.2g}") or 1.0 for scale in probe.next_obs[:, coordinates].std(axis=0, dtype=float).round(6)
    )
    return Exploration(profile, Novelty(weight, tuple(coordinates), tuple(scales)))


def _learner(proposal: Proposal, learners: tuple[Learner, ...]) -> Learner:
    templates = {learner.name: learner for learner in learners}
    if proposal.learner not in templates:
        raise UserError(unknown("learner", proposal.learner, templates))
    template = with_network(templates[proposal.learner], proposal.network)

    def with_settings(settings: dict[str, Any]) -> Learner:
        for name in settings:
            if name not in tunable_names(template):
                raise UserError(unknown(f"hyperparameter of {template.name}", name, tunable_names(template)))
        learner = make_learner(template, settings, "")
        if (limit := max_updates(template)) and settings.get("updates", 0) > limit:
            raise UserError(f"updates must be at most {limit}, not {settings['updates']}")
        return learner

    real = [name for name, value in tunable_settings(template).items() if isinstance(value, float)]
    for name, (low, high) in proposal.domain.items():
        if name not in real:
            raise UserError(unknown(f"real-valued hyperparameter of {template.name}", name, real))
        if not low < high:
            raise UserError(f"the domain of {name} must run from a lower to a higher value, not from {low} to {high}")
        for bound in (low, high):
            with_settings({name: bound})
    return with_settings(proposal.hyperparameters)
