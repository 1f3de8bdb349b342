"""Plans carried out by the deterministic policy. The termination head alone ends a stage."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.learners.distributions import greedy_action
from farl_jax.skills.policy import HOLD, Adapter, Frozen, held
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import diverged, env_state_from, select, step_envs
from farl_jax.tasks.rollouts import numbered_keys
from farl_jax.tasks.task import LoadedTask

NONE = -1  # in a plan, after its last stage


class Execution(NamedTuple):
    """A row an episode. The head fired for the first `completed` stages of its `plan`.

    For each stage that was attempted, `before` has the whole state at its start, and `first` and `last` the
    observations at its ends. `obs` has those after each step, and is valid before `length`.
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
        return (np.arange(self.plan.shape[1])[None] <= self.completed[:, None]) & (self.plan != NONE)

    @property
    def failed(self) -> np.ndarray:
        return self.completed < (self.plan != NONE).sum(axis=1)

    def attempts_at(self, atomic: int) -> tuple[np.ndarray, ...]:
        """Their episodes and stages, as an index."""
        return np.nonzero(self.attempted & (self.plan == atomic))


def rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)


def joined(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *x: np.concatenate(x), *trees)


@dataclass
class Executor:
    """Runs `worlds` episodes at a time, of up to `stages`, through one compiled loop. It counts their `steps`."""

    env: LoadedTask
    frozen: Frozen
    stages: int
    worlds: int
    steps: int = 0

    def fresh_starts(self, key: jax.Array, count: int) -> Physics:
        keys = numbered_keys(key, -(-count // self.worlds) * self.worlds).reshape(-1, self.worlds)
        return rows_of(joined([jax.device_get(_reset(self.env, some)) for some in keys]), slice(count))

    def run(
        self, adapters: Sequence[Adapter], slots: np.ndarray, plans: np.ndarray, starts: Physics, key: jax.Array
    ) -> Execution:
        """`plans` has atomic tasks as [episode, stage], and `slots` the index of each atomic task's adapter."""
        plans = np.pad(plans, ((0, 0), (0, self.stages - plans.shape[1])), constant_values=NONE).astype(np.int32)
        fixed = jax.device_put((self.frozen, jax.tree.map(lambda *x: np.stack(x), *adapters), slots))
        parts = []
        for first in range(0, len(plans), self.worlds):
            rows = np.arange(first, first + self.worlds)
            own = np.where(rows[:, None] < len(plans), plans[rows % len(plans)], NONE)
            parts.append(jax.device_get(_execute(self.env, *fixed, own, rows_of(starts, rows % len(plans)), key, rows)))
        execution = rows_of(joined(parts), slice(len(plans)))
        self.steps += int(execution.length.sum())
        return execution


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: LoadedTask, keys: jax.Array) -> Physics:
    return env.simulator.reset(keys, jnp.ones(len(keys), bool))


@functools.partial(jax.jit, static_argnums=0)
def _execute(
    env: LoadedTask,
    frozen: Frozen,
    adapters: Adapter,
    slots: jax.Array,
    plans: jax.Array,
    starts: Physics,
    key: jax.Array,
    numbers: jax.Array,
) -> Execution:
    (n, stages), limit, rows = plans.shape, env.definition.horizon, jnp.arange(len(plans))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)

    def decide(obs: jax.Array, atomic: jax.Array, running: jax.Array) -> tuple[jax.Array, jax.Array]:
        def under(adapter: Adapter) -> tuple[jax.Array, jax.Array]:
            out = frozen(adapter, obs, atomic)
            return greedy_action(out.action, env.interface.actions), out.confident

        def own_worlds(chosen: Any, lane: tuple[jax.Array, Adapter]) -> tuple[Any, None]:
            own = running & (slots[atomic] == lane[0])
            return jax.lax.cond(own.any(), lambda: select(own, under(lane[1]), chosen), lambda: chosen), None

        zero = env.interface.actions.zero()
        idle = jnp.zeros((n, *zero.shape), zero.dtype), jnp.zeros(n, bool)
        return jax.lax.scan(own_worlds, idle, (jnp.arange(len(adapters["log_sd"])), adapters))[0]

    def put(kept: Any, stage: jax.Array, where: jax.Array, new: Any) -> Any:
        return jax.tree.map(lambda k, x: k.at[rows, jnp.where(where, stage, stages)].set(x, mode="drop"), kept, new)

    def step(carry: Any) -> Any:
        """A world whose head fires spends the turn on changing its instruction, and does not move."""
        worlds, streak, running, log = carry
        action, confident = decide(worlds.obs, plans[rows, log.completed], running)
        streak = held(streak, confident)
        fires = running & (streak >= HOLD)
        moves = running & ~fires & (worlds.t < limit)
        after = step_envs(env, worlds, action, jax.vmap(jax.random.fold_in)(keys, log.length), moves)[0]
        moves &= ~diverged(after)
        worlds = select(moves, after, worlds._replace(t=jnp.zeros_like(worlds.t)))
        stage = log.completed + fires
        goes_on = fires & (stage < jnp.sum(plans != NONE, axis=1))
        before, first = put((log.before, log.first), stage, goes_on, (worlds.physics, worlds.obs))
        last, obs = put(log.last, log.completed, running, worlds.obs), log.obs.at[rows, log.length].set(worlds.obs)
        log = Execution(plans, stage, before, first, last, obs, log.length + moves)
        return worlds, jnp.where(fires, 0, streak), moves | goes_on, log

    worlds, zeros = env_state_from(env, starts), jnp.zeros(n, jnp.int32)
    before, first = jax.tree.map(lambda x: jnp.repeat(x[:, None], stages, axis=1), (starts, worlds.obs))
    log = Execution(plans, zeros, before, first, first, jnp.zeros((n, stages * limit, env.interface.size)), zeros)
    return jax.lax.while_loop(lambda carry: carry[2].any(), step, (worlds, zeros, plans[:, 0] != NONE, log))[3]
