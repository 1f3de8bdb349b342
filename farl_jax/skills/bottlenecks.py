"""Where composite tasks fail, and the practice task that is built from such a stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from farl_jax.programs.program import Program, call_predicate
from farl_jax.skills.execution import NONE, Execution, rows_of
from farl_jax.tasks.dynamics import Physics

Selection = Literal["bottleneck", "random", "strongest"]


def first_failures(execution: Execution) -> tuple[np.ndarray, np.ndarray]:
    """For the episodes of one plan, how many reached each stage and how many ended there. Later stages get no blame."""
    stages = int(np.sum(execution.plan[0] != NONE))
    failures = np.bincount(execution.completed[execution.failed], minlength=stages)
    return execution.attempted.sum(axis=0)[:stages], failures


def chosen_stage(
    selection: Selection, reached: np.ndarray, failures: np.ndarray, rng: np.random.Generator
) -> int | None:
    """The paper's Equation 1, or one of its two controls, among the stages reached. None if nothing failed."""
    candidates = np.flatnonzero(reached)
    if not failures.any():
        return None
    if selection == "bottleneck":
        return int(failures.argmax())
    if selection == "random":
        return int(rng.choice(candidates))
    return int(candidates[np.argmin(failures[candidates] / reached[candidates])])


def mixture(states: Sequence[int], ages: Sequence[int]) -> np.ndarray:
    """Each task's share of episodes: sqrt(valid start states) * 2 ** -(rounds since it was first a bottleneck)."""
    weights = np.sqrt(states) * 0.5 ** np.asarray(ages)
    return weights / weights.sum()


@dataclass(frozen=True)
class Shaping:
    """A reward from the design search, with a weight for each of its terms."""

    program: Program
    weights: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class PracticeTask:
    """An atomic task, begun from saved states and paid by a generated predicate. `validation` is never trained on."""

    atomic: int
    predicate: Program
    starts: Physics
    validation: Physics
    counts: tuple[int, int]
    age: int
    shaping: Shaping | None = None


def unsolved_starts(execution: Execution, atomic: int, predicate: Program) -> tuple[Physics, int]:
    """The states saved before each attempt at `atomic`, however it went, less those that are solved already."""
    at = execution.attempts_at(atomic)
    kept = np.flatnonzero(~holds(predicate, execution.first[at]))
    return rows_of(execution.before, tuple(index[kept] for index in at)), len(kept)


def practice_task(execution: Execution, atomic: int, predicate: Program, age: int, most: int) -> PracticeTask | None:
    """Up to a quarter of the states, and at `most` so many, are kept back. None with fewer than two in all."""
    states, n = unsolved_starts(execution, atomic, predicate)
    if n < 2:
        return None
    kept_back = np.linspace(0, n - 1, min(most, max(1, n // 4))).astype(int)  # from every composite that has the task
    rest = np.setdiff1d(np.arange(n), kept_back)
    parts = rows_of(states, rest), rows_of(states, kept_back)
    return PracticeTask(atomic, predicate, *parts, (len(rest), len(kept_back)), age)


def holds(predicate: Program, obs: np.ndarray) -> np.ndarray:
    """For observations on the host."""
    return np.asarray(call_predicate(predicate, padded(obs)))[: len(obs)]


def padded(obs: np.ndarray) -> Any:
    """To a power of 8 rows, since each number of them is a compile."""
    return np.pad(obs, ((0, 8 ** max(4, -(-len(obs).bit_length() // 3)) - len(obs)), (0, 0)))
