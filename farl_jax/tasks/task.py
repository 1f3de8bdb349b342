"""Defines `Task`, which a task file returns, and `LoadedTask`, which is a task that is ready to run."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.errors import UserError
from farl_jax.tasks.dynamics import Functions, Mujoco, Simulator
from farl_jax.tasks.interface import Actions, Field, Interface
from farl_jax.tasks.metrics import Metric

Total = Literal["sum", "mean", "max", "last"]
# The engines that step their environments outside JAX, through a callback to the host.
HOST_ENGINES = ("native", "host")


class Feedback(NamedTuple):
    """The reward, termination and score of one transition, as `Task.feedback` returns them.

    Attributes:
        native_reward: The task's own reward, a scalar. Programs can read it only with `access="available"`.
        terminated: Whether the episode has reached a terminal state, a scalar.
        score: The evaluator's score, a scalar. `Task.total` combines an episode's scores into its outcome. Programs
            never see it.
        milestones: A scalar flag for each of `Task.milestones`, by name. Once a flag has been true, its milestone
            counts as reached for the rest of the episode. Programs never see the flags.
        info: Further named arrays, which programs can read as `step.info` with `access="available"`.
        truncated: Whether the episode is cut short without terminating, as it is at the horizon. It is a scalar.
    """

    native_reward: Any
    terminated: Any
    score: Any
    milestones: Mapping[str, Any] = {}
    info: Mapping[str, Any] = {}
    truncated: Any = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """The definition of a task, which a task file's `task(access)` returns.

    Its functions are pure JAX and are written for one environment. The engine batches them.

    Attributes:
        goal: What the policy should achieve, in words. The proposer reads it.
        outcome: What the evaluator measures, in words. A higher outcome is better.
        horizon: The largest number of steps in an episode.
        fields: The named parts of the raw observation.
        actions: The action space, a `Discrete` or a `Box`.
        dynamics: How the state is reset and stepped, usually as `Functions` or `Mujoco`.
        observe: A function `observe(state)` that returns the raw observation, a vector.
        feedback: A function `feedback(before, action, after)` that returns the `Feedback` of a step between two states.
        milestones: The meaning of each milestone in words, by name and in the order of progress.
        total: How an episode's scores are combined into its outcome: `sum`, `mean`, `max` or `last`. `mean` divides the
            sum by the horizon.
        scored_by_reward: Whether the outcome only restates the native return. If so, `access="withheld"` does not fully
            hide the native reward, because the proposer sees outcomes.
        score_after_end: The score of each step from an early end up to the horizon, as a number or as a function
            `score_after_end(before, action, after)` of the last step. Without it those steps are not scored, so they
            count as 0 in a sum or a mean, and a policy can avoid a negative score by ending its episode.
        metrics: Further measures of an episode, by name, which may have limits. Programs never see them.
        observe_exact: If `observe` adds noise, a function like it that does not. Evaluators and metrics then read that.
    """

    goal: str
    outcome: str
    horizon: int
    fields: tuple[Field, ...]
    actions: Actions
    dynamics: Functions | Mujoco | Simulator
    observe: Callable[[Any], jax.Array]
    feedback: Callable[[Any, jax.Array, Any], Feedback]
    milestones: Mapping[str, str] = field(default_factory=dict)
    total: Total = "sum"
    scored_by_reward: bool = False
    score_after_end: float | Callable[[Any, jax.Array, Any], Any] | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    observe_exact: Callable[[Any], jax.Array] | None = None

    def __post_init__(self) -> None:
        for name, metric in self.metrics.items():
            if not (isinstance(name, str) and name.isidentifier() and isinstance(metric, Metric)):
                raise UserError(f"`metrics` must map names such as `power` to a farl_jax.tasks.Metric, unlike {name!r}")
        score = self.score_after_end
        if not (score is None or callable(score) or (isinstance(score, numbers.Real) and math.isfinite(score))):
            raise UserError(f"`score_after_end` must be a finite number or a function of the last step, not {score!r}")


def score_after_end(task: Task, before: Any, action: jax.Array, after: Any) -> jax.Array:
    """Return the score of each step after an episode that ends with this transition. The task must define one."""
    rule = task.score_after_end
    score = rule(before, action, after) if callable(rule) else rule
    if not isinstance(score, numbers.Real) and getattr(score, "shape", None) != ():
        found = f"an array of shape {score.shape}" if isinstance(score, jax.Array) else type(score).__name__
        raise UserError(f"`score_after_end` must return one number for a step, not {found}")
    return jnp.asarray(score, jnp.float32)


@dataclass(frozen=True, eq=False)
class LoadedTask:
    """A task that is ready to run under one access setting and on one physics engine. `load_task` returns it.

    Attributes:
        name: A built-in task's name, a task file's name without `.py`, `LIBRARY:ID`, or `task` for a `Task` object.
        digest: A short hash of what the task was made from, by which a resumed run detects a changed task.
        definition: The `Task`, with any replacement goal or evaluator applied.
        interface: The fields, the actions and the access setting, as plain data.
        physics: The name of the engine in use, such as `jax`, `native` or `mjx`.
        simulator: The object that resets and steps a batch of environments on that engine.
    """

    name: str
    digest: str
    definition: Task
    interface: Interface
    physics: str
    simulator: Simulator

    @property
    def fully_withheld(self) -> bool:
        """Whether the native reward is hidden from programs, and the outcome does not restate it either."""
        return self.interface.access == "withheld" and not self.definition.scored_by_reward
