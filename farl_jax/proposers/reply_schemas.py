"""The JSON schemas of an LLM's replies, as pydantic models that convert to proposals and suggestions.

Structured output does not allow dicts with arbitrary keys, so the schemas use lists of named values instead. A model's
docstring becomes part of its schema and can reach the LLM, so notes for developers go in comments.

What a schema asks for is stricter than what its model accepts. Claude may skip an optional property, so every property
is required. A reply is still read with the fields' defaults, since it may be recorded or come from a chat window.
"""

import dataclasses
import functools
import re
from types import GenericAlias
from typing import Any

import pydantic
from pydantic.json_schema import SkipJsonSchema

from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.errors import unknown
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.request import OUTCOME, Proposal, Request
from farl_jax.runs.entries import Prediction, Refusal
from farl_jax.runs.hypotheses import Axis, Explanation

# Each statement in a reply is cut to this many characters, because later prompts quote it.
_LONGEST_TEXT = 600


def _require_all(schema: dict[str, Any]) -> None:
    """Make every property of an object's JSON schema required, and suggest no empty default for any."""
    schema["required"] = list(schema["properties"])
    for field in schema["properties"].values():
        if field.get("default") in (None, ""):
            field.pop("default", None)


def _end_with_number(schema: dict[str, Any]) -> None:
    schema["properties"]["item_number"] = {"type": "integer", "description": "The item's place in its list, from 1."}
    _require_all(schema)


# A form is the schema of a reply, or of an object within one. It rejects infinities and NaN.
class Form(pydantic.BaseModel, allow_inf_nan=False, json_schema_extra=_require_all):
    def texts(self) -> dict[str, Any]:
        """Return the fields by name, with each string cut to `_LONGEST_TEXT` characters."""
        return {name: value[:_LONGEST_TEXT] if isinstance(value, str) else value for name, value in self}


# The base class of a list's items that would not otherwise end with a number. Claude may end a list early after an item
# whose last property is long text, so the schema ends with an `item_number`, which is ignored when a reply is read.
class NumberedItem(Form, json_schema_extra=_end_with_number):
    pass


# The value of one hyperparameter, or the weight of one reward term.
class Setting(Form):
    name: str
    value: float


# The range within which one hyperparameter may be tuned.
class Bounds(Form):
    name: str
    low: float
    high: float


# What the LLM expects of a reward. The fields are those of `Prediction`.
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


# One design in the reply to a `plain` request, which asks for programs only. An empty `observation` means the raw
# observation.
class WrittenPrograms(NumberedItem):
    rationale: str
    reward: str
    observation: str

    def proposal(self, learner: str) -> Proposal:
        """Return this design as a proposal. `learner` is used unless the reply names a learner itself."""
        observation = self.observation if self.observation.strip() else RAW_OBSERVATION
        return Proposal(self.reward, learner, observation, rationale=self.texts()["rationale"])


# One design in the reply to a `rated` request. The rating is clipped to [-1, 1].
class RatedPrograms(WrittenPrograms):
    rating: float

    def proposal(self, learner: str) -> Proposal:
        return dataclasses.replace(super().proposal(learner), rating=min(max(self.rating, -1.0), 1.0))


# Other numbers for a design, which make a further design at the cost of a few tokens.
class Variant(NumberedItem):
    weights: list[Setting] = []
    hyperparameters: list[Setting] = []

    def applied_to(self, proposal: Proposal) -> Proposal:
        """Return the proposal with these weights and hyperparameters in place of its own."""
        changes = ", ".join(f"{s.name[:40]}={s.value:g}" for s in [*self.weights, *self.hyperparameters][:8])
        return dataclasses.replace(
            proposal,
            weights=proposal.weights | _as_dict(self.weights),
            hyperparameters=proposal.hyperparameters | _as_dict(self.hyperparameters),
            rationale=f"a variant with {changes} of: {proposal.rationale}",
        )


# One full design, which also chooses the learner and its settings.
class WrittenDesign(WrittenPrograms):
    learner: str
    hyperparameters: list[Setting]
    weights: list[Setting] = []
    network: str = "default"
    exploration: str = "native"
    domain: list[Bounds] = []
    prediction: WrittenPrediction | SkipJsonSchema[None] = None
    variants: list[Variant] = []
    request: int = 0

    def further_proposals(self) -> list[Proposal]:
        """Return a proposal for each variant."""
        base = self.proposal(self.learner)
        return [variant.applied_to(base) for variant in self.variants if variant.weights or variant.hyperparameters]

    def proposal(self, learner: str) -> Proposal:
        return dataclasses.replace(
            super().proposal(self.learner),
            hyperparameters=_as_dict(self.hyperparameters),
            weights=_as_dict(self.weights),
            network=self.network,
            exploration=self.exploration,
            prediction=Prediction(**self.prediction.texts()) if self.prediction else None,
            domain={bounds.name: (bounds.low, bounds.high) for bounds in self.domain},
        )


# A new reward for one of those that a look before training has shown.
class Revision(Form):
    rationale: str
    reward: str
    number: int

    def applied_to(self, proposal: Proposal) -> Proposal:
        """Return the proposal with this reward, and without the weights of terms that it no longer names."""
        weights = {
            name: weight
            for name, weight in proposal.weights.items()
            if re.search(f"[\"']{re.escape(name)}[\"']", self.reward)
        }
        rationale = f"{proposal.rationale} Revised before training: {self.texts()['rationale']}"
        return dataclasses.replace(proposal, reward=self.reward, weights=weights, rationale=rationale)


def design_form(request: Request) -> type[WrittenPrograms]:
    """Return the schema of one design in the reply to this request."""
    return RatedPrograms if request.rated else WrittenPrograms if request.plain else WrittenDesign


@functools.cache
def list_form(name: str, item: type[Form]) -> type[Form]:
    """Return the schema of a reply whose only field, `name`, is a list of `item`."""
    fields: dict[str, Any] = {name: (GenericAlias(list, item), ...)}
    return pydantic.create_model(name.title(), __base__=Form, **fields)


# One hypothesis in the reply to a diagnosis request. prompts/inquiry.md.jinja explains the fields.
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
        """Return this hypothesis as a suggestion, or a refusal if its subject is not among the request's designs."""
        designs = {report.entry.design.id: report.entry.design for report in inquiry.reports}
        if self.subject not in designs:
            return Refusal(unknown("subject", self.subject[:40], designs))
        base, settings = Proposal.of(designs[self.subject], inquiry.learners), _as_dict(self.settings)
        has_program = self.change.strip() != ""
        changes: dict[Axis, dict[str, Any]] = {
            "observation": {"observation": self.change if has_program else RAW_OBSERVATION},
            "reward": {"reward": self.change, "weights": settings}
            if has_program
            else {"weights": base.weights | settings},
            "learner": {"learner": self.change, "hyperparameters": settings, "network": "default"},
            "network": {"network": self.change},
            "hyperparameters": {"hyperparameters": base.hyperparameters | settings},
            "exploration": {"exploration": self.change},
            "relay": {},
        }
        explanation = {field.name: self.texts()[field.name] for field in dataclasses.fields(Explanation)}
        explanation |= {"value": min(max(self.value, 0.0), 10.0), "confidence": min(max(self.confidence, 0.0), 1.0)}
        readiness = self.change if self.axis == "relay" else ""
        return Suggestion(
            self.subject, Explanation(**explanation), dataclasses.replace(base, **changes[self.axis]), readiness
        )


def _as_dict(settings: list[Setting]) -> dict[str, float]:
    return {setting.name: setting.value for setting in settings}
