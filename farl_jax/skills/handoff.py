"""Hands a bottleneck whose practice earned no reward to the design search, and reads back the reward that it finds.

The bottleneck is written as an ordinary task file. Its episodes begin in the saved states, and its evaluator is the
generated predicate. `rounds.Evolution` writes the file, and the file calls `bottleneck_task`.
"""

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
from farl_jax.skills.policy import HOLD_STEPS, update_streak
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import env_state_from
from farl_jax.tasks.identity import what_changed
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import Feedback, LoadedTask, Task

TASK_FILE = "bottleneck.py"
_TASK_SOURCE = '''"""A bottleneck that the sparse reward did not reach, as a task. Its parts lie beside this file."""

from farl_jax.skills.handoff import bottleneck_task


def task(access):
    return bottleneck_task(__file__)
'''


def write_bottleneck(folder: Path, benchmark: LoadedBenchmark, task: PracticeTask) -> Path:
    """Write a practice task to `folder` as a task file with its data, and return the task file's path.

    The validation states are not written. An existing task file is left as it is, because a search may be using it.
    """
    if (folder / TASK_FILE).exists():
        return folder / TASK_FILE
    env, builtin = benchmark.env, benchmark.path in [path.resolve() for path in builtin_benchmarks().values()]
    metadata = {
        "benchmark": env.name if builtin else os.fspath(benchmark.path),
        "digest": env.digest,
        "physics": "auto" if env.physics == "jax" else env.physics,
        "instruction": benchmark.definition.instructions[task.atomic],
    }
    save_arrays(folder / "states.npz", jax.tree.leaves(task.starts))
    write_atomically(folder / "success.py", task.predicate.source.encode())
    write_atomically(folder / "bottleneck.json", json.dumps(metadata, indent=1).encode())
    write_atomically(folder / TASK_FILE, _TASK_SOURCE.encode())
    return folder / TASK_FILE


def shaping_of(run: Path, checker: Checker) -> Shaping:
    """Return the reward program and term weights of the champion of the search in the folder `run`."""
    design, _ = read_design(run)
    checker.stored.add(design.reward)
    program = checker.check(design.reward)
    return Shaping(program, tuple(design.multipliers(program.terms)))


class _State(NamedTuple):
    """The bottleneck task's state: the observation, and the number of steps in a row at which the predicate held."""

    obs: jax.Array
    streak: jax.Array


@dataclass(frozen=True, eq=False)
class _SavedStateSimulator:
    """A simulator that wraps the benchmark's, and begins each episode in a random one of the saved `states`.

    It also evaluates the predicate, because an exported program takes only whole batches, whereas a task's `feedback`
    sees one environment. The benchmark's own state is kept in `Physics.hidden`.
    """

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
        streak = update_streak(physics.state.streak, call_predicate(self.predicate, env_state.obs))
        return Physics(_State(env_state.obs, streak), env_state.physics)


def bottleneck_task(file: str) -> Task:
    """Return the task for a file that `write_bottleneck` wrote. It runs on the engine that saved its states."""
    folder = Path(file).parent
    metadata = json.loads((folder / "bottleneck.json").read_bytes())
    env = load_benchmark(metadata["benchmark"], metadata["physics"]).env
    if what_changed(env, metadata["digest"], None):
        raise UserError(f"the benchmark {metadata['benchmark']} has changed since the states in {folder} were saved")
    example = jax.eval_shape(lambda: env.simulator.reset(jax.random.key(0)[None], jnp.ones(1, bool)))
    states = jax.tree.unflatten(jax.tree.structure(example), load_arrays(folder / "states.npz"))
    with Checker.from_probe(env.interface, random_rollouts(env, 0, CHECK_EPISODES)) as checker:
        checker.stored.add(source := read_source(folder / "success.py"))
        predicate = checker.check(source, "predicate")

    def feedback(before: _State, action: Any, after: _State) -> Feedback:
        succeeded = after.streak >= HOLD_STEPS
        return Feedback(native_reward=succeeded, terminated=succeeded, score=succeeded)

    return Task(
        goal=f"{env.definition.goal} From where the episode begins: {metadata['instruction']}, and keep it so.",
        outcome="success rate, by a generated predicate",
        horizon=env.definition.horizon,
        fields=env.definition.fields,
        actions=env.definition.actions,
        dynamics=_SavedStateSimulator(env, states, predicate),
        observe=lambda state: state.obs,
        feedback=feedback,
    )
