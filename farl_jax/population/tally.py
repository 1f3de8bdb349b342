"""What each lane counts on the device between two checkpoints, and its faults."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.population.design import Checkpoint

MOST_STATISTICS = 8  # that a learner reports of its updates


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


class Tally(NamedTuple):
    """Sums: over steps up to `terms`, over finished episodes for the next five, over `updates` for `optimiser`."""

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
    optimiser: Any


def empty_tally(terms: tuple[int, int], milestones: int) -> Tally:
    """Zeros for [lane, term] `terms`."""
    n = terms[0]
    sums, counts = jnp.zeros(n), jnp.zeros(n, jnp.int32)
    reached, optimiser = jnp.zeros((n, milestones)), jnp.zeros((n, MOST_STATISTICS))
    return Tally(counts, counts, counts, jnp.zeros(terms), counts, sums, sums, counts, reached, counts, optimiser)


def checkpoint(
    tally: Tally, steps: int, terms: Sequence[str], milestones: Sequence[str], statistics: Sequence[str]
) -> Checkpoint:
    """One lane's sums as means."""

    def means(names: Sequence[str], sums: np.ndarray, count: int) -> dict[str, float]:
        return {name: float(total / count) for name, total in zip(names, sums, strict=False)} if count else {}

    def per_episode(total: float) -> float | None:
        return float(total / tally.episodes) if tally.episodes else None

    return Checkpoint(
        steps=steps,
        episodes=int(tally.episodes),
        outcome=per_episode(tally.outcome),
        episode_return=per_episode(tally.episode_return),
        length=per_episode(tally.length),
        milestones=means(milestones, tally.milestones, tally.episodes),
        terms=means(terms, tally.terms, tally.steps - tally.source_steps),
        optimiser=means(statistics, tally.optimiser, tally.updates),
        source_steps=int(tally.source_steps),
        handoffs=int(tally.handoffs),
    )
