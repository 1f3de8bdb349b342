"""Learning algorithms. Each is written for one policy, and the population engine adds the lane axis."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.learners.a2c import A2C
from farl_jax.learners.base import NOVELTY_PROFILES, Learner, MlpPolicy, Profile, SearchRange
from farl_jax.learners.dqn import DQN
from farl_jax.learners.experience import Experience, ReplayBatch, for_actor, for_critic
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
    "for_actor",
    "for_critic",
    "run_updates",
    "static_field",
]

LEARNERS: dict[str, type[Learner]] = {kind.name: kind for kind in (PPO, A2C, SAC, TD3, DDPG, DQN)}
# The network sizes among which a search chooses. `with_network_size` defines them.
NETWORK_SIZES = ("default", "wide", "narrow", "deep")
LearnerLike = str | Learner | type[Learner]


def find_learner(learner: LearnerLike) -> Learner | type[Learner]:
    """Return the class or the object that a built-in name or `package.module:Name` stands for."""
    if isinstance(learner, str) and not is_reference(learner) and learner not in LEARNERS:
        raise UserError(f"{unknown('learner', learner, LEARNERS)} Or give your own as package.module:Name.")
    resolved = (LEARNERS.get(learner) or resolve(learner)) if isinstance(learner, str) else learner
    if not (isinstance(resolved, Learner) or (isinstance(resolved, type) and issubclass(resolved, Learner))):
        raise UserError(f"the learner {learner!r:.100} must be a subclass or an instance of farl_jax.learners.Learner")
    return resolved


def make_learner(given: LearnerLike, hyperparameters: Mapping[str, Any] = {}, prefix: str = "learner.") -> Learner:
    """Return a learner whose hyperparameters have been checked.

    Args:
        given: A learner, its class, a built-in learner's name, or `package.module:Name`.
        hyperparameters: Changes to its hyperparameters, as a user or an LLM wrote them.
        prefix: What error messages put before a hyperparameter's name.
    """
    resolved = find_learner(given)
    learner_class, values = (resolved, {}) if isinstance(resolved, type) else (type(resolved), field_values(resolved))
    types = typing.get_type_hints(learner_class)
    for name in tunable_names(learner_class):
        if types[name] not in (float, int, bool):
            raise UserError(
                f"{learner_class.__name__}.{name} is not a float, int or bool, so declare it with `static_field`"
            )
    learner = validated(learner_class, values | dict(hyperparameters), prefix)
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


def with_network_size(template: Learner, network: str) -> Learner:
    """Return the template with its hidden layers resized as one of the `NETWORK_SIZES` says.

    `wide` doubles the widths, `narrow` halves them, `deep` repeats the last layer and `default` changes nothing.
    """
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


def network_size_of(learner: Learner, template: Learner) -> str:
    """Return the name in `NETWORK_SIZES` that gives the template the learner's hidden layers, or `default` if none
    does.
    """
    return next(
        (name for name in NETWORK_SIZES if with_network_size(template, name).hidden == learner.hidden), "default"
    )
