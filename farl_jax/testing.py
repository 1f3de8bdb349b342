"""Helpers for unit tests of your own programs. They run your functions in process, under `jit` or `vmap`.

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
    """One transition, zero wherever nothing is given.

    An observation is a raw vector or a dict of fields. A categorical field's value and a discrete action
    may be given by name. The last three arguments show only with `access="available"`.
    """
    interface = load_for_host(task, access).interface
    zero, given = interface.actions.zero(), info or {}
    if isinstance(action, str):
        action = _named("action", action, {name: i for i, name in enumerate(interface.actions.names)})
    for name in given:
        _named("info key", name, interface.info)
    transition = Transition(
        obs=_vector(interface, obs),
        action=_filled("action", zero if action is None else action, zero.shape, zero.dtype),
        next_obs=_vector(interface, next_obs),
        t=jnp.int32(t),
        native_reward=jnp.float32(native_reward),
        terminated=jnp.bool_(terminated),
        info={name: _filled(name, given.get(name, 0), *kind) for name, kind in interface.info.items()},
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
    """Every transition of some episodes of random actions, along a leading axis for `jax.vmap`.

    Each has the same `memory`.
    """
    loaded = load_for_host(task, access)
    rollouts = random_rollouts(loaded, seed, episodes)
    steps = jax.tree.map(lambda x: jnp.asarray(x[rollouts.valid]), rollouts.steps)
    initial = as_memory(memory or {}, "memory")
    return as_step(
        loaded.interface,
        steps,
        {k: jnp.broadcast_to(v, (len(steps.t), *v.shape)) for k, v in initial.items()},
    )


def total(result: Any) -> jax.Array:
    """The reward that training would see, from whatever form `reward` returned for one transition."""
    return jnp.stack([value for name, value in as_terms(result).items() if is_summed(name)]).sum()


def _vector(interface: Interface, given: Any) -> jax.Array:
    if not isinstance(given, Mapping):
        return _filled("an observation", 0 if given is None else given, (interface.size,), "float32")
    vector = jnp.zeros(interface.size)
    for name, value in given.items():
        field = _named("field", name, {field.name: field for field in interface.fields})
        if isinstance(value, str):
            value = _named(f"category of {name}", value, field.categories or {})
        vector = vector.at[np.asarray(field.index)].set(_filled(name, value, field.shape, "float32") / field.scale)
    return vector


def _filled(what: str, value: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    array = jnp.asarray(value, dtype)
    if array.shape not in ((), shape):
        raise UserError(f"{what} has shape {shape}, but the value given has {array.shape}")
    return jnp.broadcast_to(array, shape)


def _named(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise UserError(unknown(what, name, known))
    return known[name]
