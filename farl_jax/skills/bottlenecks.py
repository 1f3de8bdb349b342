"""Finds the stage at which a composite task fails most, its bottleneck, and builds a practice task from it.

`rounds.Evolution` applies these rules in every round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from farl_jax.programs.program import Program, call_predicate
from farl_jax.skills.execution import NO_STAGE, Execution, rows_of
from farl_jax.tasks.dynamics import Physics

Selection = Literal["bottleneck", "random", "strongest"]


def confirmed(execution: Execution, predicates: Mapping[int, Program]) -> Execution:
    """Return the execution with each episode failed at the first stage whose head fired while its predicate was false.

    `predicates` are by atomic task. For a task that has none, the head is trusted.
    """
    stages, unsolved = np.arange(execution.plan.shape[1]), np.zeros(execution.plan.shape, bool)
    for atomic, predicate in predicates.items():
        attempts = execution.attempts_at(atomic)
        unsolved[attempts] = ~evaluate_predicate(predicate, execution.last[attempts])
    first_unsolved = np.where(unsolved, stages[None], len(stages)).min(axis=1)
    return execution._replace(completed=np.minimum(execution.completed, first_unsolved))


def first_failures(execution: Execution) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each stage of one plan, the episodes that reached it and the episodes that failed at it.

    An episode counts against its first failed stage only. All episodes of `execution` must have the same plan.
    """
    stages = int(np.sum(execution.plan[0] != NO_STAGE))
    failures = np.bincount(execution.completed[execution.failed], minlength=stages)
    return execution.attempted.sum(axis=0)[:stages], failures


def chosen_stage(
    selection: Selection, reached: np.ndarray, failures: np.ndarray, rng: np.random.Generator
) -> int | None:
    """Return the stage to practise among those that were reached, or None if no episode failed.

    `bottleneck` chooses the stage with the most failures, which is the paper's Equation 1. The other selections are the
    paper's controls: `random` chooses uniformly, and `strongest` chooses the stage with the lowest failure rate.
    """
    candidates = np.flatnonzero(reached)
    if not failures.any():
        return None
    if selection == "bottleneck":
        return int(failures.argmax())
    if selection == "random":
        return int(rng.choice(candidates))
    return int(candidates[np.argmin(failures[candidates] / reached[candidates])])


def task_probabilities(states: Sequence[int], ages: Sequence[int]) -> np.ndarray:
    """Return each practice task's share of the episodes, which is proportional to sqrt(states) * 2 ** -age.

    `states` has each task's number of start states, and `ages` the number of rounds since it first was a bottleneck.
    """
    weights = np.sqrt(states) * 0.5 ** np.asarray(ages)
    return weights / weights.sum()


@dataclass(frozen=True)
class Shaping:
    """A shaping reward that the design search found for a bottleneck, with a weight for each of its terms."""

    program: Program
    weights: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class PracticeTask:
    """An atomic task that starts from saved states, and is rewarded by a generated success predicate.

    Attributes:
        atomic: The atomic task's index.
        predicate: The generated predicate.
        starts: The states in which practice episodes begin.
        validation: The states in which validation episodes begin. They are never trained on.
        counts: The numbers of states in `starts` and in `validation`.
        age: The number of rounds since the task first was a bottleneck.
        shaping: A reward that is added to the predicate's sparse one, if there is any.
    """

    atomic: int
    predicate: Program
    starts: Physics
    validation: Physics
    counts: tuple[int, int]
    age: int
    shaping: Shaping | None = None


def unsolved_starts(execution: Execution, atomic: int, predicate: Program) -> tuple[Physics, int]:
    """Return the states in which attempts at `atomic` began and `predicate` was false, and their number.

    Successful attempts count as well as failed ones.
    """
    attempts = execution.attempts_at(atomic)
    unsolved = np.flatnonzero(~evaluate_predicate(predicate, execution.first[attempts]))
    return rows_of(execution.before, tuple(index[unsolved] for index in attempts)), len(unsolved)


def practice_task(
    execution: Execution, atomic: int, predicate: Program, age: int, max_validation: int
) -> PracticeTask | None:
    """Build a practice task from the unsolved start states of `atomic`, or return None if there are fewer than two.

    A quarter of the states are set aside for validation, but at least one and at most `max_validation`.
    """
    states, n = unsolved_starts(execution, atomic, predicate)
    if n < 2:
        return None
    # The rows are evenly spaced, so that they come from every composite task that has this stage.
    validation_rows = np.linspace(0, n - 1, min(max_validation, max(1, n // 4))).astype(int)
    training_rows = np.setdiff1d(np.arange(n), validation_rows)
    parts = rows_of(states, training_rows), rows_of(states, validation_rows)
    return PracticeTask(atomic, predicate, *parts, (len(training_rows), len(validation_rows)), age)


def evaluate_predicate(predicate: Program, obs: np.ndarray) -> np.ndarray:
    """Evaluate a predicate on NumPy observations [rows, features], and return a flag for each row."""
    return np.asarray(call_predicate(predicate, pad_rows(obs)))[: len(obs)]


def pad_rows(obs: np.ndarray) -> Any:
    """Pad `obs` with rows of zeros to a power of 8, at least 4096, because each new row count causes a compilation."""
    return np.pad(obs, ((0, 8 ** max(4, -(-len(obs).bit_length() // 3)) - len(obs)), (0, 0)))
