"""The forms that an LLM fills in, and their meaning. Structured output has no open dicts, so pairs come as lists."""

import dataclasses
import functools
from types import GenericAlias
from typing import Any

import pydantic

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.errors import unknown
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.request import OUTCOME, Proposal, Request
from farl_jax.runs.entries import Prediction, Refusal
from farl_jax.runs.hypotheses import Axis, Explanation

_LONGEST_TEXT = 600  # characters that are kept of each statement, since they return in later prompts


class Form(pydantic.BaseModel, allow_inf_nan=False):
    def texts(self) -> dict[str, Any]:
        return {name: value[:_LONGEST_TEXT] if isinstance(value, str) else value for name, value in self}


class Setting(Form):
    name: str
    value: float


class Bounds(Form):
    name: str
    low: float
    high: float


class WrittenPrediction(Form):
    family: str
    mechanism: str = ""
    behaviour: str = ""
    distinguishing: str = ""
    falsifier: str = ""
    risks: str = ""
    temporal_role: str = ""
    compatibility: str = ""
    metric: str = OUTCOME
    min_steps: int = 0


class WrittenPrograms(Form):
    rationale: str
    reward: str
    observation: str

    def proposal(self, learner: str) -> Proposal:
        observation = self.observation if self.observation.strip() else RAW_OBSERVATION
        return Proposal(self.reward, learner, observation, rationale=self.texts()["rationale"])


class RatedPrograms(WrittenPrograms):
    rating: float

    def proposal(self, learner: str) -> Proposal:
        return dataclasses.replace(super().proposal(learner), rating=min(max(self.rating, -1.0), 1.0))


class WrittenDesign(WrittenPrograms):
    learner: str
    hyperparameters: list[Setting]
    weights: list[Setting] = []
    network: str = "default"
    exploration: str = "native"
    domain: list[Bounds] = []
    prediction: WrittenPrediction | None = None

    def proposal(self, learner: str) -> Proposal:
        return dataclasses.replace(
            super().proposal(self.learner),
            hyperparameters=_pairs(self.hyperparameters),
            weights=_pairs(self.weights),
            network=self.network,
            exploration=self.exploration,
            prediction=Prediction(**self.prediction.texts()) if self.prediction else None,
            domain={bounds.name: (bounds.low, bounds.high) for bounds in self.domain},
        )


def design_form(request: Request) -> type[WrittenPrograms]:
    return RatedPrograms if request.rated else WrittenPrograms if request.plain else WrittenDesign


@functools.cache
def listed(name: str, item: type[Form]) -> type[Form]:
    """A reply with one list."""
    fields: dict[str, Any] = {name: (GenericAlias(list, item), ...)}
    return pydantic.create_model(name.title(), __base__=Form, **fields)


class WrittenHypothesis(Form):
    """`change` is a program on the axes that have one, and otherwise the name of what is chosen."""

    subject: str
    kind: str
    observed: str
    claim: str
    alternative: str
    axis: Axis
    change: str
    settings: list[Setting]
    metric: str
    prediction: str
    falsifier: str
    min_steps: int = 0
    value: float = 1.0
    confidence: float = 0.5

    def suggestion(self, inquiry: DiagnosisRequest) -> Suggestion | Refusal:
        designs = {report.entry.design.id: report.entry.design for report in inquiry.reports}
        if self.subject not in designs:
            return Refusal(unknown("subject", self.subject[:40], designs))
        base, settings = Proposal.of(designs[self.subject], inquiry.learners), _pairs(self.settings)
        rewritten = self.change.strip() != ""
        changes: dict[Axis, dict[str, Any]] = {
            "observation": {"observation": self.change if rewritten else RAW_OBSERVATION},
            "reward": {"reward": self.change, "weights": settings}
            if rewritten
            else {"weights": base.weights | settings},
            "learner": {"learner": self.change, "hyperparameters": settings, "network": "default"},
            "network": {"network": self.change},
            "hyperparameters": {"hyperparameters": base.hyperparameters | settings},
            "exploration": {"exploration": self.change},
            "relay": {},
        }
        stated = {field.name: self.texts()[field.name] for field in dataclasses.fields(Explanation)}
        stated |= {"value": min(max(self.value, 0.0), 10.0), "confidence": min(max(self.confidence, 0.0), 1.0)}
        readiness = self.change if self.axis == "relay" else ""
        return Suggestion(
            self.subject, Explanation(**stated), dataclasses.replace(base, **changes[self.axis]), readiness
        )


def _pairs(settings: list[Setting]) -> dict[str, float]:
    return {setting.name: setting.value for setting in settings}
