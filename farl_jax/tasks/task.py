"""The Task contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax

from farl_jax.tasks.dynamics import Functions, Mujoco, Simulator
from farl_jax.tasks.interface import Actions, Field, Interface

Total = Literal["sum", "mean", "max", "last"]
HOST_ENGINES = ("native", "host")  # these step their worlds outside JAX


class Feedback(NamedTuple):
    """What a task says of one transition.

    `score` is the evaluator's, and adds up to the outcome by the task's `total`. `milestones` has one flag
    for each of the task's, latched by the framework. Programs never see these two. `truncated` ends an
    episode as its horizon does.
    """

    native_reward: Any
    terminated: Any
    score: Any
    milestones: Mapping[str, Any] = {}
    info: Mapping[str, Any] = {}
    truncated: Any = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """What a task file's `task(access)` returns. The functions are pure JAX, for one world.

    `observe(state)` gives the raw observation and `feedback(before, action, after)` judges a transition.
    `outcome` and the values of `milestones` say in words what is measured. The outcome is the `total` of an
    episode's scores; `mean` is their sum over the horizon. `scored_by_reward` says that it only restates
    the native return, which withholding the reward then does not fully hide.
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


@dataclass(frozen=True, eq=False)
class LoadedTask:
    """A task under one access setting, on one engine. `digest` identifies what it was made from."""

    name: str
    digest: str
    definition: Task
    interface: Interface
    physics: str
    simulator: Simulator

    @property
    def fully_withheld(self) -> bool:
        return self.interface.access == "withheld" and not self.definition.scored_by_reward
