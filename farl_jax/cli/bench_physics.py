"""`bench suite=tasks`: each built-in task under random actions, against bare `mujoco.batch` on the same states."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import mujoco.batch
import numpy as np
from rich.console import Console
from rich.table import Table

from farl_jax.cli.display import plain
from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Mujoco
from farl_jax.tasks.episodes import Worlds, advance, begin, restart
from farl_jax.tasks.loading import builtin_tasks, load_task
from farl_jax.tasks.native import load, usable_cores
from farl_jax.tasks.task import LoadedTask

TARGET_SHARE = 0.6
WORLDS = 512  # 64 lanes of 8 environments
_STEPS, _ROUNDS = 8, 5


def physics_rows(out: Console) -> list[dict[str, Any]]:
    rows, table = [], Table("task", "steps/s", "bare steps/s", f"share (target {TARGET_SHARE:.0%})", box=None)
    for name in builtin_tasks():
        try:
            task = load_task(name, physics="native")
        except UserError as error:
            out.print(plain(f"{name} is unmeasured: {error}"))
            continue
        if isinstance(task.definition.dynamics, Mujoco):
            rows.append(row := measure_physics(task, task.definition.dynamics))
            table.add_row(name, f"{row['steps_per_s']:,.0f}", f"{row['bare_steps_per_s']:,.0f}", f"{row['share']:.0%}")
    out.print(table)
    return rows


def measure_physics(task: LoadedTask, dynamics: Mujoco) -> dict[str, Any]:
    """Ours has the actions' draws, observations, feedback and resets. Bare is the `step` call and nothing else.

    The two take turns, and each figure is the median of the rounds.
    """
    everyone = jnp.ones(WORLDS, bool)

    @jax.jit
    def run(worlds: Worlds, key: jax.Array) -> Any:
        def step(worlds: Worlds, key: jax.Array) -> Any:
            action_key, *keys = jax.random.split(key, 3)
            step_keys, reset_keys = (jax.random.split(each, WORLDS) for each in keys)
            actions = task.interface.actions.sample(action_key, (WORLDS,))
            after, transition, ended = advance(task, worlds, actions, step_keys, everyone)
            return restart(task, after, reset_keys, ended), (after.physics.hidden, transition)

        return jax.lax.scan(step, worlds, jax.random.split(key, _STEPS))

    batch = mujoco.batch.Batch(dynamics.model, WORLDS, usable_cores())
    worlds = jax.jit(lambda key: begin(task, jax.random.split(key, WORLDS), everyone))(jax.random.key(0))
    ours, bare = [], []
    for key in jax.random.split(jax.random.key(1), 2 + _ROUNDS):  # the first two compile, and leave the start
        began = time.perf_counter()
        worlds, (states, _) = jax.block_until_ready(run(worlds, key))
        ours.append(time.perf_counter() - began)
        bare.append(0.0)
        for i in range(_STEPS):
            rows, edits = jax.tree.map(lambda x, i=i: np.asarray(x)[i], states)
            load(batch, np.asarray(everyone), rows.view(np.float64), {}, edits)
            began = time.perf_counter()
            batch.step(nstep=dynamics.substeps)
            bare[-1] += time.perf_counter() - began
    rate, limit = (WORLDS * _STEPS / statistics.median(seconds[2:]) for seconds in (ours, bare))
    return {"name": task.name, "worlds": WORLDS, "steps_per_s": rate, "bare_steps_per_s": limit, "share": rate / limit}
