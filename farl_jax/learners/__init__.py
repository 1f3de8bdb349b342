"""Learning algorithms. Each is written for one policy, and the population engine adds the lane axis."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.learners.a2c import A2C
from farl_jax.learners.base import NOVELTY_PROFILES, Learner, MlpPolicy, Profile, SearchRange
from farl_jax.learners.dqn import DQN
from farl_jax.learners.experience import Experience, ReplayBatch
from farl_jax.learners.off_policy import OffPolicyLearner, run_updates
from farl_jax.learners.ppo import PPO
from farl_jax.learners.sac import SAC
from farl_jax.learners.settings import static_field, tunable_names
from farl_jax.learners.td3 import DDPG, TD3
from farl_jax.records import validated
from farl_jax.references import field_values, is_reference, reference_to, resolve
from farl_jax.tasks.interface import Actions, Discrete

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Experience",
    "Learner",
    "MlpPolicy",
    "OffPolicyLearner",
    "ReplayBatch",
    "SearchRange",
    "run_updates",
    "static_field",
]

LEARNERS: dict[str, type[Learner]] = {kind.name: kind for kind in (PPO, A2C, SAC, TD3, DDPG, DQN)}
NETWORKS = ("default", "wide", "narrow", "deep")
LearnerLike = str | Learner | type[Learner]


def find_learner(given: LearnerLike) -> Learner | type[Learner]:
    """Return the class or the object that a built-in name or `package.module:Name` stands for."""
    if isinstance(given, str) and not is_reference(given) and given not in LEARNERS:
        raise UserError(f"{unknown('learner', given, LEARNERS)} Or give your own as package.module:Name.")
    found = (LEARNERS.get(given) or resolve(given)) if isinstance(given, str) else given
    if not (isinstance(found, Learner) or (isinstance(found, type) and issubclass(found, Learner))):
        raise UserError(f"the learner {given!r:.100} is no subclass of farl_jax.learners.Learner, nor an object of one")
    return found


def make_learner(given: LearnerLike, hyperparameters: Mapping[str, Any] = {}, prefix: str = "learner.") -> Learner:
    """Return a learner whose hyperparameters have been checked.

    Args:
        given: A learner, its class, a built-in learner's name, or `package.module:Name`.
        hyperparameters: Changes to its hyperparameters, as a user or an LLM wrote them.
        prefix: What error messages put before a hyperparameter's name.
    """
    found = find_learner(given)
    kind, values = (found, {}) if isinstance(found, type) else (type(found), field_values(found))
    types = typing.get_type_hints(kind)
    for name in tunable_names(kind):
        if types[name] not in (float, int, bool):
            raise UserError(f"{kind.__name__}.{name} is no float, int or bool, so declare it with `static_field`")
    learner = validated(kind, values | dict(hyperparameters), prefix)
    learner.check()
    return learner


def stored_name(learner: Learner) -> str:
    """Return the text from which `make_learner` finds the learner's class again."""
    return learner.name if LEARNERS.get(learner.name) is type(learner) else reference_to(type(learner))


def learners_for(actions: Actions) -> tuple[str, ...]:
    """Return the built-in learners that support these actions, in the order in which a search tries them."""
    if isinstance(actions, Discrete):
        return ("ppo", "dqn", "a2c", "sac")
    return ("sac", "td3", "ppo", "ddpg", "a2c")


def profile_has_effect(learner: Learner, profile: Profile, steps: int) -> bool:
    """Tell whether an exploration profile changes a training of `steps` steps at all."""
    return profile in NOVELTY_PROFILES or learner.with_profile(profile, steps) != learner.with_profile("native", steps)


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
    # A Flax module replaces the hidden layers, so their sizes would change nothing.
    return dataclasses.replace(template, hidden=hidden[network]) if template.network is None else template


def network_of(learner: Learner, template: Learner) -> str:
    return next((name for name in NETWORKS if with_network(template, name).hidden == learner.hidden), "default")
