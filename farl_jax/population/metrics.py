"""Defines the faults that freeze a lane, and the metrics that it sums on the device for its learning curve."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.results import Checkpoint
from farl_jax.learners.checking import MAX_LEARNER_METRICS


class Fault(enum.IntEnum):
    """A lane's status: `OK`, or the part in which a non-finite value first appeared.

    Results show the name in lower case.
    """

    OK = 0
    NONFINITE_SIMULATOR = 1
    NONFINITE_OBSERVATION_PROGRAM = 2
    NONFINITE_REWARD_PROGRAM = 3
    NONFINITE_LEARNER = 4
    NONFINITE_EVALUATION = 5


def mark_nonfinite(faults: jax.Array, fault: Fault, *values: Any) -> jax.Array:
    """Return `faults`, with `fault` set for each lane that has none yet and has a non-finite entry in `values`.

    The leading axes of every array in `values` are those of `faults`.
    """
    finite = [jnp.isfinite(x).reshape(*faults.shape, -1).all(axis=-1) for x in jax.tree.leaves(values)]
    return jnp.where((faults == Fault.OK) & ~jnp.stack(finite).all(axis=0), jnp.int32(fault), faults)


class Metrics(NamedTuple):
    """Each lane's sums since the host last read them.

    The sums over finished episodes leave out those that a relay's source policy began.

    Attributes:
        steps: The number of environment steps.
        source_steps: The number of those steps in which a relay's source policy acted.
        handoffs: The number of times that a source policy handed control to the learner.
        terms: Each reward term before weighting, summed over the learner's steps.
        episodes: The number of finished episodes.
        outcome: The sum of their outcomes.
        episode_return: The sum of their returns under the design's reward, without any novelty bonus.
        length: The sum of their lengths.
        milestones: How many of them reached each milestone.
        updates: The number of calls of the learner's `update`.
        learner_metrics: The sum of the metrics that those calls returned.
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


def zero_metrics(terms_shape: tuple[int, int], milestones: int) -> Metrics:
    """Return metrics of zeros. `terms_shape` is (lanes, reward terms), and `milestones` is the number of milestones."""
    lanes = terms_shape[0]
    sums, counts = jnp.zeros(lanes), jnp.zeros(lanes, jnp.int32)
    reached, learner_metrics = jnp.zeros((lanes, milestones)), jnp.zeros((lanes, MAX_LEARNER_METRICS))
    return Metrics(
        counts, counts, counts, jnp.zeros(terms_shape), counts, sums, sums, counts, reached, counts, learner_metrics
    )


def make_checkpoint(
    metrics: Metrics, steps: int, terms: Sequence[str], milestones: Sequence[str], metric_names: Sequence[str]
) -> Checkpoint:
    """Turn one lane's sums into the means that make up the point of its learning curve at `steps`.

    `terms`, `milestones` and `metric_names` name the entries of the vectors in `metrics`. Any further ones are padding.
    """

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
        learner_metrics=means(metric_names, metrics.learner_metrics, metrics.updates),
        source_steps=int(metrics.source_steps),
        handoffs=int(metrics.handoffs),
    )
