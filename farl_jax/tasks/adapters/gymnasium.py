"""Adapts Gymnasium's environments, which are named `gymnasium:ID`.

They are Python objects on the host, and the jitted step calls them through an ordered callback.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.experimental
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.adapters import foreign
from farl_jax.tasks.adapters.foreign import AdaptedState
from farl_jax.tasks.adapters.naming import SampledQuantities, model_quantities, named_fields
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.interface import Field
from farl_jax.tasks.quantities import ARRAYS
from farl_jax.tasks.task import Task

_ENVIRONMENT_BYTES = 2**20  # This is a guess at the host memory that one environment takes, apart from MuJoCo's.


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Gymnasium environment, and the name of its engine. `physics` is ignored."""
    env = _make(name)
    if not (isinstance(env.observation_space, gymnasium.spaces.Box) and len(env.observation_space.shape) == 1):
        raise foreign.unsupported("observation", env.observation_space, "a vector Box")
    model = getattr(env.unwrapped, "model", None)
    model = model if isinstance(model, mujoco.MjModel) else None
    actions = foreign.actions_of(env.action_space, model)
    fields, info = _discover_fields_and_info(env, model)
    horizon = env.spec.max_episode_steps or foreign.DEFAULT_HORIZON
    return foreign.task_of(HostSimulator(lambda: _make(name), info), actions, horizon, fields), "host"


def _make(name: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        advice = "An id that a package registers is given as gymnasium:PACKAGE:ID."
        raise UserError(f"Gymnasium cannot make {name!r}: {str(error).strip().rstrip('.')}. {advice}") from error


def _discover_fields_and_info(env: Any, model: Any) -> tuple[tuple[Field, ...], list[str]]:
    """Return the observation's fields, and the keys of `info` that always hold a number, from a few random episodes."""
    observations, states, numeric_keys = [], [], []
    env.action_space.seed(0)
    for seed in range(foreign.SAMPLED_EPISODES):
        env.reset(seed=seed)
        for _ in range(foreign.SAMPLED_STEPS):
            obs, _, terminated, truncated, info = env.step(env.action_space.sample())
            observations.append(np.array(obs))
            states.append({name: np.array(getattr(env.unwrapped.data, name)) for name in ARRAYS if model})
            numeric_keys.append(
                {key for key, value in info.items() if isinstance(value, int | float | np.number | np.bool_)}
            )
            if terminated or truncated:
                break
    named: SampledQuantities = (
        model_quantities(model, jax.tree.map(lambda *rows: np.stack(rows), *states)) if model else {}
    )
    keys = sorted(key for key in set.intersection(*numeric_keys) if isinstance(key, str))
    return named_fields(np.stack(observations), named), keys


class HostSimulator:
    """The `Simulator` for Gymnasium. It keeps a pool of environments, of which the i-th serves row i of any batch.

    Only one batch can therefore be in progress at a time. To detect a stale batch, each reset issues a ticket, an
    integer that is kept as the episode's `AdaptedState.state`. If the environment has since begun another episode, or
    if it raises an exception, the observation becomes NaN, which marks the lane with a simulator fault.
    """

    def __init__(self, make: Callable[[], Any], info: list[str]) -> None:
        self._make, self._info_keys, self._envs = make, info, [make()]
        # Python objects cannot be sized in general, so this is a guess, plus the size of any MuJoCo arrays.
        model, data = (getattr(self._envs[0].unwrapped, name, None) for name in ("model", "data"))
        self.bytes_per_env = _ENVIRONMENT_BYTES + sum(getattr(struct, "nbuffer", 0) for struct in (model, data))
        self._tickets: dict[int, int] = {}
        self._counter = itertools.count(1)

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        return self._call(self._reset_one, active, jax.vmap(lambda key: jax.random.bits(key, (), jnp.uint32))(keys))

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return self._call(self._step_one, active, physics.state.state, actions)

    def _reset_one(self, i: int, out: AdaptedState, seed: np.ndarray) -> None:
        out.obs[i] = self._envs[i].reset(seed=int(seed))[0]
        out.state[i] = self._tickets[i] = next(self._counter) % 2**31

    def _step_one(self, i: int, out: AdaptedState, ticket: np.ndarray, action: np.ndarray) -> None:
        if self._tickets.get(i) != ticket:
            raise RuntimeError("another batch has reset this environment")
        space = self._envs[i].action_space
        env_action = int(action + space.start) if action.ndim == 0 else action.astype(space.dtype).reshape(space.shape)
        out.obs[i], out.reward[i], out.terminated[i], out.truncated[i], info = self._envs[i].step(env_action)
        out.state[i] = ticket
        for name, values in out.info.items():
            values[i] = info.get(name, 0)

    def _blank(self, n: int) -> AdaptedState:
        """Return zeroed NumPy arrays for the results of `n` environments."""
        obs = np.zeros((n, *self._envs[0].observation_space.shape), np.float32)
        info = {name: np.zeros(n, np.float32) for name in self._info_keys}
        return AdaptedState(
            np.zeros(n, np.int32), obs, np.zeros(n, np.float32), np.zeros(n, bool), info, np.zeros(n, bool)
        )

    def _call(self, run_one: Callable[..., None], active: jax.Array, *arrays: jax.Array) -> Physics:
        """Call `run_one(i, out, *row)` on the host for each active environment. It writes its results into `out`."""
        n = len(active)

        def on_host(active: Any, *arrays: Any) -> AdaptedState:
            out, rows = self._blank(n), list(map(np.asarray, arrays))
            for i in np.flatnonzero(active).tolist():
                try:
                    self._envs += [self._make() for _ in range(i + 1 - len(self._envs))]
                    run_one(i, out, *(row[i] for row in rows))
                except Exception as error:  # JAX does not define what happens if a callback raises.
                    warnings.warn(f"the environment raised {type(error).__name__}: {error}", stacklevel=1)
                    out.obs[i] = np.nan
            return out

        return Physics(jax.experimental.io_callback(on_host, self._blank(n), active, *arrays, ordered=True))
