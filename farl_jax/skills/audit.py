"""Scores executions with the benchmark's own predicates, for the rows of a run's result.

No other module evaluates those predicates, and nothing that is computed here affects training or selection.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.program import Program
from farl_jax.skills.benchmark import Benchmark
from farl_jax.skills.bottlenecks import evaluate_predicate, pad_rows
from farl_jax.skills.execution import NO_STAGE, Execution, Executor, rows_of
from farl_jax.skills.registry import Registry
from farl_jax.tasks.observation import Observation


def solved(benchmark: Benchmark, obs: np.ndarray) -> np.ndarray:
    """Tell which atomic tasks are solved in observations [..., features], as flags of shape [..., atomic tasks]."""
    rows = obs.reshape(-1, obs.shape[-1])
    return np.asarray(_solved(benchmark, pad_rows(rows)))[: len(rows)].reshape(*obs.shape[:-1], len(benchmark.atomics))


@functools.partial(jax.jit, static_argnums=0)
def _solved(benchmark: Benchmark, obs: jax.Array) -> jax.Array:
    named = Observation(obs, benchmark.fields)
    return jnp.stack([jax.vmap(atomic.solved)(named) for atomic in benchmark.atomics], axis=1).astype(bool)


def stages_reached(flags: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Count the stages that each episode solved in order, each at a later step than the one before.

    `flags` [episodes, time, stages] says when each stage was solved, and `length` [episodes] how many steps are valid.
    """
    times, earliest, reached = np.arange(flags.shape[1])[None], np.zeros(len(flags), int), np.zeros(len(flags), int)
    for stage in range(flags.shape[2]):
        solved_at = flags[..., stage] & (times >= earliest[:, None]) & (times < length[:, None])
        reached += solved_at.any(axis=1) & (reached == stage)
        earliest = solved_at.argmax(axis=1) + 1
    return reached


def scores(benchmark: Benchmark, executions: Sequence[Execution]) -> dict[str, Any]:
    """Return the composite tasks' success rates, and how often the right stage was blamed for a failure.

    `executions` has one entry for each of the benchmark's composite tasks. A failure is attributed correctly if the
    first stage that it did not complete has the same atomic task as the first stage that was not truly solved.
    """
    rows, failures, correct = list[dict[str, Any]](), 0, 0
    for composite, execution in zip(benchmark.composites, executions, strict=True):
        stages = np.array([benchmark.instructions.index(stage) for stage in composite.stages])
        reached = stages_reached(solved(benchmark, execution.obs)[..., stages], execution.length)
        failed = np.flatnonzero(reached < len(stages))
        blamed = np.pad(execution.plan, ((0, 0), (0, 1)), constant_values=NO_STAGE)[failed, execution.completed[failed]]
        failures, correct = failures + len(failed), correct + int(np.sum(blamed == stages[reached[failed]]))
        success = float(np.mean(reached == len(stages)))
        rows.append({"instruction": composite.instruction, "seen": composite.seen, "success": success})
    return {
        "seen": _mean([row["success"] for row in rows if row["seen"]]),
        "unseen": _mean([row["success"] for row in rows if not row["seen"]]),
        "composites": rows,
        "attribution": {"failures": failures, "correct": correct},
    }


def agreement(benchmark: Benchmark, execution: Execution, predicates: Mapping[int, Program]) -> dict[str, Any]:
    """Compare each generated predicate with the benchmark's, at the end of every attempt at its task."""
    rows = {}
    for atomic, predicate in predicates.items():
        final_obs = execution.last[execution.attempts_at(atomic)]
        generated, actual = evaluate_predicate(predicate, final_obs), solved(benchmark, final_obs)[:, atomic]
        errors = {
            "false_successes": int(np.sum(generated & ~actual)),
            "false_failures": int(np.sum(~generated & actual)),
        }
        rows[benchmark.instructions[atomic]] = {"attempts": len(final_obs), "solved": int(actual.sum()), **errors}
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
    """Measure how practice has affected the atomic tasks that were never practised themselves.

    Each such task is run alone, from the states in which `execution` began it. `base` is its success rate with the
    pretrained adapter, and `adapted` the mean over the registered adapters of its family. A task whose family has none
    is left out.
    """

    def success(owner: str | None, atomic: int) -> float:
        starts = rows_of(execution.before, attempts := execution.attempts_at(atomic))
        adapter = registry.registered[owner] if owner else registry.base
        stacked = registry.with_adapters({registry.owners[atomic]: adapter}).stacked()
        alone = executor.run(*stacked, np.full((len(attempts[0]), 1), atomic), starts, key)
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
