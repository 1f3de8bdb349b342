"""Measures the machine's upper bounds: the speed of matrix products, and of bare physics in `mujoco.batch`.

It also implements `bench suite=tasks`, which compares each built-in MuJoCo task with bare physics.
"""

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
from farl_jax.tasks.native import Hidden, load_batch, usable_cores
from farl_jax.tasks.task import LoadedTask

NUM_ENVS = 512  # The number of environments in a batch, as for 64 lanes of 8 environments.
_STEPS, _ROUNDS = 8, 5  # The control steps per timed round, and the number of timed rounds.


def matmul_row(size: int = 2048) -> Row:
    """Measure the GFLOP/s of multiplying two square float32 matrices. The first call compiles, and is not counted."""
    x, multiply, seconds = jnp.ones((size, size)), jax.jit(jnp.matmul), []
    for _ in range(1 + _ROUNDS):
        began = time.perf_counter()
        jax.block_until_ready(multiply(x, x))
        seconds.append(time.perf_counter() - began)
    return {"name": f"float32 matrices of {size:,}", "GFLOP_per_s": 2e-9 * size**3 / statistics.median(seconds[1:])}


def bare_rate(task: LoadedTask, states: list[Hidden]) -> float:
    """Return the control steps per second of `mujoco.batch` alone, summed over the environments.

    It takes one control step from each batch of environments in `states`, and times only the `step` call.
    """
    dynamics, num_envs, seconds = task.definition.dynamics, len(states[0].rows), 0.0
    assert isinstance(dynamics, Mujoco)
    batch = mujoco.batch.Batch(dynamics.model, num_envs, usable_cores())
    for rows, edits in states:
        load_batch(batch, np.ones(num_envs, bool), np.ascontiguousarray(rows).view(np.float64), {}, edits)
        began = time.perf_counter()
        batch.step(nstep=dynamics.substeps)
        seconds += time.perf_counter() - began
    return num_envs * len(states) / seconds


def physics_rows() -> Iterator[Row]:
    """Yield the rows of `bench suite=tasks`, one for each built-in MuJoCo task."""
    for name in builtin_tasks():
        try:
            task = load_task(name, physics="native")
        except UserError as error:
            yield {"name": name, "unmeasured": f"unmeasured, since {error}"}
            continue
        if isinstance(task.definition.dynamics, Mujoco):
            yield measure_physics(task)


def measure_physics(task: LoadedTask) -> Row:
    """Compare the speed of stepping a task with that of bare physics from the same states.

    The task's time also includes sampling actions, observations, the evaluator's feedback and resets. The two are timed
    in alternating rounds, and each figure is the median over the rounds.
    """
    all_active = jnp.ones(NUM_ENVS, bool)

    @jax.jit
    def run(env_state: EnvState, key: jax.Array) -> Any:
        def step(env_state: EnvState, key: jax.Array) -> Any:
            action_key, *keys = jax.random.split(key, 3)
            step_keys, reset_keys = (jax.random.split(batch_key, NUM_ENVS) for batch_key in keys)
            actions = task.interface.actions.sample(action_key, (NUM_ENVS,))
            next_state, transition, ended = step_envs(task, env_state, actions, step_keys, all_active)
            return reset_ended(task, next_state, reset_keys, ended), (next_state.physics.hidden, transition)

        return jax.lax.scan(step, env_state, jax.random.split(key, _STEPS))

    env_state = jax.jit(lambda key: init_envs(task, jax.random.split(key, NUM_ENVS), all_active))(jax.random.key(0))
    task_rates, bare_rates = [], []
    # The first two rounds are not counted. They compile, and move the environments away from their initial states.
    for key in jax.random.split(jax.random.key(1), 2 + _ROUNDS):
        began = time.perf_counter()
        env_state, (states, _) = jax.block_until_ready(run(env_state, key))
        task_rates.append(NUM_ENVS * _STEPS / (time.perf_counter() - began))
        bare_rates.append(
            bare_rate(task, [jax.tree.map(lambda x, i=i: np.asarray(x)[i], states) for i in range(_STEPS)])
        )
    rate, limit = statistics.median(task_rates[2:]), statistics.median(bare_rates[2:])
    return {
        "name": task.name,
        "worlds": NUM_ENVS,
        "steps_per_s": rate,
        "bare_steps_per_s": limit,
        "share": rate / limit,
    }
