"""Loads a benchmark from its name or its file, checks it, and builds its environment, for `pretrain` and `evolve`."""

import dataclasses
import functools
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.bundled import builtin_benchmarks
from farl_jax.errors import UserError, unknown
from farl_jax.skills.benchmark import Atomic, Benchmark
from farl_jax.tasks.dynamics import Mujoco, Physics, without_weak_types
from farl_jax.tasks.episodes import env_state_from
from farl_jax.tasks.loading import (
    Source,
    as_user_errors,
    build_task,
    digest_of,
    model_values,
    resolved_engine,
    source_of,
)
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.task import Feedback, LoadedTask, Task


@dataclass(frozen=True, eq=False)
class LoadedBenchmark:
    """A benchmark that is ready to run.

    Attributes:
        definition: What the benchmark file returned.
        env: The benchmark's environment, as a task with no reward and no score. Practice is given only this, and so
            cannot use the benchmark's predicates.
        path: The benchmark file.
    """

    definition: Benchmark
    env: LoadedTask
    path: Path


def load_benchmark(task: str, physics: str = "auto") -> LoadedBenchmark:
    """Load a built-in benchmark by its name, or a benchmark file by its path, on the engine `physics`."""
    builtin = builtin_benchmarks()
    if task not in builtin and not task.endswith(".py"):
        raise UserError(f"{unknown('benchmark', task, builtin)} Or give a benchmark file, which ends in .py.")
    return _load(source_of(builtin.get(task, Path(task).expanduser()), "benchmark"), resolved_engine(physics))


# Compiled functions are cached by the identity of the environment, so loading a file again must return the same object.
@functools.cache
def _load(source: Source, physics: str) -> LoadedBenchmark:
    with as_user_errors(f"the benchmark file {source.path}", [source.path], "pretrain"):
        make = runpy.run_path(str(source.path)).get("benchmark")
        if not (callable(make) and isinstance(benchmark := make(), Benchmark)):
            raise UserError(f"{source.path} must define `benchmark()`, which returns a farl_jax.skills.Benchmark")
        task = Task(
            goal=benchmark.scene,
            outcome="none",
            horizon=benchmark.stage_steps,
            fields=benchmark.fields,
            actions=benchmark.actions,
            dynamics=benchmark.dynamics,
            observe=benchmark.observe,
            feedback=lambda *_: Feedback(jnp.zeros(()), jnp.array(False), jnp.zeros(())),
        )
        digest = digest_of(repr([source.digest, *model_values(benchmark.dynamics)]).encode())
        env = build_task(source.path.stem, digest, task, "withheld", physics)
        for atomic in benchmark.atomics:
            _check_shapes(env, atomic)
        keys = jax.random.split(jax.random.key(0), (len(benchmark.atomics), 1))
        jax.eval_shape(lambda keys: env_state_from(env, single_stage_starts(env, benchmark.atomics, keys)), keys)
        return LoadedBenchmark(benchmark, env, source.path)


def _check_shapes(env: LoadedTask, atomic: Atomic) -> None:
    """Raise a `UserError` if an atomic task's `demonstrate` or `solved` returns the wrong shapes."""

    def results(obs: jax.Array) -> Any:
        named = Observation(obs, env.interface.fields)
        return *atomic.demonstrate(named), atomic.solved(named)

    shapes = [x.shape for x in jax.eval_shape(results, jnp.zeros(env.interface.size))]
    if shapes != [env.interface.actions.zero().shape, (), ()]:
        raise UserError(
            f"for {atomic.instruction!r}, `demonstrate` must give an action and a flag, and `solved` a flag; "
            f"their shapes are {shapes}"
        )


def single_stage_starts(env: LoadedTask, atomics: tuple[Atomic, ...], keys: jax.Array) -> Physics:
    """Return the states in which demonstrations begin, as one flat batch, for keys [atomic tasks, episodes]."""
    dynamics: Any = env.definition.dynamics
    simulator: Any = env.simulator
    on_mujoco = isinstance(dynamics, Mujoco)
    starts = [dataclasses.replace(dynamics, reset=a.start).start if on_mujoco else a.start for a in atomics]
    parts = [jax.vmap(start)(task_keys) for start, task_keys in zip(starts, keys, strict=True)]
    joined = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    return simulator.place(joined, jnp.ones(keys.size, bool)) if on_mujoco else Physics(without_weak_types(joined))
