"""A bottleneck as a task of its own, for the design search: its saved states, and its predicate as the evaluator."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.bundled import builtin_benchmarks
from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import CHECK_EPISODES
from farl_jax.programs.program import Program, call_predicate
from farl_jax.programs.source import read_source
from farl_jax.runs.arrays import load_arrays, save_arrays
from farl_jax.runs.champion import read_design
from farl_jax.runs.files import write_atomically
from farl_jax.skills.bottlenecks import PracticeTask, Shaping
from farl_jax.skills.execution import rows_of
from farl_jax.skills.loading import LoadedBenchmark, load_benchmark
from farl_jax.skills.policy import HOLD, held
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import env_state_from
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import Feedback, LoadedTask, Task

TASK_FILE = "bottleneck.py"
_TASK = '''"""A bottleneck that the sparse reward did not reach, as a task. Its parts lie beside this file."""

from farl_jax.skills.handoff import bottleneck_task


def task(access):
    return bottleneck_task(__file__)
'''


def write_bottleneck(folder: Path, benchmark: LoadedBenchmark, task: PracticeTask) -> Path:
    """Returns the task file. The validation states stay behind. One that exists is kept: a search may be using it."""
    if (folder / TASK_FILE).exists():
        return folder / TASK_FILE
    env, builtin = benchmark.env, benchmark.path in [path.resolve() for path in builtin_benchmarks().values()]
    about = {
        "benchmark": env.name if builtin else os.fspath(benchmark.path),
        "digest": env.digest,
        "physics": "auto" if env.physics == "jax" else env.physics,
        "instruction": benchmark.definition.instructions[task.atomic],
    }
    save_arrays(folder / "states.npz", jax.tree.leaves(task.starts))
    write_atomically(folder / "success.py", task.predicate.source.encode())
    write_atomically(folder / "bottleneck.json", json.dumps(about, indent=1).encode())
    write_atomically(folder / TASK_FILE, _TASK.encode())
    return folder / TASK_FILE


def shaping_of(run: Path, checker: Checker) -> Shaping:
    """The reward of a search's champion."""
    design, _ = read_design(run)
    program = checker.check(design.reward)
    return Shaping(program, tuple(design.multipliers(program.terms)))


class _State(NamedTuple):
    obs: jax.Array
    streak: jax.Array


@dataclass(frozen=True, eq=False)
class _Restoring:
    """Begins from saved states. It applies the predicate too, since an exported program takes whole batches only."""

    env: LoadedTask
    states: Physics
    predicate: Program

    @property
    def engine(self) -> str:
        return self.env.physics

    def reset(self, keys: jax.Array, active: jax.Array) -> Physics:
        states = jax.tree.map(jnp.asarray, self.states)
        rows = jax.vmap(lambda key: jax.random.randint(key, (), 0, len(jax.tree.leaves(states)[0])))(keys)
        env_state = env_state_from(self.env, rows_of(states, rows))
        return Physics(_State(env_state.obs, env_state.t), env_state.physics)

    def step(self, physics: Physics, actions: jax.Array, keys: jax.Array, active: jax.Array) -> Physics:
        env_state = env_state_from(self.env, self.env.simulator.step(physics.hidden, actions, keys, active))
        streak = held(physics.state.streak, call_predicate(self.predicate, env_state.obs))
        return Physics(_State(env_state.obs, streak), env_state.physics)


def bottleneck_task(file: str) -> Task:
    """The task of a file that `write_bottleneck` made. It runs on the engine whose states it holds."""
    folder = Path(file).parent
    about = json.loads((folder / "bottleneck.json").read_bytes())
    env = load_benchmark(about["benchmark"], about["physics"]).env
    if env.digest != about["digest"]:
        raise UserError(f"the benchmark {about['benchmark']} has changed since the states in {folder} were saved")
    blank = jax.eval_shape(lambda: env.simulator.reset(jax.random.key(0)[None], jnp.ones(1, bool)))
    states = jax.tree.unflatten(jax.tree.structure(blank), load_arrays(folder / "states.npz"))
    with Checker.on(env.interface, random_rollouts(env, 0, CHECK_EPISODES)) as checker:
        predicate = checker.check(read_source(folder / "success.py"), "predicate")

    def feedback(before: _State, action: Any, after: _State) -> Feedback:
        latched = after.streak >= HOLD
        return Feedback(native_reward=latched, terminated=latched, score=latched)

    return Task(
        goal=f"{env.definition.goal} From where the episode begins: {about['instruction']}, and keep it so.",
        outcome="success rate, by a generated predicate",
        horizon=env.definition.horizon,
        fields=env.definition.fields,
        actions=env.definition.actions,
        dynamics=_Restoring(env, states, predicate),
        observe=lambda state: state.obs,
        feedback=feedback,
    )
