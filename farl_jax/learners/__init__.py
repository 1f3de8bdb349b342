"""Learners, each written for one policy. The population engine adds the lane axis."""

from collections.abc import Mapping
from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.learners.ppo import PPO
from farl_jax.learners.sac import SAC
from farl_jax.records import validated

Learner = PPO | SAC
LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "sac": SAC}


def make_learner(name: str, hyperparameters: Mapping[str, Any], prefix: str = "learner.") -> Learner:
    """A learner from settings that a user or an LLM wrote. Errors name keys under `prefix`."""
    if name not in LEARNERS:
        raise UserError(unknown("learner", name, LEARNERS))
    learner = validated(LEARNERS[name], hyperparameters, prefix)
    learner.check()
    return learner
