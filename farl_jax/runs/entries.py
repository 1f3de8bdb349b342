"""The records that a ledger holds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farl_jax.designs.design import Design
from farl_jax.designs.results import LaneResult
from farl_jax.runs.episodes import Episodes


@dataclass(frozen=True)
class Prediction:
    """The record that a reward proposal may carry (FARL, Table A5).

    The search reads `family` for coverage, follows the milestone that `metric` names, and does not drop
    the design for its score before `min_steps`. The rest is for whoever diagnoses it.
    """

    family: str
    mechanism: str = ""
    behaviour: str = ""
    distinguishing: str = ""
    falsifier: str = ""
    risks: str = ""
    temporal_role: str = ""
    compatibility: str = ""
    metric: str = "outcome"
    min_steps: int = 0


@dataclass(frozen=True)
class Origin:
    """How a design came to be: the operator, its parents' ids and the proposer's reason.

    `domain` has the bounds within which its hyperparameters may be tuned, where the proposer gave some.
    `rating` is its own opinion of the design, from -1 to 1, where the method asked for one.
    """

    operator: str
    parents: tuple[str, ...] = ()
    rationale: str = ""
    prediction: Prediction | None = None
    domain: dict[str, tuple[float, float]] = field(default_factory=dict)
    rating: float = 0.0


class Candidate(NamedTuple):
    design: Design
    origin: Origin


@dataclass(frozen=True)
class LaneEntry:
    """A trained lane. Its policy is row `row` of the checkpoint in the run's folder `policies`.

    `changes` are the hyperparameters that its rung set otherwise than its design.
    """

    seed: int
    result: LaneResult
    policies: str
    row: int
    changes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """One design, trained for `steps` on each of its seeds and scored on the selection episodes.

    `purpose` says why the method gave it this place.
    """

    wave: int
    design: Design
    origin: Origin
    steps: int
    lanes: list[LaneEntry]
    purpose: str = ""

    @property
    def key(self) -> str:
        return f"{self.wave}/{self.design.id}"

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.design, self.origin)

    @property
    def as_trained(self) -> Design:
        return self.design.with_settings(self.lanes[0].changes)

    @property
    def results(self) -> list[LaneResult]:
        return [lane.result for lane in self.lanes]

    @property
    def status(self) -> str:
        return next((lane.result.status for lane in self.lanes if lane.result.status != "ok"), "ok")

    @property
    def scores(self) -> list[float | None]:
        return [lane.result.score.mean if lane.result.score else None for lane in self.lanes]

    @property
    def outcomes(self) -> list[float]:
        """The scores of the lanes that have one: all of them, if the status is `ok`."""
        return [score for score in self.scores if score is not None]

    @property
    def score(self) -> float:
        return trimmed_mean(self.outcomes)

    @property
    def training_outcome(self) -> float:
        return statistics.fmean(result.training_outcome for result in self.results)


def trimmed_mean(scores: Sequence[float]) -> float:
    """FARL's incumbent statistic (C.1): from four scores on, the mean of sorted indices n // 4 to 3n // 4."""
    n = len(scores)
    return statistics.fmean(scores if n < 4 else sorted(scores)[n // 4 : 3 * n // 4 + 1])


def ranked(entries: list[Entry]) -> list[Entry]:
    """Sound entries, best first: the deepest, then by score. A later wave needs a strictly better one.

    Within a wave equal scores, common where the task is solved, go to the cheaper learner and then to the
    quicker curve.
    """
    sound = [entry for entry in entries if entry.status == "ok"]
    return sorted(sound, key=lambda e: (-e.steps, -e.score, e.wave, e.design.learner.sample_reuse, -e.training_outcome))


def leaders(entries: list[Entry]) -> list[Entry]:
    """Each design's deepest sound entry, best first."""
    best: dict[str, Entry] = {}
    for entry in ranked(entries):
        best.setdefault(entry.design.id, entry)
    return list(best.values())


class Clip(NamedTuple):
    """One held-out episode on the engine `physics`, and where it could be rendered, its `film` as WebP."""

    episode: Episodes
    physics: str
    film: bytes | None = None


@dataclass(frozen=True)
class Refusal:
    """A proposal that could not be used. `source` is empty if the reply held no program."""

    cause: str
    source: str = ""


@dataclass(frozen=True)
class Call:
    """One request to an LLM, with its reply.

    Attributes:
        model: The model that answered.
        prompt: The whole text that it was sent.
        reply: Its answer.
        stop_reason: `end_turn` for a complete reply, `max_tokens` for one that was cut off, or `refusal`.
        tokens: The tokens read and written.
        usd: The price in US dollars.
        usage: The provider's own token counts.
    """

    model: str
    prompt: str
    reply: str
    stop_reason: str = "end_turn"
    tokens: int = 0
    usd: float = 0.0
    usage: dict[str, Any] = field(default_factory=dict)
