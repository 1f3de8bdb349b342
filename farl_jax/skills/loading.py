"""Loads a benchmark from its name or its file, checks it, and builds its environment, for `pretrain` and `evolve`."""

import contextlib
import dataclasses
import functools
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.bundled import builtin_benchmarks
from farl_jax.errors import UserError, unknown
from farl_jax.skills.benchmark import Atomic, Benchmark, Sensors
from farl_jax.tasks.dynamics import Mujoco, Physics, without_weak_types
from farl_jax.tasks.episodes import env_state_from
from farl_jax.tasks.fingerprint import model_values
from farl_jax.tasks.identity import definition_parts, function_parts, identified, joined, option_digests, parts_digest
from farl_jax.tasks.loading import as_user_errors, build_task, is_bundled, on_native_mujoco, resolved_engine
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.sources import Source, digest_of, source_of
from farl_jax.tasks.task import Feedback, LoadedTask, Task
from farl_jax.tasks.user_modules import user_modules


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

    def sense(self, obs: jax.Array) -> Sensors:
        """Return what a backbone that reads images is shown of the observations [batch, features]."""
        definition, indices = self.definition, {field.name: field.index for field in self.definition.fields}
        assert definition.render
        sensed = np.array([i for name in definition.proprioception for i in np.ravel(indices[name])], int)
        return Sensors(jax.vmap(definition.render)(Observation(obs, definition.fields)), obs[:, sensed])


# Compiled functions are cached by the identity of the environment, so loading a file again must return the same object.
_LOADED: dict[tuple[Source, str, str], LoadedBenchmark] = {}


def load_benchmark(task: str, physics: str = "auto") -> LoadedBenchmark:
    """Load a built-in benchmark by its name, or a benchmark file by its path, on the engine `physics`."""
    builtin = builtin_benchmarks()
    if task not in builtin and not task.endswith(".py"):
        raise UserError(f"{unknown('benchmark', task, builtin)} Or give a benchmark file, which ends in .py.")
    source = source_of(builtin.get(task, Path(task).expanduser()), "benchmark")
    # A user's file runs on every load, since a model or a module that it reads may have changed.
    return (_cached_load if is_bundled(source) else _load)(source, resolved_engine(physics))


def _load(source: Source, physics: str) -> LoadedBenchmark:
    """Run and check a benchmark file, and return the same benchmark as before if nothing in it has changed."""
    is_builtin = is_bundled(source)
    with as_user_errors(f"the benchmark file {source.path}", [source.path], "pretrain"):
        with contextlib.nullcontext(dict[str, str]()) if is_builtin else user_modules(source.path) as modules:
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
        env = build_task(source.path.stem, "", task, "withheld", physics)
        for atomic in benchmark.atomics:
            _check_shapes(env, atomic)
        if benchmark.render:
            _check_image(env, benchmark.render)
        keys = jax.random.split(jax.random.key(0), (len(benchmark.atomics), 1))
        jax.eval_shape(lambda keys: env_state_from(env, single_stage_starts(env, benchmark.atomics, keys)), keys)
        own_parts = {"files": {"benchmark": source.digest}, "modules": modules, "options": option_digests(benchmark)}
        parts = joined(definition_parts(task), own_parts)
        if not is_builtin:
            parts |= function_parts(on_native_mujoco(env), True, functools.partial(_task_results, benchmark, env))
        earlier_digest = digest_of(repr([source.digest, *model_values(benchmark.dynamics)]).encode())
        digest = earlier_digest if is_builtin else parts_digest(parts)
        loaded = LoadedBenchmark(benchmark, identified(env, digest, parts, lambda: earlier_digest), source.path)
        return _LOADED.setdefault((source, digest, physics), loaded)


_cached_load = functools.cache(_load)


def _task_results(benchmark: Benchmark, env: LoadedTask, key: jax.Array) -> Any:
    """Call every function of a benchmark's atomic tasks, so that what they compute enters its identity."""
    obs = Observation(jax.random.uniform(key, (env.interface.size,)), env.interface.fields)
    results = [(atomic.start(key), atomic.demonstrate(obs), atomic.solved(obs)) for atomic in benchmark.atomics]
    return results, benchmark.render(obs) if benchmark.render else ()


def _check_image(env: LoadedTask, render: Callable[[Any], jax.Array]) -> None:
    """Raise a `UserError` unless `render` returns an image of floats."""
    image = jax.eval_shape(lambda obs: render(Observation(obs, env.interface.fields)), jnp.zeros(env.interface.size))
    if image.ndim != 3 or not jnp.issubdtype(image.dtype, jnp.floating):
        raise UserError(
            f"`render` must return floats of shape [height, width, channels], not {image.dtype} of shape {image.shape}"
        )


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
