"""Defines the two ways to write a task's dynamics, `Functions` and `Mujoco`, and the `Simulator` that runs them.

`JaxSimulator`, below, runs `Functions`. The simulators for `Mujoco` are in `native.py`, `mjx.py` and `warp.py`.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.batching import vmap_envs
from farl_jax.tasks.delay import MAX_STEPS, after_sending, arriving, first_pending

# The precision of matrix products in the physics. By default a GPU keeps only 10 bits of the mantissa, and a TPU 7.
PRECISION = "highest"
_WORKING_COPIES = 8  # A step is assumed to hold this many copies of an environment's state.


class Physics(NamedTuple):
    """A simulator's state for a batch of environments. Every array has the leading axis [envs].

    Attributes:
        state: The state that the task's `observe` and `feedback` read. For a MuJoCo task it is a `Sim`.
        hidden: Any further state that only the simulator needs.
    """

    state: Any
    hidden: Any = ()


class Simulator(Protocol):
    """Resets and steps a flat batch of environments. Results are undefined where the mask `active` is false.

    `keys`, `actions` and `active` have the leading axis [envs]. A simulator may also have an attribute `bytes_per_env`,
    the device or host memory that each environment needs, which is used to plan waves.
    """

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics: ...

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics: ...


@dataclass(frozen=True)
class Functions:
    """Dynamics that are written as two pure JAX functions of one environment.

    Attributes:
        reset: A function `reset(key)` that returns an episode's first state, which can be any pytree of arrays.
        step: A function `step(state, action, key)` that returns the next state, with the same structure and shapes.
    """

    reset: Callable[[jax.Array], Any]
    step: Callable[[Any, jax.Array, jax.Array], Any]


class Sim(NamedTuple):
    """The state of one MuJoCo environment as a task's functions read it, under the names that `MjData` uses.

    Attributes:
        qpos: The joint positions, of shape [nq].
        qvel: The joint velocities, of shape [nv].
        xpos: The bodies' positions in the world frame, of shape [nbody, 3].
        site_xpos: The sites' positions in the world frame, of shape [nsite, 3].
        xquat: The bodies' orientations as quaternions (w, x, y, z), of shape [nbody, 4].
        mocap_pos: The mocap bodies' positions, of shape [nmocap, 3].
        sensordata: The sensor readings, of shape [nsensordata], or None unless `Mujoco.sensors` is set.
        extra: The task's own state, which `Start.extra` begins and `Mujoco.update` advances.
        pending: The controls that have not yet reached the actuators, or None unless `Mujoco.delay` is set.
    """

    qpos: jax.Array
    qvel: jax.Array
    xpos: jax.Array
    site_xpos: jax.Array
    xquat: Any = None
    mocap_pos: Any = None
    sensordata: Any = None
    extra: Any = ()
    pending: Any = None


class Start(NamedTuple):
    """The start of an episode, which `Mujoco.reset` returns when `(qpos, qvel)` is not enough.

    On native MuJoCo, model entries that are given unchanged keep their float64 values, and the constants that MuJoCo
    derives from masses are recomputed. On MJX those constants, which set how soft contacts are, are not recomputed.

    Attributes:
        data: Values for state fields of `MjData`, by name, such as `qpos` or `mocap_pos`.
        model: Values for fields of `MjModel` during this episode, by name, such as `body_mass` or `site_pos`.
        extra: The first value of the task's own state, `Sim.extra`. It can be any pytree of arrays.
    """

    data: Mapping[str, Any] = {}
    model: Mapping[str, Any] = {}
    extra: Any = ()


@dataclass(frozen=True)
class Mujoco:
    """Dynamics that come from a MuJoCo model. They can run on native MuJoCo, MJX or Warp.

    Attributes:
        model: The `mujoco.MjModel`.
        substeps: The number of physics steps per action.
        reset: A function `reset(key)` that returns `(qpos, qvel)` or a `Start`. Its values are applied to `initial`.
        mjx_options: Values that replace those of `model.opt` on MJX and Warp.
        mjx_edit: A function `mjx_edit(model)` that changes a copy of the model in place, for MJX and Warp.
        initial: The `MjData` from which every episode starts, or None for the model's defaults.
        scaled: Whether controls are given in [-1, 1] and mapped onto each actuator's control range.
        control: A function `control(sim, action)` that returns values for state fields of `MjData`, by name. It may
            also return `mocap_step`, which is added to `mocap_pos` at the engine's precision. Without this function,
            the action is used as `ctrl`.
        mocap_bounds: The lower and upper bounds to which `mocap_pos` is clipped after a `mocap_step`.
        update: A function `update(before, action, after, key)` that returns the next `Sim.extra`.
        current: Whether positions and sensors are recomputed after the last substep. Otherwise they lag `qpos` by one
            substep, as they do after `mj_step`.
        sensors: Whether `Sim.sensordata` is filled.
        delay: The range `(low, high)` in seconds from which each episode draws the delay of `ctrl`, or None.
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
    delay: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.delay is not None:
            longest = MAX_STEPS * self.step_seconds
            if not (np.shape(self.delay) == (2,) and 0 <= self.delay[0] <= self.delay[1] <= longest):
                raise UserError(f"`delay` must be (low, high), from 0 to {longest:g} s, not {self.delay!r}")

    @property
    def step_seconds(self) -> float:
        """The simulated time of one step."""
        return float(self.substeps * self.model.opt.timestep)

    @property
    def read(self) -> tuple[str, ...]:
        """The names of the fields of `Sim` that a simulator fills from `MjData`."""
        return ("qpos", "qvel", "xpos", "site_xpos", "xquat", "mocap_pos", *["sensordata"] * self.sensors)

    def start(self, key: jax.Array) -> Start:
        """Call `reset` with the random `key`, and return its result as a `Start` whose data and model are float32."""
        start = self.reset(key)
        if not isinstance(start, Start):
            start = Start(dict(zip(("qpos", "qvel"), start, strict=True)))
        extra = without_weak_types(start.extra)
        if self.delay is not None:
            controls = self.initial.ctrl if self.initial else np.zeros(self.model.nu)
            if self.scaled:
                ranges = self.model.actuator_ctrlrange
                controls = (controls - ranges.mean(axis=1)) / (np.ptp(ranges, axis=1) / 2)
            low, high = np.divide(self.delay, self.step_seconds)
            extra = extra, first_pending(jax.random.fold_in(key, 2**31), low, high, jnp.asarray(controls, jnp.float32))
        return Start(_floats(start.data), _floats(start.model), extra)

    def begun(self, sim: Sim, start: Start) -> Sim:
        """Complete an episode's first state `sim` with the task's own state, from the result of `start`."""
        extra, pending = (start.extra, None) if self.delay is None else start.extra
        return sim._replace(extra=extra, pending=pending)

    def inputs(self, sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
        """Return the values that a simulator writes to `MjData` before it steps.

        Args:
            sim: The state before the step.
            action: The action, within the task's bounds.

        Returns:
            The result of `control`, or else the action under the name `ctrl`, as float32 arrays.
        """
        inputs = self._sent(sim, action)
        return inputs if self.delay is None else inputs | {"ctrl": arriving(sim.pending, inputs["ctrl"])}

    def _sent(self, sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
        inputs = _floats(self.control(sim, action) if self.control else {"ctrl": action})
        if self.delay is not None and "ctrl" not in inputs:
            raise UserError("`delay` applies to `ctrl`, which the task's `control` does not set")
        return inputs

    def followed(self, before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> Sim:
        """Complete a step by advancing the task's own state, `extra`.

        Args:
            before: The state before the step.
            action: The action that was applied.
            after: The state that the simulator produced.
            key: A random key for `update`.

        Returns:
            `after` with the `extra` that `update` returns, or with that of `before` if there is no `update`.
        """
        pending = before.pending and after_sending(before.pending, self._sent(before, action)["ctrl"])
        after = after._replace(extra=before.extra, pending=pending)
        if self.update is None:
            return after
        return after._replace(extra=cast_like(before.extra, self.update(before, action, after, key)))


def without_weak_types(state: Any) -> Any:
    """Convert a pytree's leaves to arrays without weak types, which would make a loop over the state compile twice."""
    return cast_like(jax.tree.map(jnp.asarray, state), state)


def cast_like(before: Any, after: Any) -> Any:
    """Cast the leaves of `after` to the dtypes of `before`, because the carry of a loop must keep its dtypes."""

    def leaf(old: jax.Array, new: Any) -> jax.Array:
        return new if jnp.issubdtype(old.dtype, jax.dtypes.prng_key) else jnp.asarray(new).astype(old.dtype)

    return jax.tree.map(leaf, before, after)


def _floats(values: Mapping[str, Any]) -> dict[str, jax.Array]:
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}


@dataclass(frozen=True)
class JaxSimulator:
    """The `Simulator` for pure JAX `Functions`. It steps every environment, whether it is active or not."""

    dynamics: Functions

    @functools.cached_property
    def bytes_per_env(self) -> int:
        """An estimate of the device memory that one environment needs during a step.

        It is a multiple of the state's size. Brax's and Playground's states hold all of their solver's arrays.
        """
        state = jax.eval_shape(jax.jit(self.dynamics.reset), jax.random.key(0))
        return _WORKING_COPIES * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        with jax.default_matmul_precision(PRECISION):
            return Physics(without_weak_types(vmap_envs(self.dynamics.reset, keys)))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        with jax.default_matmul_precision(PRECISION):
            return Physics(cast_like(physics.state, vmap_envs(self.dynamics.step, physics.state, actions, keys)))
