"""An evaluator that is written on named fields, and so fits any task."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks.observation import Entries, Observation
from farl_jax.tasks.task import Feedback, Task, Total


class EvaluatorStep(NamedTuple):
    """A transition as an evaluator reads it, under either access setting."""

    obs: Observation
    action: jax.Array
    next_obs: Observation
    native_reward: jax.Array
    terminated: jax.Array
    info: Entries


Rule = Callable[[Any], Any]


@dataclass(frozen=True)
class Evaluator:
    """The `outcome`, in words, is the `total` of an episode's `score(step)`.

    `milestones` has for each name, in the order of progress, its meaning in words and its condition.
    `ends(step)` terminates an episode, beside whatever the task itself terminates on.
    """

    outcome: str
    score: Rule
    total: Total = "sum"
    milestones: Mapping[str, tuple[str, Rule]] = field(default_factory=dict)
    ends: Rule | None = None


def judged(task: Task, before: Any, action: jax.Array, after: Any, feedback: Feedback) -> EvaluatorStep:
    obs, next_obs = (Observation(task.observe(state).astype(jnp.float32), task.fields) for state in (before, after))
    return EvaluatorStep(obs, action, next_obs, feedback.native_reward, feedback.terminated, Entries(feedback.info))


def with_evaluator(task: Task, evaluator: Evaluator) -> Task:
    """The task with another outcome. It keeps its own milestones, unless the evaluator has some."""

    def feedback(before: Any, action: jax.Array, after: Any) -> Feedback:
        own = task.feedback(before, action, after)
        step = judged(task, before, action, after, own)
        return own._replace(
            terminated=jnp.logical_or(own.terminated, evaluator.ends(step)) if evaluator.ends else own.terminated,
            score=evaluator.score(step),
            milestones={name: rule(step) for name, (_, rule) in evaluator.milestones.items()} or own.milestones,
        )

    return dataclasses.replace(
        task,
        outcome=evaluator.outcome,
        total=evaluator.total,
        scored_by_reward=False,
        feedback=feedback,
        milestones={name: words for name, (words, _) in evaluator.milestones.items()} or task.milestones,
    )
