"""Draws a learner, its hyperparameters and the domain in which they may be tuned."""

from typing import Any

import numpy as np

from farl_jax.learners import Learner
from farl_jax.learners.off_policy import MANY_ENVIRONMENTS, max_updates
from farl_jax.learners.settings import tunable_settings
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.rewards import log_uniform

# How far each setting moves, where the learner has it. For gamma, the factor applies to 1 - gamma.
_FACTORS = {"learning_rate": 1.6, "tau": 1.8, "entropy_coefficient": 3.0, "action_noise": 1.5}
_HORIZON_FACTOR = 1.8


def learner_for(slot: int, learners: tuple[Learner, ...]) -> Learner:
    """Every other slot goes to the first learner, and the rest to the others in turn."""
    first, *others = learners
    return others[slot // 2 % len(others)] if others and slot % 2 else first


def shared(learner: Learner) -> dict[str, Any]:
    """The settings that belong to the task and the reward, and so carry over to another learner."""
    return {"gamma": learner.gamma, "episode_limit": learner.episode_limit}


def perturbed(learner: Learner, rng: np.random.Generator) -> dict[str, Any]:
    """The learner's settings, with its step size, horizon and exploration each moved by a moderate factor."""

    def moved(value: float, factor: float) -> float:
        return _times(value, log_uniform(rng, 1 / factor, factor))

    settings = tunable_settings(learner)
    changes = {name: moved(settings[name], factor) for name, factor in _FACTORS.items() if name in settings}
    changes["gamma"] = round(1 - moved(1 - learner.gamma, _HORIZON_FACTOR), 5)
    changes["episode_limit"] = round(learner.episode_limit * log_uniform(rng, 0.75, 1.5))
    if learner.replay and learner.envs >= MANY_ENVIRONMENTS:
        changes["updates"] = moved_updates(learner, rng)
    return settings | changes


def moved_updates(learner: Any, rng: np.random.Generator) -> int:
    """Half, as many or twice as many."""
    delay, wanted = getattr(learner, "policy_delay", 1), learner.updates * rng.choice([0.5, 1, 2])
    return delay * max(1, int(min(wanted, max_updates(learner) or 0) // delay))


def domain(template: Learner) -> dict[str, tuple[float, float]]:
    """Half as wide again as the draws, around the budget's own settings."""
    settings = tunable_settings(template)

    def around(value: float, factor: float) -> tuple[float, float]:
        return _times(value, 1 / (1.5 * factor)), _times(value, 1.5 * factor)

    bounds = {name: around(settings[name], factor) for name, factor in _FACTORS.items() if name in settings}
    near, far = around(1 - template.gamma, _HORIZON_FACTOR)
    bounds["gamma"] = round(1 - far, 5), round(1 - near, 5)
    return {name: (low, high) for name, (low, high) in bounds.items() if low < high}


def drawn(learner: Learner, analysis: Analysis, horizon: int, rng: np.random.Generator) -> dict[str, Any]:
    """Settings for a fresh design.

    Where the outcome is a sum over steps, a few discount horizons show all there is to learn. Most designs
    then cut their training episodes there, so that a state with no way out cannot fill their data.
    """
    settings = perturbed(learner, rng)
    accumulates = analysis.graded and any(abs(driver.correlation) > 0.9 for driver in analysis.drivers)
    if accumulates and settings["gamma"] < 1 and rng.random() < 0.85:
        limit = round(log_uniform(rng, 1.2, 3.5) / (1 - settings["gamma"]))
        settings["episode_limit"] = limit if limit < horizon else 0
    return settings


def _times(value: float, factor: float) -> float:
    return min(1.0, float(f"{value * factor:.2g}"))
