"""The two ways to state a task's dynamics, and the batched simulator that each becomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax


class Physics(NamedTuple):
    """A batch of worlds: the `state` that the task's functions read, and what only the engine needs."""

    state: Any
    hidden: Any = ()


class Simulator(Protocol):
    """Steps a flat batch of worlds. Results are undefined where `active` is false."""

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics: ...

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics: ...


@dataclass(frozen=True)
class Functions:
    """Pure JAX dynamics of one world: `reset(key) -> state` and `step(state, action, key) -> state`."""

    reset: Callable[[jax.Array], Any]
    step: Callable[[Any, jax.Array, jax.Array], Any]


class Sim(NamedTuple):
    """A MuJoCo world as a task reads it. As after `mj_step`, positions lag `qpos` by one substep."""

    qpos: jax.Array
    qvel: jax.Array
    xpos: jax.Array
    site_xpos: jax.Array


@dataclass(frozen=True)
class Mujoco:
    """A `mujoco.MjModel`, stepped `substeps` times with the action as its controls.

    `reset(key)` gives `(qpos, qvel)`. `mjx_options` are the `model.opt` values that differ on MJX.
    """

    model: Any
    substeps: int
    reset: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    mjx_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class JaxSimulator:
    dynamics: Functions

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return Physics(jax.vmap(self.dynamics.reset)(keys))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return Physics(jax.vmap(self.dynamics.step)(physics.state, actions, keys))
