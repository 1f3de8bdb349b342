"""What a method asks of a proposer, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from farl_jax.learners import Learner
from farl_jax.population.design import RAW_OBSERVATION
from farl_jax.runs.entries import Entry, Episodes, Refusal
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.task import LoadedTask

Operator = Literal["fresh", "mutate", "rebalance", "cross"]


@dataclass(frozen=True, eq=False)
class Brief:
    """All that a proposer is told of a task. It holds neither the task's name nor its code."""

    goal: str
    outcome: str
    horizon: int
    milestones: dict[str, str]
    interface: Interface

    @classmethod
    def of(cls, task: LoadedTask) -> "Brief":
        stated = task.definition
        return cls(stated.goal, stated.outcome, stated.horizon, dict(stated.milestones), task.interface)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The probe, the latest waves' episodes and the entries so far, best first."""

    brief: Brief
    probe: Episodes
    recent: list[Episodes] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


@dataclass(frozen=True)
class Proposal:
    """An unchecked design. `hyperparameters` are changes to the request's learner of that name."""

    reward: str
    learner: str
    observation: str = RAW_OBSERVATION
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    rationale: str = ""


@dataclass(frozen=True, eq=False)
class Request:
    """`count` designs, made by `operator` from `parents`, to be trained for `steps`.

    `learners` are those permitted, with the batch shapes that the budget fixes. `seed` sets this request
    apart from others like it. `observation` is a program that the designs must use. With `repair`, the
    request is for that one proposal, mended of that cause.
    """

    operator: Operator
    count: int
    evidence: Evidence
    learners: tuple[Learner, ...]
    steps: int
    seed: tuple[int, ...]
    parents: tuple[Entry, ...] = ()
    observation: str | None = None
    repair: tuple[Proposal, str] | None = None


class LimitReached(Exception):
    """The proposer may spend no more. Its message is the run's reason for stopping."""


class Proposer(Protocol):
    @property
    def repairs(self) -> int:
        """How often a refused proposal is sent back."""

    def propose(self, request: Request) -> list[Proposal | Refusal]: ...
