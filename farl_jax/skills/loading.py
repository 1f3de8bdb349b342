"""From a benchmark's name or file to one that is ready to run."""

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
from farl_jax.tasks.dynamics import Mujoco, Physics, typed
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
    """`env` is the benchmark as a task that pays and scores nothing. It is all that training is given."""

    definition: Benchmark
    env: LoadedTask
    path: Path


def load_benchmark(task: str, physics: str = "auto") -> LoadedBenchmark:
    known = builtin_benchmarks()
    if task not in known and not task.endswith(".py"):
        raise UserError(f"{unknown('benchmark', task, known)} Or give a benchmark file, which ends in .py.")
    return _load(source_of(known.get(task, Path(task).expanduser()), "benchmark"), resolved_engine(physics))


@functools.cache  # compiled steps are keyed on the world's identity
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
            _check(env, atomic)
        keys = jax.random.split(jax.random.key(0), (len(benchmark.atomics), 1))
        jax.eval_shape(lambda keys: env_state_from(env, single_stage_starts(env, benchmark.atomics, keys)), keys)
        return LoadedBenchmark(benchmark, env, source.path)


def _check(env: LoadedTask, atomic: Atomic) -> None:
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
    """For keys as [atomic task, episode], a flat batch of the worlds in which demonstrations begin."""
    dynamics: Any = env.definition.dynamics
    simulator: Any = env.simulator
    on_mujoco = isinstance(dynamics, Mujoco)
    starts = [dataclasses.replace(dynamics, reset=a.start).start if on_mujoco else a.start for a in atomics]
    parts = [jax.vmap(start)(own) for start, own in zip(starts, keys, strict=True)]
    joined = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    return simulator.place(joined, jnp.ones(keys.size, bool)) if on_mujoco else Physics(typed(joined))
