"""Chooses a design's learner for the built-in proposer, and draws its hyperparameters.

The FARL paper calls a learner with its hyperparameters a solver.
"""

from typing import Any

import numpy as np

from farl_jax.learners import Learner
from farl_jax.learners.off_policy import MANY_ENVIRONMENTS, max_updates
from farl_jax.learners.settings import tunable_settings
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.holding import CARRYING
from farl_jax.proposers.builtin.recipe import Term
from farl_jax.proposers.builtin.terms import log_uniform

# The largest factor by which a draw multiplies or divides each hyperparameter, if the learner has it.
_FACTORS = {"learning_rate": 1.6, "tau": 1.8, "entropy_coefficient": 3.0, "action_noise": 1.5}
# The same for 1 - gamma, which is the inverse of the discount horizon.
_HORIZON_FACTOR = 1.8


def learner_for(slot: int, learners: tuple[Learner, ...]) -> Learner:
    """Return the learner for proposal number `slot`: the first, or in every fourth slot one of the others in turn."""
    first, *others = learners
    return others[slot // 4 % len(others)] if others and slot % 4 == 3 else first


def transferable_settings(learner: Learner) -> dict[str, Any]:
    """Return the hyperparameters that depend on the task and the reward, and so also suit another learner."""
    return {"gamma": learner.gamma, "episode_limit": learner.episode_limit}


def perturbed(learner: Learner, rng: np.random.Generator) -> dict[str, Any]:
    """Return the learner's hyperparameters, with some of them multiplied by moderate random factors.

    These are the ones in `_FACTORS`, the discount horizon, the episode limit and, for an off-policy learner with many
    environments, the number of gradient updates per rollout. With few environments, more would be too slow.
    """

    def perturb(value: float, factor: float) -> float:
        return _scaled(value, log_uniform(rng, 1 / factor, factor))

    settings = tunable_settings(learner)
    changes = {name: perturb(settings[name], factor) for name, factor in _FACTORS.items() if name in settings}
    changes["gamma"] = round(1 - perturb(1 - learner.gamma, _HORIZON_FACTOR), 5)
    changes["episode_limit"] = round(learner.episode_limit * log_uniform(rng, 0.75, 1.5))
    if learner.replay and learner.envs >= MANY_ENVIRONMENTS:
        changes["updates"] = moved_updates(learner, rng)
    return settings | changes


def moved_updates(learner: Any, rng: np.random.Generator) -> int:
    """Draw half, the same or twice the number of updates, within `max_updates` and as a multiple of `policy_delay`."""
    delay, wanted = getattr(learner, "policy_delay", 1), learner.updates * rng.choice([0.5, 1, 2])
    return delay * max(1, int(min(wanted, max_updates(learner) or 0) // delay))


def domain(template: Learner) -> dict[str, tuple[float, float]]:
    """Return the range in which the search may later tune each hyperparameter.

    `template` is the learner as the budget sets it up. The ranges lie around its values, and are wider than those of
    `perturbed` by a factor of 1.5.
    """
    settings = tunable_settings(template)

    def around(value: float, factor: float) -> tuple[float, float]:
        return _scaled(value, 1 / (1.5 * factor)), _scaled(value, 1.5 * factor)

    bounds = {name: around(settings[name], factor) for name, factor in _FACTORS.items() if name in settings}
    lowest, highest = around(1 - template.gamma, _HORIZON_FACTOR)
    bounds["gamma"] = round(1 - highest, 5), round(1 - lowest, 5)
    return {name: (low, high) for name, (low, high) in bounds.items() if low < high}


def draw_hyperparameters(
    learner: Learner, analysis: Analysis, terms: list[Term], rng: np.random.Generator
) -> dict[str, Any]:
    """Draw the hyperparameters of a fresh design.

    If the outcome is a sum over steps, an episode of a few discount horizons shows all that there is to learn. Most
    designs then truncate their training episodes at that length, so that a state from which the policy cannot recover
    does not fill their training data. An `episode_limit` of 0 means the task's own.

    If the reward's `terms` pay in every step for carrying, a short discount horizon is enough, and is learned sooner.
    """
    settings, horizon = perturbed(learner, rng), analysis.horizon
    if terms[0].name == CARRYING:
        settings["gamma"] = min(settings["gamma"], max(0.8, round(1 - log_uniform(rng, 5, 10) / horizon, 3)))
    # A sum over steps shows as an outcome that is not just 0 or 1, and that closely follows some signal which is itself
    # summed over the episode, such as a velocity. `drivers` are such signals, with their correlation to the outcome.
    accumulates = analysis.graded and any(abs(driver.correlation) > 0.9 for driver in analysis.drivers)
    if accumulates and settings["gamma"] < 1 and rng.random() < 0.85:
        limit = round(log_uniform(rng, 3, 6) / (1 - settings["gamma"]))
        settings["episode_limit"] = limit if limit < horizon else 0
    return settings


def _scaled(value: float, factor: float) -> float:
    """Return the product, rounded to two significant digits and capped at 1."""
    return min(1.0, float(f"{value * factor:.2g}"))
