"""Learners, each written for one policy. The population engine adds the lane axis."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.learners.a2c import A2C
from farl_jax.learners.dqn import DQN
from farl_jax.learners.ppo import PPO
from farl_jax.learners.sac import SAC
from farl_jax.learners.td3 import DDPG, TD3
from farl_jax.records import validated
from farl_jax.tasks.interface import Actions, Discrete

Learner = PPO | A2C | SAC | TD3 | DQN
LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "a2c": A2C, "sac": SAC, "td3": TD3, "ddpg": DDPG, "dqn": DQN}
NETWORKS = ("default", "wide", "narrow", "deep")


def make_learner(name: str, hyperparameters: Mapping[str, Any], prefix: str = "learner.") -> Learner:
    """A learner from settings that a user or an LLM wrote. Errors name keys under `prefix`."""
    if name not in LEARNERS:
        raise UserError(unknown("learner", name, LEARNERS))
    learner = validated(LEARNERS[name], hyperparameters, prefix)
    learner.check()
    return learner


def learners_for(actions: Actions) -> tuple[str, ...]:
    """The learners that can take these actions, in the order in which a search tries them."""
    if isinstance(actions, Discrete):
        return ("ppo", "dqn", "a2c", "sac")
    return ("sac", "td3", "ppo", "ddpg", "a2c")


def check_actions(name: str, actions: Actions) -> None:
    if name not in learners_for(actions):
        kind = "discrete" if isinstance(actions, Discrete) else "continuous"
        raise UserError(
            f"{name} cannot take this task's {kind} actions; choose from {', '.join(learners_for(actions))}"
        )


def with_network(template: Learner, network: str) -> Learner:
    """The template with its layers doubled in width, halved, or with the last one repeated."""
    sizes = template.hidden
    hidden = {
        "default": sizes,
        "wide": tuple(min(4096, 2 * size) for size in sizes),
        "narrow": tuple(max(1, size // 2) for size in sizes),
        "deep": (*sizes, sizes[-1])[:8],
    }
    if network not in hidden:
        raise UserError(unknown("network", network, hidden))
    return dataclasses.replace(template, hidden=hidden[network])


def network_of(learner: Learner, template: Learner) -> str:
    return next((name for name in NETWORKS if with_network(template, name).hidden == learner.hidden), "default")
