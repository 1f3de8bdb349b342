"""Executes plans, which are sequences of atomic tasks, with the deterministic policy.

Only the termination head decides that a stage is complete: it "fires" once it has been confident for `HOLD_STEPS`
observations in a row. A stage that reaches its step limit first fails, and ends the episode. SEES executes plans to
find bottlenecks, to validate adapters and to score the policy.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.learners.distributions import greedy_action
from farl_jax.skills.policy import HOLD_STEPS, Adapter, FrozenBackbone, update_streak
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import diverged, env_state_from, select, step_envs
from farl_jax.tasks.rollouts import numbered_keys
from farl_jax.tasks.task import LoadedTask

NO_STAGE = -1  # Pads a plan after its last stage.


class Execution(NamedTuple):
    """The record of a batch of executed plans, with one row for each episode.

    `before`, `first` and `last` are valid only for the stages that were `attempted`.

    Attributes:
        plan: The atomic task of each stage, padded with `NO_STAGE`, of shape [episodes, stages].
        completed: The number of stages for which the termination head fired, of shape [episodes].
        before: The full simulator state at the start of each stage, of shape [episodes, stages, ...].
        first: The observation at the start of each stage, of shape [episodes, stages, features].
        last: The observation at the end of each stage, of the same shape.
        obs: The observation after each step, of shape [episodes, time, features]. The first `length` are valid.
        length: The number of environment steps in each episode, of shape [episodes].
    """

    plan: Any
    completed: Any
    before: Physics
    first: Any
    last: Any
    obs: Any
    length: Any

    @property
    def attempted(self) -> np.ndarray:
        """A mask [episodes, stages] of the stages that were begun: the completed ones, and the one that failed."""
        return (np.arange(self.plan.shape[1])[None] <= self.completed[:, None]) & (self.plan != NO_STAGE)

    @property
    def failed(self) -> np.ndarray:
        """A mask [episodes] of the episodes that ended before their plan was complete."""
        return self.completed < (self.plan != NO_STAGE).sum(axis=1)

    def attempts_at(self, atomic: int) -> tuple[np.ndarray, ...]:
        """Return the episode indices and the stage indices of all attempts at an atomic task."""
        return np.nonzero(self.attempted & (self.plan == atomic))


def rows_of(tree: Any, rows: Any) -> Any:
    """Index every array of a pytree with `rows`."""
    return jax.tree.map(lambda x: x[rows], tree)


def concatenate_trees(trees: Sequence[Any]) -> Any:
    """Concatenate pytrees of the same structure along their first axis, as NumPy arrays."""
    return jax.tree.map(lambda *x: np.concatenate(x), *trees)


@dataclass
class Executor:
    """Executes plans in batches of a fixed shape, so that all calls share one compiled loop.

    Attributes:
        env: The benchmark's environment.
        frozen: The pretrained backbone.
        stages: The largest number of stages in a plan.
        worlds: The number of environments in a batch.
        steps: The number of environment steps that it has executed so far.
    """

    env: LoadedTask
    frozen: FrozenBackbone
    stages: int
    worlds: int
    steps: int = 0

    def fresh_starts(self, key: jax.Array, count: int) -> Physics:
        """Return `count` initial states from the benchmark's `reset`, in which composite tasks begin."""
        keys = numbered_keys(key, -(-count // self.worlds) * self.worlds).reshape(-1, self.worlds)
        return rows_of(
            concatenate_trees([jax.device_get(_reset(self.env, batch_keys)) for batch_keys in keys]), slice(count)
        )

    def run(
        self, adapters: Sequence[Adapter], adapter_of: np.ndarray, plans: np.ndarray, starts: Physics, key: jax.Array
    ) -> Execution:
        """Execute one episode for each plan, and return their record as NumPy arrays.

        Args:
            adapters: The adapters in use.
            adapter_of: Each atomic task's index into `adapters`, of shape [atomic tasks].
            plans: The atomic task of each stage, of shape [episodes, stages].
            starts: The state in which each episode begins.
            key: A random key for the dynamics.
        """
        plans = np.pad(plans, ((0, 0), (0, self.stages - plans.shape[1])), constant_values=NO_STAGE).astype(np.int32)
        policy = jax.device_put((self.frozen, jax.tree.map(lambda *x: np.stack(x), *adapters), adapter_of))
        batches = []
        for first in range(0, len(plans), self.worlds):
            rows = np.arange(first, first + self.worlds)
            # The last batch is filled with empty plans, which take no steps.
            batch_plans = np.where(rows[:, None] < len(plans), plans[rows % len(plans)], NO_STAGE)
            batches.append(
                jax.device_get(_execute(self.env, *policy, batch_plans, rows_of(starts, rows % len(plans)), key, rows))
            )
        execution = rows_of(concatenate_trees(batches), slice(len(plans)))
        self.steps += int(execution.length.sum())
        return execution


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: LoadedTask, keys: jax.Array) -> Physics:
    return env.simulator.reset(keys, jnp.ones(len(keys), bool))


@functools.partial(jax.jit, static_argnums=0)
def _execute(
    env: LoadedTask,
    frozen: FrozenBackbone,
    adapters: Adapter,
    adapter_of: jax.Array,
    plans: jax.Array,
    starts: Physics,
    key: jax.Array,
    episode_numbers: jax.Array,
) -> Execution:
    """Execute one batch of plans until every episode has ended. An episode's number determines its random keys."""
    (n, stages), step_limit, rows = plans.shape, env.definition.horizon, jnp.arange(len(plans))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, episode_numbers)

    # Each stage of each episode has a wording of its own. No episode is long enough to use this key for a step.
    wordings = jax.vmap(lambda key: jax.random.randint(jax.random.fold_in(key, 2**31 - 1), (stages,), 0, 2**30))(keys)
    chunk, zero = frozen.action_shape(env.interface.size)[0], env.interface.actions.zero()
    no_actions = jnp.zeros((n, chunk, *zero.shape), zero.dtype)

    def decide(obs: jax.Array, stage: jax.Array, running: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return each environment's chunk of actions and whether its head is confident, using its task's adapter."""
        atomic = plans[rows, stage]
        inputs = frozen.inputs(obs, atomic, wordings[rows, stage])

        def outputs_with(adapter: Adapter) -> tuple[jax.Array, jax.Array]:
            out = frozen(adapter, *inputs)
            return greedy_action(out.action, env.interface.actions), out.confident

        def apply_adapter(chosen: Any, indexed_adapter: tuple[jax.Array, Adapter]) -> tuple[Any, None]:
            uses_adapter = running & (adapter_of[atomic] == indexed_adapter[0])
            return jax.lax.cond(
                uses_adapter.any(),
                lambda: select(uses_adapter, outputs_with(indexed_adapter[1]), chosen),
                lambda: chosen,
            ), None

        idle = no_actions, jnp.zeros(n, bool)
        return jax.lax.scan(apply_adapter, idle, (jnp.arange(len(adapters["log_sd"])), adapters))[0]

    def write_stage(arrays: Any, stage: jax.Array, mask: jax.Array, new: Any) -> Any:
        """Write `new` into `arrays` [episodes, stages, ...] at each episode's `stage`, where `mask` is true."""
        return jax.tree.map(
            lambda array, x: array.at[rows, jnp.where(mask, stage, stages)].set(x, mode="drop"), arrays, new
        )

    def step(carry: Any) -> Any:
        """Advance every running episode. One whose head fires switches to its next stage, and takes no step.

        `streak` counts the observations in a row at which the head was confident, and `env_state.t` the stage's steps.
        The head sees every observation, but a new chunk of `actions` is taken up only when the last has been used.
        """
        env_state, streak, running, actions, record = carry
        new_actions, confident = decide(env_state.obs, record.completed, running)
        actions = select(env_state.t % chunk == 0, new_actions, actions)
        action, streak = actions[rows, env_state.t % chunk], update_streak(streak, confident)
        fires = running & (streak >= HOLD_STEPS)
        moves = running & ~fires & (env_state.t < step_limit)
        after = step_envs(env, env_state, action, jax.vmap(jax.random.fold_in)(keys, record.length), moves)[0]
        moves &= ~diverged(after)
        env_state = select(moves, after, env_state._replace(t=jnp.zeros_like(env_state.t)))
        stage = record.completed + fires
        begins_stage = fires & (stage < jnp.sum(plans != NO_STAGE, axis=1))
        before, first = write_stage(
            (record.before, record.first), stage, begins_stage, (env_state.physics, env_state.obs)
        )
        last, obs = (
            write_stage(record.last, record.completed, running, env_state.obs),
            record.obs.at[rows, record.length].set(env_state.obs),
        )
        record = Execution(plans, stage, before, first, last, obs, record.length + moves)
        return env_state, jnp.where(fires, 0, streak), moves | begins_stage, actions, record

    env_state, zeros = env_state_from(env, starts), jnp.zeros(n, jnp.int32)
    before, first = jax.tree.map(lambda x: jnp.repeat(x[:, None], stages, axis=1), (starts, env_state.obs))
    record = Execution(
        plans, zeros, before, first, first, jnp.zeros((n, stages * step_limit, env.interface.size)), zeros
    )
    start = env_state, zeros, plans[:, 0] != NO_STAGE, no_actions, record
    return jax.lax.while_loop(lambda carry: carry[2].any(), step, start)[-1]
