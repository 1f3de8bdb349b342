"""The two ways to state a task's dynamics, and the batched simulator that each becomes."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from farl_jax.tasks.batching import vmap_envs

# Of matrix products in physics. By default a GPU keeps 10 bits of their mantissas, and a TPU 7.
PRECISION = "highest"
_WORKING_COPIES = 8  # of a world's state, during a step


class Physics(NamedTuple):
    """A batch of worlds: the `state` that the task's functions read, and what only the engine needs."""

    state: Any
    hidden: Any = ()


class Simulator(Protocol):
    """Steps a flat batch of worlds. Results are undefined where `active` is false.

    A simulator may have `bytes_per_env`, the memory that it needs for each world, which waves are planned with.
    """

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics: ...

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics: ...


@dataclass(frozen=True)
class Functions:
    """Pure JAX dynamics of one world: `reset(key) -> state` and `step(state, action, key) -> state`."""

    reset: Callable[[jax.Array], Any]
    step: Callable[[Any, jax.Array, jax.Array], Any]


class Sim(NamedTuple):
    """A MuJoCo world as a task reads it, under MuJoCo's own names. `extra` is the task's own state."""

    qpos: jax.Array
    qvel: jax.Array
    xpos: jax.Array
    site_xpos: jax.Array
    xquat: Any = None
    mocap_pos: Any = None
    sensordata: Any = None
    extra: Any = ()


class Start(NamedTuple):
    """An episode's start: values for fields of `MjData`'s state and of the `MjModel`, and the task's `extra`.

    On native MuJoCo, model entries that stay as they are keep their float64 values, and the constants that
    MuJoCo derives from masses follow them. On MJX those constants, which set how soft contacts are, stay.
    """

    data: Mapping[str, Any] = {}
    model: Mapping[str, Any] = {}
    extra: Any = ()


@dataclass(frozen=True)
class Mujoco:
    """A `mujoco.MjModel`, stepped `substeps` times an action.

    `reset(key)` gives `(qpos, qvel)` or a `Start`, which changes the `MjData` `initial` or else the model's defaults.
    The action is the controls; with `scaled`, [-1, 1] maps onto each control's range. `control(sim, action)` may
    instead give values for fields of `MjData`'s state, and a `mocap_step` that is added to `mocap_pos` at the
    engine's precision, within `mocap_bounds`. `update(before, action, after, key)` gives the next `extra`.

    As after `mj_step`, positions and sensors lag `qpos` by one substep, unless `current`. `Sim` has `sensordata`
    only with `sensors`. On MJX, `mjx_options` replace values of `model.opt`, and `mjx_edit(model)` changes a copy.
    """

    model: Any
    substeps: int
    reset: Callable[[jax.Array], tuple[jax.Array, jax.Array] | Start]
    mjx_options: Mapping[str, Any] = field(default_factory=dict)
    mjx_edit: Callable[[Any], None] | None = None
    initial: Any = None
    scaled: bool = False
    control: Callable[[Sim, jax.Array], Mapping[str, Any]] | None = None
    mocap_bounds: tuple[Any, Any] = (-math.inf, math.inf)
    update: Callable[[Sim, jax.Array, Sim, jax.Array], Any] | None = None
    current: bool = False
    sensors: bool = False

    @property
    def read(self) -> tuple[str, ...]:
        """The fields of `Sim` that an engine fills."""
        return ("qpos", "qvel", "xpos", "site_xpos", "xquat", "mocap_pos", *["sensordata"] * self.sensors)

    def start(self, key: jax.Array) -> Start:
        start = self.reset(key)
        if not isinstance(start, Start):
            start = Start(dict(zip(("qpos", "qvel"), start, strict=True)))
        return Start(_floats(start.data), _floats(start.model), typed(start.extra))

    def inputs(self, sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
        return _floats(self.control(sim, action) if self.control else {"ctrl": action})

    def followed(self, before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> Sim:
        after = after._replace(extra=before.extra)
        if self.update is None:
            return after
        return after._replace(extra=typed_like(before.extra, self.update(before, action, after, key)))


def typed(state: Any) -> Any:
    """With no weak types, which would make a loop that carries the state compile twice."""
    return typed_like(jax.tree.map(jnp.asarray, state), state)


def typed_like(before: Any, after: Any) -> Any:
    """A state keeps the types that it began with, since it is carried through a loop."""

    def leaf(old: jax.Array, new: Any) -> jax.Array:
        return new if jnp.issubdtype(old.dtype, jax.dtypes.prng_key) else jnp.asarray(new).astype(old.dtype)

    return jax.tree.map(leaf, before, after)


def _floats(values: Mapping[str, Any]) -> dict[str, jax.Array]:
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}


@dataclass(frozen=True)
class JaxSimulator:
    dynamics: Functions

    @functools.cached_property
    def bytes_per_env(self) -> int:
        """What a world takes during a step. Brax's and Playground's states hold all their solver's arrays."""
        state = jax.eval_shape(jax.jit(self.dynamics.reset), jax.random.key(0))
        return _WORKING_COPIES * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        with jax.default_matmul_precision(PRECISION):
            return Physics(typed(vmap_envs(self.dynamics.reset, keys)))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        with jax.default_matmul_precision(PRECISION):
            return Physics(typed_like(physics.state, vmap_envs(self.dynamics.step, physics.state, actions, keys)))
