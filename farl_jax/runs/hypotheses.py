"""Hypotheses and their tests, as the ledger and result.json hold them."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from farl_jax.designs.design import Design
from farl_jax.programs.source import program_id

Axis = Literal["observation", "reward", "learner", "network", "hyperparameters", "exploration", "relay"]
Verdict = Literal["supported", "falsified", "inconclusive"]
State = Literal["supported", "suspected", "proposed", "inconclusive", "weakened", "falsified", "exhausted"]


@dataclass(frozen=True)
class Explanation:
    """Why a design falls short, and how to find out. It predicts that a change of `axis` raises `metric`.

    `kind` is a short label that like explanations share, and `observed` what speaks for this one so far.
    `value` rates how well its test tells explanations apart; a test needs `min_steps` a lane.
    """

    kind: str
    claim: str
    axis: Axis
    metric: str
    prediction: str
    falsifier: str
    observed: str = ""
    alternative: str = ""
    min_steps: int = 0
    value: float = 1.0
    confidence: float = 0.5


@dataclass(frozen=True)
class Conditions:
    """Where a finding was made. `task` is the hash of the task's file."""

    task: str
    access: str
    physics: str


@dataclass(frozen=True)
class Comparison:
    """Both arms' metric on each seed. With a `fault`, the contrast did not run as bound and decides nothing."""

    wave: int
    steps: int
    seeds: tuple[int, ...]
    reference: tuple[float | None, ...]
    treatment: tuple[float | None, ...]
    verdict: Verdict
    fault: str | None = None


@dataclass(frozen=True)
class Hypothesis:
    """An explanation, bound to two designs that differ in its axis alone."""

    explanation: Explanation
    author: str
    reference: Design
    treatment: Design
    conditions: Conditions
    state: State
    tests: tuple[Comparison, ...] = ()
    inherited: bool = False

    @property
    def id(self) -> str:
        told = (self.explanation.kind, self.explanation.metric)
        return program_id(json.dumps([*told, *self.arms, *vars(self.conditions).values()]))[:8]

    @property
    def arms(self) -> tuple[str, str]:
        return self.reference.id, self.treatment.id

    def to_json(self) -> dict[str, Any]:
        arms: dict[str, Any] = {"reference": self.reference.to_json(), "treatment": self.treatment.to_json()}
        return dataclasses.asdict(dataclasses.replace(self, **arms))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Hypothesis":
        arms = {arm: Design.from_json(data[arm]) for arm in ("reference", "treatment")}
        return _HYPOTHESIS.validate_python(data | arms)


_HYPOTHESIS = TypeAdapter(Hypothesis)
