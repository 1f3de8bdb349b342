"""Builds inputs for unit tests of your own reward and observation programs.

You call your functions on them in your own process, directly or under `jit` or `vmap`:

    step = testing.make_step("ant", next_obs={"velocity": [2.0, 0.0, 0.0]})
    assert jax.jit(reward)(step)["forward"] == 2.0
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.programs.contract import Step, as_step, as_terms, is_summed
from farl_jax.programs.episode_memory import as_memory
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.loading import TaskLike, load_for_host
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.rollouts import random_rollouts

__all__ = ["Observation", "Step", "make_step", "random_steps", "total"]


def make_step(
    task: TaskLike,
    *,
    obs: Any = None,
    action: Any = None,
    next_obs: Any = None,
    t: int = 0,
    memory: Mapping[str, Any] | None = None,
    access: Access = "withheld",
    native_reward: float = 0.0,
    terminated: bool = False,
    info: Mapping[str, Any] | None = None,
) -> Step:
    """Build one transition from the values that you give. Everything else is zero.

    A scalar is broadcast to the shape of the observation, field, action or `info` entry that it is given for.

    Args:
        task: The task, in any form that `load_task` accepts.
        obs: The observation before the step, as a raw vector or as a dict of values by field name. A categorical
            field's value may be the name of a category.
        action: The action. A discrete one may be given by name.
        next_obs: The observation after the step, in the same forms as `obs`.
        t: The step's index in its episode, from 0.
        memory: The program's episode memory, as a dict of values by name.
        access: `available` lets the program read the next three arguments, and `withheld` does not.
        native_reward: The task's own reward.
        terminated: Whether the step terminates the episode.
        info: Values for entries of the task's `info`, by name.

    Returns:
        The `Step` that a reward program takes.
    """
    interface = load_for_host(task, access).interface
    zero_action, info_values = interface.actions.zero(), info or {}
    if isinstance(action, str):
        action = _look_up("action", action, {name: i for i, name in enumerate(interface.actions.names)})
    for name in info_values:
        _look_up("info key", name, interface.info)
    transition = Transition(
        obs=_raw_observation(interface, obs),
        action=_as_array("action", zero_action if action is None else action, zero_action.shape, zero_action.dtype),
        next_obs=_raw_observation(interface, next_obs),
        t=jnp.int32(t),
        native_reward=jnp.float32(native_reward),
        terminated=jnp.bool_(terminated),
        info={
            name: _as_array(name, info_values.get(name, 0), *shape_and_dtype)
            for name, shape_and_dtype in interface.info.items()
        },
    )
    return as_step(interface, transition, as_memory(memory or {}, "memory"))


def random_steps(
    task: TaskLike,
    *,
    episodes: int = 4,
    seed: int = 0,
    memory: Mapping[str, Any] | None = None,
    access: Access = "withheld",
) -> Step:
    """Run episodes of uniformly random actions, and return all of their transitions.

    Args:
        task: The task, in any form that `load_task` accepts.
        episodes: The number of episodes.
        seed: The seed of the episodes' starts and actions.
        memory: The program's episode memory. Every transition gets the same values.
        access: `available` lets the program read the native reward, `terminated` and `info`. `withheld` does not.

    Returns:
        A `Step` whose arrays have the leading axis [transitions], for use with `jax.vmap`.
    """
    loaded = load_for_host(task, access)
    rollouts = random_rollouts(loaded, seed, episodes)
    steps = jax.tree.map(lambda x: jnp.asarray(x[rollouts.valid]), rollouts.steps)
    episode_memory = as_memory(memory or {}, "memory")
    return as_step(
        loaded.interface,
        steps,
        {k: jnp.broadcast_to(v, (len(steps.t), *v.shape)) for k, v in episode_memory.items()},
    )


def total(result: Any) -> jax.Array:
    """Add up a reward program's result for one transition, as training does when every term has the weight 1.

    Args:
        result: What `reward` returned: a dict of terms, a scalar, or `(total, terms)`.

    Returns:
        The scalar reward. Terms whose names begin with `_` are only logged, and so are left out.
    """
    return jnp.stack([value for name, value in as_terms(result).items() if is_summed(name)]).sum()


def _raw_observation(interface: Interface, obs: Any) -> jax.Array:
    """Return the raw observation for a vector, a dict of values by field name, or None, which gives zeros."""
    if not isinstance(obs, Mapping):
        return _as_array("an observation", 0 if obs is None else obs, (interface.size,), "float32")
    vector = jnp.zeros(interface.size)
    for name, value in obs.items():
        field = _look_up("field", name, {field.name: field for field in interface.fields})
        if isinstance(value, str):
            value = _look_up(f"category of {name}", value, field.categories or {})
        vector = vector.at[np.asarray(field.index)].set(_as_array(name, value, field.shape, "float32") / field.scale)
    return vector


def _as_array(what: str, value: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Return `value` as an array of this shape and dtype. Only a scalar is broadcast; `what` names it in errors."""
    array = jnp.asarray(value, dtype)
    if array.shape not in ((), shape):
        raise UserError(f"{what} has shape {shape}, but the value given has {array.shape}")
    return jnp.broadcast_to(array, shape)


def _look_up(what: str, name: str, known: Mapping[str, Any]) -> Any:
    """Return `known[name]`, or raise a `UserError` that lists the valid names."""
    if name not in known:
        raise UserError(unknown(what, name, known))
    return known[name]
