"""Adapts Gymnasium's environments, which are named `gymnasium:ID`.

They are Python objects on the host, and the jitted step calls them through an ordered callback.
"""

import dataclasses
import itertools
import pickle
import random
import time
import warnings
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.experimental
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from farl_jax.environment_group import Blueprint, Episode, explain_errors, make_env, users_line
from farl_jax.errors import UserError
from farl_jax.tasks.adapters import foreign, spaces
from farl_jax.tasks.adapters.foreign import AdaptedState
from farl_jax.tasks.adapters.naming import SampledQuantities, model_quantities, named_fields
from farl_jax.tasks.adapters.workers import Pools
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.host_errors import host_error_is_pending, report_host_error
from farl_jax.tasks.interface import Actions, Box, DiscreteGrid, Field
from farl_jax.tasks.quantities import ARRAYS
from farl_jax.tasks.task import Task

_ENVIRONMENT_BYTES = 2**20  # This is a guess at the host memory that one environment takes, apart from MuJoCo's.
_SEED_LIMIT = 2**31  # Many simulators take their seed as a C int.
_REPEATED_EPISODES = 4  # A worker process must repeat this many of the sampled episodes.


class Sample(NamedTuple):
    """What a few short episodes of random actions show about an environment.

    Attributes:
        episodes: The episodes.
        quantities: The named quantities of its MuJoCo model after each step, if it has one.
        info_keys: The keys of `info` that always hold a number.
        step_seconds: The typical time that a step takes.
        shares_generator: Whether it uses NumPy's or Python's global random generator.
    """

    episodes: list[Episode]
    quantities: SampledQuantities
    info_keys: tuple[str, ...]
    step_seconds: float
    shares_generator: bool


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Gymnasium environment, and the name of its engine. `physics` is ignored."""
    env, spec = _make(name)
    model, data = (getattr(env.unwrapped, attribute, None) for attribute in ("model", "data"))
    model = model if isinstance(model, mujoco.MjModel) else None
    observation_space, action_space = env.observation_space, env.action_space
    part_fields, actions = spaces.fields_of(observation_space), spaces.actions_of(action_space, model)
    blueprint = Blueprint(spec, tuple(field.part for field in part_fields))
    with explain_errors(spec.id):
        sample = _sample(env, blueprint, model)
        horizon = (env.spec or spec).max_episode_steps or foreign.DEFAULT_HORIZON
        # Python objects cannot be sized in general, so this is a guess, plus the size of any MuJoCo arrays.
        bytes_per_env = _ENVIRONMENT_BYTES + sum(getattr(struct, "nbuffer", 0) for struct in (model, data))
        env.close()
    fields: tuple[Field, ...] = part_fields
    if isinstance(observation_space, gymnasium.spaces.Box) and len(observation_space.shape) == 1:
        observations = np.concatenate([episode.results[:, : blueprint.size] for episode in sample.episodes])
        fields = named_fields(observations, sample.quantities)
    blueprint = blueprint._replace(info_keys=sample.info_keys)
    obstacle = "it uses a global random generator; draw from `self.np_random`" if sample.shares_generator else None
    pools = Pools(blueprint, sample.episodes[-_REPEATED_EPISODES:], sample.step_seconds, obstacle)
    simulator = HostSimulator(blueprint, pools, actions, action_space, bytes_per_env)
    return foreign.task_of(simulator, actions, horizon, fields), "host"


def _make(name: str) -> tuple[Any, EnvSpec]:
    """Make an environment, and return it with a spec that makes more without the registry or the import path."""
    try:
        with explain_errors(name):
            env = make_env(name)
            _ = env.observation_space, env.action_space
    except UserError as error:
        cause = error.__cause__
        if isinstance(cause, gymnasium.error.Error | ImportError) and not any(
            users_line(each) for each in (cause, cause.__cause__) if each
        ):
            advice = "An id that a package registers is given as gymnasium:PACKAGE:ID."
            raise UserError(f"Gymnasium cannot make {name!r}: {str(cause).strip().rstrip('.')}. {advice}") from cause
        raise
    spec = gymnasium.registry[env.unwrapped.spec.id]
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return env, dataclasses.replace(spec, entry_point=creator)


def _sample(env: Any, blueprint: Blueprint, model: Any) -> Sample:
    """Run a few short episodes of random actions."""
    episodes, states, numeric_keys, seconds, generators = [], [], [], [], _global_generators()
    env.action_space.seed(0)
    for seed in range(foreign.SAMPLED_EPISODES):
        blueprint.reset(env, seed)
        actions, results = np.stack([env.action_space.sample() for _ in range(foreign.SAMPLED_STEPS)]), []
        for action in actions.copy():  # The environment may change an action in place.
            began = time.perf_counter()
            obs, (reward, terminated, truncated), info = blueprint.step(env, action)
            seconds.append(time.perf_counter() - began)
            results.append([*obs, reward, terminated, truncated])
            states.append({name: np.array(getattr(env.unwrapped.data, name)) for name in ARRAYS if model})
            numeric_keys.append(
                {key for key, value in info.items() if isinstance(value, int | float | np.number | np.bool_)}
            )
            if terminated or truncated:
                break
        episodes.append(Episode(seed, actions[: len(results)], np.array(results, np.float32)))
    named = model_quantities(model, jax.tree.map(lambda *rows: np.stack(rows), *states)) if model else {}
    keys = tuple(sorted(key for key in set.intersection(*numeric_keys) if isinstance(key, str)))
    return Sample(episodes, named, keys, float(np.median(seconds)), generators != _global_generators())


def _global_generators() -> bytes:
    """Return the states of NumPy's and Python's global random generators, in a form that can be compared."""
    return pickle.dumps((np.random.get_state(), random.getstate()))


class HostSimulator:
    """The `Simulator` for Gymnasium. It keeps a pool of environments, of which the i-th serves row i of any batch.

    Only one batch can therefore be in progress at a time. To detect a stale batch, each reset issues a ticket, an
    integer that is kept as the episode's `AdaptedState.state`. If the environment has since begun another episode, the
    observation becomes NaN, which marks the lane with a simulator fault. If an environment raises an exception, that
    happens to the whole batch, and the error goes to `report_host_error`.
    """

    def __init__(self, blueprint: Blueprint, pools: Pools, actions: Actions, space: Any, bytes_per_env: int) -> None:
        self._blueprint, self._pools, self._actions, self._space = blueprint, pools, actions, space
        self.bytes_per_env, self._counter = bytes_per_env, itertools.count(1)

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        seeds = jax.vmap(lambda key: jax.random.bits(key, (), jnp.uint32))(keys) % np.uint32(_SEED_LIMIT)
        return self._call(active, seeds, None)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        return self._call(active, actions, physics.state.state)

    def _call(self, active: jax.Array, inputs: jax.Array, tickets: jax.Array | None) -> Physics:
        """Step the active rows with the actions `inputs`, or reset them with those seeds if `tickets` is None."""
        n, size = len(active), self._blueprint.size
        blank = np.zeros(n, np.int32), np.zeros((n, self._blueprint.width), np.float32)
        tickets, results = jax.experimental.io_callback(self._on_host, blank, active, inputs, tickets, ordered=True)
        reward, terminated, truncated, *numbers = results[:, size:].T
        info = dict(zip(self._blueprint.info_keys, numbers, strict=True))
        return Physics(AdaptedState(tickets, results[:, :size], reward, terminated != 0, info, truncated != 0))

    def _on_host(self, active: Any, inputs: Any, given_tickets: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's ticket, and its results in the form that `Blueprint` describes."""
        n, rows, inputs, resetting = len(active), np.flatnonzero(active), np.asarray(inputs), given_tickets is None
        tickets = np.zeros(n, np.int32) if resetting else np.asarray(given_tickets)
        results = np.zeros((n, self._blueprint.width), np.float32)
        results[rows, : self._blueprint.size] = np.nan
        if not len(rows) or host_error_is_pending():
            return tickets, results
        try:
            pool = self._pools.for_batch(n)
            if resetting:
                for row in rows.tolist():
                    tickets[row] = pool.tickets[row] = next(self._counter) % 2**31
            elif not (is_current := tickets[rows] == [pool.tickets.get(row, 0) for row in rows.tolist()]).all():
                warnings.warn("another batch has reset this environment", stacklevel=1)
                rows = rows[is_current]
            results[rows] = pool.run(resetting, rows, inputs[rows] if resetting else self._own_actions(inputs[rows]))
        except Exception as error:
            report_host_error(error)
        return tickets, results

    def _own_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return a batch of the task's actions as the environment takes them."""
        if isinstance(self._actions, Box):  # A float32 action at a bound can lie just outside a float64 bound.
            shaped = actions.astype(self._space.dtype).reshape(len(actions), *self._space.shape)
            return np.clip(shaped, self._space.low, self._space.high)
        return self._actions.values[actions] if isinstance(self._actions, DiscreteGrid) else actions
