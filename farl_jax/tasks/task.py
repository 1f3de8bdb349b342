"""The Task contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from farl_jax.tasks.dynamics import Functions, Mujoco, Simulator
from farl_jax.tasks.interface import Actions, Field, Interface


class Feedback(NamedTuple):
    """What a task says of one transition.

    `score` is the evaluator's: an episode's outcome is the sum of its steps' scores. `milestones` has
    one flag for each of the task's, latched by the framework. Programs never see these two.
    """

    native_reward: Any
    terminated: Any
    score: Any
    milestones: Mapping[str, Any] = {}
    info: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """What a task file's `task(access)` returns. The functions are pure JAX, for one world.

    `observe(state)` gives the raw observation and `feedback(before, action, after)` judges a transition.
    `outcome` and the values of `milestones` say in words what is measured.
    """

    goal: str
    outcome: str
    horizon: int
    fields: tuple[Field, ...]
    actions: Actions
    dynamics: Functions | Mujoco
    observe: Callable[[Any], jax.Array]
    feedback: Callable[[Any, jax.Array, Any], Feedback]
    milestones: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class LoadedTask:
    """A task under one access setting, on one engine. `digest` identifies its file's content."""

    name: str
    digest: str
    definition: Task
    interface: Interface
    physics: str
    simulator: Simulator
