"""Defines `Evaluator`, which scores episodes, and puts one in place of a task's own scoring.

An evaluator reads named observation fields instead of the simulator's state, so it can be added to any task.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks.metrics import Metric, measure
from farl_jax.tasks.observation import CheckedDict, Observation
from farl_jax.tasks.task import Feedback, Task, Total


class EvaluatorStep(NamedTuple):
    """A transition as an evaluator reads it. Unlike a program's `Step`, it is complete under either access setting."""

    obs: Observation
    action: jax.Array
    next_obs: Observation
    native_reward: jax.Array
    terminated: jax.Array
    info: CheckedDict


# A pure JAX function from an `EvaluatorStep` to a scalar.
Rule = Callable[[Any], Any]


@dataclass(frozen=True)
class Evaluator:
    """The fixed measure by which designs are ranked.

    Its functions are pure JAX. Each takes one transition, `step`, and can read `step.obs`, `step.action`,
    `step.next_obs`, and the task's own `step.native_reward`, `step.terminated` and `step.info`.

    Attributes:
        outcome: What is measured, in words. A higher outcome is better.
        score: A function `score(step)` that returns a scalar.
        total: How an episode's scores are combined into its outcome: `sum`, `mean`, `max` or `last`. `mean` divides the
            sum by the horizon.
        milestones: A pair `(meaning, condition)` for each milestone, by name and in the order of progress. The meaning
            is in words, and `condition(step)` tells whether the step reaches the milestone.
        ends: An optional function `ends(step)` that terminates the episode. The task's own termination still applies.
        score_after_end: The score of each step from an early end up to the horizon, as a number or as a function
            `score_after_end(step)` of the last step. Without it those steps are not scored, so they count as 0 in a sum
            or a mean, and a policy can avoid a negative score by ending its episode.
        metrics: Further measures of an episode, by name. A design whose metrics are within their limits outranks any
            whose metrics are not.
    """

    outcome: str
    score: Rule
    total: Total = "sum"
    milestones: Mapping[str, tuple[str, Rule]] = field(default_factory=dict)
    ends: Rule | None = None
    score_after_end: float | Rule | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)


def evaluator_step(task: Task, before: Any, action: jax.Array, after: Any, feedback: Feedback) -> EvaluatorStep:
    """Build the `EvaluatorStep` of a transition between two states, from the task's own `feedback` on it."""
    observe = task.observe_exact or task.observe
    obs, next_obs = (Observation(observe(state).astype(jnp.float32), task.fields) for state in (before, after))
    return EvaluatorStep(obs, action, next_obs, feedback.native_reward, feedback.terminated, CheckedDict(feedback.info))


def measure_step(task: Task, before: Any, action: jax.Array, after: Any, feedback: Feedback) -> jax.Array:
    """Return the task's metrics on one transition, as `metrics.measure` does. The task must have some."""
    return measure(task.metrics, evaluator_step(task, before, action, after, feedback))


def with_evaluator(task: Task, evaluator: Evaluator) -> Task:
    """Return the task with the evaluator's scoring. It keeps its own milestones and metrics if that has none."""

    def feedback(before: Any, action: jax.Array, after: Any) -> Feedback:
        original = task.feedback(before, action, after)
        step = evaluator_step(task, before, action, after, original)
        return original._replace(
            terminated=jnp.logical_or(original.terminated, evaluator.ends(step))
            if evaluator.ends
            else original.terminated,
            score=evaluator.score(step),
            milestones={name: rule(step) for name, (_, rule) in evaluator.milestones.items()} or original.milestones,
        )

    after_end: Any = evaluator.score_after_end

    def score_after_end(before: Any, action: jax.Array, after: Any) -> Any:
        return after_end(evaluator_step(task, before, action, after, task.feedback(before, action, after)))

    return dataclasses.replace(
        task,
        outcome=evaluator.outcome,
        total=evaluator.total,
        scored_by_reward=False,
        feedback=feedback,
        score_after_end=score_after_end if callable(after_end) else after_end,
        milestones={name: meaning for name, (meaning, _) in evaluator.milestones.items()} or task.milestones,
        metrics=evaluator.metrics or task.metrics,
    )
