"""Draws a learner and its hyperparameters."""

from typing import Any

import numpy as np

from farl_jax.learners import SAC, Learner
from farl_jax.learners.settings import tunable
from farl_jax.proposers.builtin.analysis import Analysis
from farl_jax.proposers.builtin.rewards import log_uniform
from farl_jax.tasks.interface import Actions, Box


def learner_for(slot: int, learners: tuple[Learner, ...], actions: Actions) -> Learner:
    """Three slots in four go to SAC for continuous actions and to PPO for discrete ones; the fourth, to the other."""
    first, *others = sorted(learners, key=lambda learner: isinstance(learner, SAC) != isinstance(actions, Box))
    return others[0] if others and slot % 4 == 3 else first


def settings_of(learner: Learner) -> dict[str, Any]:
    return {name: getattr(learner, name) for name in tunable(learner)}


def perturbed(learner: Learner, rng: np.random.Generator) -> dict[str, Any]:
    """The learner's settings, with its step size, horizon and exploration each moved by a moderate factor."""

    def moved(value: float, factor: float) -> float:
        return min(1.0, float(f"{value * log_uniform(rng, 1 / factor, factor):.2g}"))

    changes = {
        "learning_rate": moved(learner.learning_rate, 1.6),
        "gamma": round(1 - moved(1 - learner.gamma, 1.8), 5),
    }
    if isinstance(learner, SAC):
        changes["tau"] = moved(learner.tau, 1.8)
    else:
        changes["entropy_coefficient"] = moved(learner.entropy_coefficient, 3.0)
    changes["episode_limit"] = round(learner.episode_limit * log_uniform(rng, 0.75, 1.5))
    return settings_of(learner) | changes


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
