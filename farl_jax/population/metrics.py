"""What each lane counts on the device between two checkpoints, and its faults."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.results import Checkpoint
from farl_jax.learners.checking import MAX_LEARNER_METRICS


class Fault(enum.IntEnum):
    """A lane's status. Its lower-case name is what results show."""

    OK = 0
    NONFINITE_SIMULATOR = 1
    NONFINITE_OBSERVATION_PROGRAM = 2
    NONFINITE_REWARD_PROGRAM = 3
    NONFINITE_LEARNER = 4
    NONFINITE_EVALUATION = 5


def mark(faults: jax.Array, fault: Fault, *values: Any) -> jax.Array:
    """Give `fault` to each lane that has none yet and has a non-finite value."""
    finite = [jnp.isfinite(x).reshape(*faults.shape, -1).all(axis=-1) for x in jax.tree.leaves(values)]
    return jnp.where((faults == Fault.OK) & ~jnp.stack(finite).all(axis=0), jnp.int32(fault), faults)


class Metrics(NamedTuple):
    """Sums since the last checkpoint.

    The first four are over steps, the next five over finished episodes, and `learner_metrics` over `updates`.
    """

    steps: Any
    source_steps: Any
    handoffs: Any
    terms: Any
    episodes: Any
    outcome: Any
    episode_return: Any
    length: Any
    milestones: Any
    updates: Any
    learner_metrics: Any


def zero_metrics(terms: tuple[int, int], milestones: int) -> Metrics:
    """Zeros for [lane, term] `terms`."""
    n = terms[0]
    sums, counts = jnp.zeros(n), jnp.zeros(n, jnp.int32)
    reached, learner_metrics = jnp.zeros((n, milestones)), jnp.zeros((n, MAX_LEARNER_METRICS))
    return Metrics(
        counts, counts, counts, jnp.zeros(terms), counts, sums, sums, counts, reached, counts, learner_metrics
    )


def checkpoint(
    metrics: Metrics, steps: int, terms: Sequence[str], milestones: Sequence[str], statistics: Sequence[str]
) -> Checkpoint:
    """One lane's sums as means."""

    def means(names: Sequence[str], sums: np.ndarray, count: int) -> dict[str, float]:
        return {name: float(total / count) for name, total in zip(names, sums, strict=False)} if count else {}

    def per_episode(total: float) -> float | None:
        return float(total / metrics.episodes) if metrics.episodes else None

    return Checkpoint(
        steps=steps,
        episodes=int(metrics.episodes),
        outcome=per_episode(metrics.outcome),
        episode_return=per_episode(metrics.episode_return),
        length=per_episode(metrics.length),
        milestones=means(milestones, metrics.milestones, metrics.episodes),
        terms=means(terms, metrics.terms, metrics.steps - metrics.source_steps),
        learner_metrics=means(statistics, metrics.learner_metrics, metrics.updates),
        source_steps=int(metrics.source_steps),
        handoffs=int(metrics.handoffs),
    )
