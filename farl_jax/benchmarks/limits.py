"""The machine's limits: bare `mujoco.batch` and matrix products. `bench suite=tasks` holds each task to the first."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco.batch
import numpy as np

from farl_jax.benchmarks.work import Row
from farl_jax.bundled import builtin_tasks
from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco
from farl_jax.tasks.episodes import EnvState, init_envs, reset_ended, step_envs
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.native import Hidden, load, usable_cores
from farl_jax.tasks.task import LoadedTask

WORLDS = 512  # 64 lanes of 8 environments
_STEPS, _ROUNDS = 8, 5


def matmul_row(size: int = 2048) -> Row:
    x, multiply, seconds = jnp.ones((size, size)), jax.jit(jnp.matmul), []
    for _ in range(1 + _ROUNDS):
        began = time.perf_counter()
        jax.block_until_ready(multiply(x, x))
        seconds.append(time.perf_counter() - began)
    return {"name": f"float32 matrices of {size:,}", "GFLOP_per_s": 2e-9 * size**3 / statistics.median(seconds[1:])}


def bare_rate(task: LoadedTask, states: list[Hidden]) -> float:
    """Control steps a second from each of these batches of states, in the `step` call and nothing else."""
    dynamics, worlds, seconds = task.definition.dynamics, len(states[0].rows), 0.0
    assert isinstance(dynamics, Mujoco)
    batch = mujoco.batch.Batch(dynamics.model, worlds, usable_cores())
    for rows, edits in states:
        load(batch, np.ones(worlds, bool), np.ascontiguousarray(rows).view(np.float64), {}, edits)
        began = time.perf_counter()
        batch.step(nstep=dynamics.substeps)
        seconds += time.perf_counter() - began
    return worlds * len(states) / seconds


def physics_rows() -> Iterator[Row]:
    for name in builtin_tasks():
        try:
            task = load_task(name, physics="native")
        except UserError as error:
            yield {"name": name, "unmeasured": f"unmeasured, since {error}"}
            continue
        if isinstance(task.definition.dynamics, Mujoco):
            yield measure_physics(task)


def measure_physics(task: LoadedTask) -> Row:
    """Ours has the actions' draws, observations, feedback and resets. Each figure is the median of rounds in turn."""
    everyone = jnp.ones(WORLDS, bool)

    @jax.jit
    def run(worlds: EnvState, key: jax.Array) -> Any:
        def step(worlds: EnvState, key: jax.Array) -> Any:
            action_key, *keys = jax.random.split(key, 3)
            step_keys, reset_keys = (jax.random.split(each, WORLDS) for each in keys)
            actions = task.interface.actions.sample(action_key, (WORLDS,))
            after, transition, ended = step_envs(task, worlds, actions, step_keys, everyone)
            return reset_ended(task, after, reset_keys, ended), (after.physics.hidden, transition)

        return jax.lax.scan(step, worlds, jax.random.split(key, _STEPS))

    worlds = jax.jit(lambda key: init_envs(task, jax.random.split(key, WORLDS), everyone))(jax.random.key(0))
    ours, bare = [], []
    for key in jax.random.split(jax.random.key(1), 2 + _ROUNDS):  # the first two compile, and leave the start
        began = time.perf_counter()
        worlds, (states, _) = jax.block_until_ready(run(worlds, key))
        ours.append(WORLDS * _STEPS / (time.perf_counter() - began))
        bare.append(bare_rate(task, [jax.tree.map(lambda x, i=i: np.asarray(x)[i], states) for i in range(_STEPS)]))
    rate, limit = statistics.median(ours[2:]), statistics.median(bare[2:])
    return {"name": task.name, "worlds": WORLDS, "steps_per_s": rate, "bare_steps_per_s": limit, "share": rate / limit}
