"""Makes any task available as a Gymnasium environment, with or without a champion's design."""

import os
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.precision import in_32_bits
from farl_jax.runs.champion import find_champion_folder, read_interface
from farl_jax.runs.origin import stored_keys
from farl_jax.runs.wrapper import DesignWrapper
from farl_jax.tasks.episodes import EnvState, init_envs, step_envs
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.interface import Box, DiscreteGrid
from farl_jax.tasks.loading import TaskLike, is_adapted, load_task, on_native_mujoco
from farl_jax.tasks.metrics import episode_values
from farl_jax.tasks.task import LoadedTask


class TaskEnv(gymnasium.Env):
    """One environment of a task, with its native reward. It observes the raw vector, reward-only fields included."""

    def __init__(self, task: LoadedTask) -> None:
        self._task, self._state, space, active = task, None, task.interface.actions, np.ones(1, bool)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (task.interface.size,), np.float32)
        if isinstance(space, Box):
            low, high = (np.full(space.size, bound, np.float32) for bound in (space.low, space.high))
            self.action_space = gymnasium.spaces.Box(low, high)
        elif isinstance(space, DiscreteGrid):
            starts, counts = (np.reshape(x, space.shape) for x in zip(*space.ranges, strict=True))
            make: Any = gymnasium.spaces.MultiDiscrete if space.shape else gymnasium.spaces.Discrete
            self.action_space = make(counts[()], start=starts[()])
        else:
            self.action_space = gymnasium.spaces.Discrete(space.size)

        def step(state: EnvState, action: jax.Array, seed: jax.Array) -> Any:
            return step_envs(task, state, space.to_policy(action[None]), jax.random.key(seed)[None], jnp.array(active))

        self._reset = jax.jit(lambda seed: init_envs(task, jax.random.key(seed)[None], jnp.array(active)))
        self._step = jax.jit(step)

    @in_32_bits
    @raise_host_errors()
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = state = self._reset(self.np_random.integers(2**32, dtype=np.uint32))
        return np.array(state.obs)[0], {}

    @in_32_bits
    @raise_host_errors()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        space, definition = self._task.interface.actions, self._task.definition
        if self._state is None:
            raise UserError("call `reset` before `step`")
        action = space.index_of(action) if isinstance(space, DiscreteGrid) else action
        if np.size(action) != (zero := space.zero()).size:
            raise UserError(f"an action has shape {zero.shape}, not {np.shape(action)}")
        seed = self.np_random.integers(2**32, dtype=np.uint32)
        self._state, *results = self._step(self._state, np.reshape(action, zero.shape).astype(zero.dtype), seed)
        step, ended = jax.tree.map(lambda x: np.array(x)[0], results)
        info, state = dict(step.info), self._state
        if ended and state is not None:
            info["outcome"] = float(state.outcome[0])
            values = episode_values(definition.metrics, state.metrics)
            info["metrics"] = {name: float(values[0, i]) for i, name in enumerate(definition.metrics)}
        return (
            step.next_obs,
            float(step.native_reward),
            bool(step.terminated),
            bool(ended and not step.terminated),
            info,
        )


@in_32_bits
def make_env(run: str | os.PathLike[str] | None = None, task: TaskLike | None = None) -> gymnasium.Env:
    """Return a task as a Gymnasium environment, under a champion's design.

    Args:
        run: The folder of a finished run, or its `champion` folder. `DesignWrapper` applies its design. Without it, the
            environment has the task's native reward and its whole raw observation, reward-only fields included.
        task: The task, in any form that `load_task` takes. The default is the run's own.

    Returns:
        The environment. At an episode's last step, `info` has the evaluator's `outcome` and `metrics`.
    """
    if run is None:
        if task is None:
            raise UserError("give `run`, `task` or both")
        return TaskEnv(on_native_mujoco(load_task(task)))
    folder = find_champion_folder(Path(run).expanduser())
    keys, access = stored_keys(folder, task, None), read_interface(folder)[0].access
    physics = keys["physics"] if is_adapted(keys["task"]) or isinstance(task, LoadedTask) else "native"
    loaded = load_task(keys["task"], access, physics, evaluator=keys["evaluator"])
    return DesignWrapper(TaskEnv(on_native_mujoco(loaded)), folder)
