"""The records of FARL's hypotheses and their tests, which the ledger and result.json store.

`methods.farl` creates the hypotheses and decides their verdicts.
"""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from farl_jax.designs.design import Design
from farl_jax.programs.source import program_id

# The part of a design that a hypothesis changes.
Axis = Literal["observation", "reward", "learner", "network", "hyperparameters", "exploration", "relay"]
Verdict = Literal["supported", "falsified", "inconclusive"]
# An untested hypothesis is `suspected` if some observation speaks for it, and otherwise `proposed`. It is `weakened` if
# its support failed to repeat, and `exhausted` if the last permitted test still left the question open.
State = Literal["supported", "suspected", "proposed", "inconclusive", "weakened", "falsified", "exhausted"]


@dataclass(frozen=True)
class Explanation:
    """A claim about why a design falls short. It predicts that a change of `axis` raises `metric`.

    Attributes:
        kind: A short label that similar explanations share.
        claim: The explanation itself, in words.
        axis: The part of the design that a test changes.
        metric: What a test measures: the outcome, the outcome during training, or a milestone's rate.
        prediction: What should happen if the claim is true.
        falsifier: The result that would refute the claim.
        observed: The evidence for the claim so far.
        alternative: A rival explanation.
        min_steps: The training steps per lane that a fair test needs.
        value: How well a test would tell the rival explanations apart, from 0 to 10.
        confidence: The author's confidence in the claim, from 0 to 1.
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
    """The setting in which a hypothesis is tested.

    Attributes:
        task: The digest of the task's definition, such as the hash of its file.
        access: Whether the task's native reward was `withheld` or `available`.
        physics: The physics engine.
    """

    task: str
    access: str
    physics: str


@dataclass(frozen=True)
class HypothesisTest:
    """One test of a hypothesis, in which its two designs trained on the same seeds.

    Attributes:
        wave: The wave that completed the test.
        steps: The training steps per lane.
        seeds: The seeds of both designs.
        reference: The reference design's metric on each seed, or None for a lane with a fault.
        treatment: The same for the treatment design.
        verdict: What the test says about the hypothesis.
        fault: Why the test did not run as specified, if it did not. Such a test is inconclusive.
    """

    wave: int
    steps: int
    seeds: tuple[int, ...]
    reference: tuple[float | None, ...]
    treatment: tuple[float | None, ...]
    verdict: Verdict
    fault: str | None = None


@dataclass(frozen=True)
class Hypothesis:
    """An explanation, with the two designs that test it. They differ only in the explanation's axis.

    Attributes:
        explanation: The claim and its prediction.
        author: The diagnosing role that suggested it, or `proposal` if it came from a reward's `Prediction`.
        reference: The design without the change.
        treatment: The design with the change.
        conditions: The setting in which it is tested.
        state: What is known of it so far.
        tests: Its tests, oldest first.
        inherited: Whether it came from an earlier run's scientific memory.
    """

    explanation: Explanation
    author: str
    reference: Design
    treatment: Design
    conditions: Conditions
    state: State
    tests: tuple[HypothesisTest, ...] = ()
    inherited: bool = False

    @property
    def id(self) -> str:
        """A hash of the kind, the metric, the two designs and the conditions. The wording does not affect it."""
        kind_and_metric = (self.explanation.kind, self.explanation.metric)
        return program_id(json.dumps([*kind_and_metric, *self.arms, *vars(self.conditions).values()]))[:8]

    @property
    def arms(self) -> tuple[str, str]:
        """The ids of the reference design and the treatment design."""
        return self.reference.id, self.treatment.id

    def to_json(self) -> dict[str, Any]:
        arms: dict[str, Any] = {"reference": self.reference.to_json(), "treatment": self.treatment.to_json()}
        return dataclasses.asdict(dataclasses.replace(self, **arms))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Hypothesis":
        arms = {arm: Design.from_json(data[arm]) for arm in ("reference", "treatment")}
        return _HYPOTHESIS.validate_python(data | arms)


_HYPOTHESIS = TypeAdapter(Hypothesis)
