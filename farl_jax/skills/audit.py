"""Executions as the benchmark's own predicates see them. Only this file uses those, and it steers no round."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.program import Program
from farl_jax.skills.benchmark import Benchmark
from farl_jax.skills.bottlenecks import holds, padded
from farl_jax.skills.execution import NONE, Execution, Executor, rows_of
from farl_jax.skills.registry import Registry
from farl_jax.tasks.observation import Observation


def solved(benchmark: Benchmark, obs: np.ndarray) -> np.ndarray:
    """A flag for each atomic task, in place of the last axis."""
    rows = obs.reshape(-1, obs.shape[-1])
    return np.asarray(_solved(benchmark, padded(rows)))[: len(rows)].reshape(*obs.shape[:-1], len(benchmark.atomics))


@functools.partial(jax.jit, static_argnums=0)
def _solved(benchmark: Benchmark, obs: jax.Array) -> jax.Array:
    named = Observation(obs, benchmark.fields)
    return jnp.stack([jax.vmap(atomic.solved)(named) for atomic in benchmark.atomics], axis=1).astype(bool)


def stages_reached(flags: np.ndarray, length: np.ndarray) -> np.ndarray:
    """How many stages each episode solved in their order, from flags as [episode, time, stage]."""
    times, since, reached = np.arange(flags.shape[1])[None], np.zeros(len(flags), int), np.zeros(len(flags), int)
    for stage in range(flags.shape[2]):
        when = flags[..., stage] & (times >= since[:, None]) & (times < length[:, None])
        reached += when.any(axis=1) & (reached == stage)
        since = when.argmax(axis=1) + 1
    return reached


def scores(benchmark: Benchmark, executions: Sequence[Execution]) -> dict[str, Any]:
    """Success, and how often the head's first failure is the true one. There is an execution for each composite."""
    rows, failures, right = list[dict[str, Any]](), 0, 0
    for composite, execution in zip(benchmark.composites, executions, strict=True):
        stages = np.array([benchmark.instructions.index(stage) for stage in composite.stages])
        reached = stages_reached(solved(benchmark, execution.obs)[..., stages], execution.length)
        failed = np.flatnonzero(reached < len(stages))
        blamed = np.pad(execution.plan, ((0, 0), (0, 1)), constant_values=NONE)[failed, execution.completed[failed]]
        failures, right = failures + len(failed), right + int(np.sum(blamed == stages[reached[failed]]))
        success = float(np.mean(reached == len(stages)))
        rows.append({"instruction": composite.instruction, "seen": composite.seen, "success": success})
    return {
        "seen": _mean([row["success"] for row in rows if row["seen"]]),
        "unseen": _mean([row["success"] for row in rows if not row["seen"]]),
        "composites": rows,
        "attribution": {"failures": failures, "correct": right},
    }


def agreement(benchmark: Benchmark, execution: Execution, predicates: Mapping[int, Program]) -> dict[str, Any]:
    """Each generated predicate against the benchmark's, at the end of every attempt at its task."""
    rows = {}
    for atomic, predicate in predicates.items():
        ends = execution.last[execution.attempts_at(atomic)]
        ours, theirs = holds(predicate, ends), solved(benchmark, ends)[:, atomic]
        wrong = {"false_successes": int(np.sum(ours & ~theirs)), "false_failures": int(np.sum(~ours & theirs))}
        rows[benchmark.instructions[atomic]] = {"attempts": len(ends), "solved": int(theirs.sum()), **wrong}
    return rows


def siblings(
    benchmark: Benchmark,
    executor: Executor,
    registry: Registry,
    families: Sequence[str],
    practised: set[int],
    execution: Execution,
    key: jax.Array,
) -> dict[str, Any]:
    """For each task that was never practised, its success alone from the execution's states before it.

    `base` is with no adapter, and `adapted` the mean over the registered adapters of its family.
    """

    def success(owner: str | None, atomic: int) -> float:
        starts = rows_of(execution.before, at := execution.attempts_at(atomic))
        adapter = registry.registered[owner] if owner else registry.base
        stacked = registry.with_adapters({registry.owners[atomic]: adapter}).stacked()
        alone = executor.run(*stacked, np.full((len(at[0]), 1), atomic), starts, key)
        return float(np.mean(~alone.failed & solved(benchmark, alone.last[:, 0])[:, atomic]))

    rows = {}
    for atomic in sorted(set(execution.plan[execution.attempted].tolist()) - practised):
        related = {owner for owner, family in zip(registry.owners, families, strict=True) if family == families[atomic]}
        if owners := sorted(related & registry.registered.keys()):
            adapted = _mean([success(owner, atomic) for owner in owners])
            rows[benchmark.instructions[atomic]] = {"base": success(None, atomic), "adapted": adapted}
    return rows


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
