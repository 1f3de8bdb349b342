"""The records that a ledger holds, and the rules that rank trained designs."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farl_jax.designs.design import Design
from farl_jax.designs.results import LaneResult, Score, metric_means, violation_of
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.metrics import violation

FINAL = "final"  # The purpose of a final training's entry.
# The purpose of a baseline's final training in a stored run that holds it as one of its waves.
CONFIRMATION = "confirmation"
CONTROLLER = "controller"  # The status of a lane that is ruled out because its policy copies its input.


@dataclass(frozen=True)
class Prediction:
    """What a proposer expects of a reward that it proposes (FARL, Table A5).

    The search acts on `family`, `metric` and `min_steps`. The other fields help to diagnose the design.

    Attributes:
        family: The kind of reward. The search tries to cover every family.
        mechanism: How the reward should help.
        behaviour: The behaviour that should change.
        distinguishing: An observation that would tell this account from a rival one.
        falsifier: The result that would refute the prediction.
        risks: How a policy might earn the reward without making progress.
        temporal_role: Whether the reward is for acquiring a behaviour, maintaining it or preventing regression.
        compatibility: What the reward requires of a learner.
        metric: The metric that should improve. If it names a milestone, the search follows that milestone.
        min_steps: The training steps per lane before which the design is not dropped for its score.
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
    """How a design was made.

    Attributes:
        operator: The operation that made it, such as `fresh`, `mutate` or `given`.
        parents: The ids of the designs that it was made from.
        rationale: The proposer's reason for it.
        prediction: What the proposer expects of its reward, if it said so.
        domain: The (low, high) bounds within which each hyperparameter may be tuned, where the proposer gave some.
        rating: The proposer's own opinion of the design, from -1 to 1, where the method asked for one.
    """

    operator: str
    parents: tuple[str, ...] = ()
    rationale: str = ""
    prediction: Prediction | None = None
    domain: dict[str, tuple[float, float]] = field(default_factory=dict)
    rating: float = 0.0


class Candidate(NamedTuple):
    """A design with its origin, whether or not it has been trained.

    Attributes:
        design: The design.
        origin: How it was made.
    """

    design: Design
    origin: Origin


@dataclass(frozen=True)
class LaneEntry:
    """The ledger's record of one trained lane.

    Attributes:
        seed: The lane's seed.
        result: Its status, learning curve and selection score.
        policies: The file that holds its policy, relative to the run's folder and without the suffix.
        row: The index of its policy in that file.
        changes: The hyperparameters that its rung overrode, with the values that it trained with.
        inherited_from: The id of the design from whose weights it started, or None if it trained from scratch.
    """

    seed: int
    result: LaneResult
    policies: str
    row: int
    changes: dict[str, Any] = field(default_factory=dict)
    inherited_from: str | None = None


@dataclass(frozen=True)
class Entry:
    """One design, trained on each of a wave's seeds and scored on the selection episodes.

    Attributes:
        wave: The wave that trained it, counted from 0.
        design: The design as it was proposed.
        origin: How the design was made.
        steps: The training steps per lane.
        lanes: One record per seed.
        purpose: Why the method gave the design a slot in this wave.
        final: Whether this is a final training. That is not a wave, and `wave` is then the number of waves before it.
    """

    wave: int
    design: Design
    origin: Origin
    steps: int
    lanes: list[LaneEntry]
    purpose: str = ""
    final: bool = False

    @property
    def key(self) -> str:
        """The name of this entry within its run: the wave, or a final training's size, and the design's id."""
        place = f"final-{self.steps}x{len(self.lanes)}" if self.final else self.wave
        return f"{place}/{self.design.id}"

    @property
    def trained_afresh(self) -> bool:
        """Whether the design had already been chosen when it trained here, from scratch and on fresh seeds."""
        return self.final or self.purpose == CONFIRMATION

    @property
    def candidate(self) -> Candidate:
        """The design with its origin, as a method would put it into another wave."""
        return Candidate(self.design, self.origin)

    @property
    def as_trained(self) -> Design:
        """The design with the hyperparameters that its rung overrode."""
        return self.design.with_hyperparameters(self.lanes[0].changes)

    @property
    def inherited(self) -> bool:
        """Whether any lane started from another design's weights, so that the score is not this design's alone."""
        return any(lane.inherited_from for lane in self.lanes)

    @property
    def results(self) -> list[LaneResult]:
        """The result of each lane."""
        return [lane.result for lane in self.lanes]

    @property
    def status(self) -> str:
        """`ok` if no lane had a fault, and otherwise the status of the first lane that had one."""
        return next((lane.result.status for lane in self.lanes if lane.result.status != "ok"), "ok")

    @property
    def scores(self) -> list[float | None]:
        """Each lane's mean outcome on the selection episodes, or None for a lane with a fault."""
        return [lane.result.score.mean if lane.result.score else None for lane in self.lanes]

    @property
    def outcomes(self) -> list[float]:
        """The `scores` of the lanes that have one. If the status is `ok`, that is every lane."""
        return [score for score in self.scores if score is not None]

    @property
    def score(self) -> float:
        """The score that ranks the design: the mean of `outcomes`, which is trimmed from four seeds on."""
        return trimmed_mean(self.outcomes)

    @property
    def selection_scores(self) -> list[Score]:
        """The `Score` on the selection episodes of each lane that has one."""
        return [result.score for result in self.results if result.score]

    @property
    def best_lane(self) -> int:
        """The index of the lane that did best on the selection episodes."""
        standings = [result.score.standing if result.score else (-math.inf,) for result in self.results]
        return standings.index(max(standings))

    @property
    def metrics(self) -> dict[str, float | None]:
        """The mean of each of the evaluator's metrics over all lanes' selection episodes."""
        return metric_means(scores) if (scores := self.selection_scores) else {}

    @functools.cached_property
    def violation(self) -> float:
        """How badly the `metrics` break the evaluator's limits. It is 0 if all hold, or if there are none."""
        return violation_of(self.selection_scores)

    @property
    def broken_limits(self) -> list[str]:
        """The names of the `metrics` that break their limits."""
        values, limits = self.metrics, self.selection_scores[0].limits if self.violation else {}
        return [name for name in limits if violation(values, {name: limits[name]})]

    @property
    def standing(self) -> tuple[float, float]:
        """A sort key that is larger for a better design: less violation first, and then a higher score."""
        return -self.violation, self.score

    def reaches(self, target: float) -> bool:
        """Tell whether the design scores at least `target` within the evaluator's limits."""
        return not self.violation and self.score >= target

    @property
    def training_outcome(self) -> float:
        """The mean outcome over the lanes' learning curves, which is high for a design that learns early."""
        return statistics.fmean(result.training_outcome for result in self.results)


def trimmed_mean(scores: Sequence[float]) -> float:
    """Return FARL's incumbent statistic (C.1), a mean that leaves out extreme scores.

    With n >= 4 scores it is the mean of the sorted scores at indices n // 4 to 3n // 4, inclusive. With fewer it is the
    plain mean.
    """
    n = len(scores)
    return statistics.fmean(scores if n < 4 else sorted(scores)[n // 4 : 3 * n // 4 + 1])


def ranked(entries: list[Entry]) -> list[Entry]:
    """Return the entries without a fault, best first: by training steps, by violation of the limits, and then by score.

    Equal scores are common once a task is solved. A tie goes to the earlier wave, then to the cheaper learner (the one
    that reuses each sample less), and then to the design that learned sooner.
    """
    faultless = [entry for entry in entries if entry.status == "ok"]
    return sorted(
        faultless,
        key=lambda e: (-e.steps, e.violation, -e.score, e.wave, e.design.learner.sample_reuse, -e.training_outcome),
    )


def fitnesses(entries: Sequence[Entry]) -> list[float]:
    """Return one number for each entry that orders them as their `standing` does, for a method that needs numbers.

    It is the score of an entry within the limits. Any other lies below all scores, by its violation times their range.
    """
    scores = [entry.score for entry in entries]
    lowest, highest = min(scores, default=0.0), max(scores, default=0.0)
    return [lowest - e.violation * (highest - lowest or 1.0) if e.violation else e.score for e in entries]


def leaders(entries: list[Entry]) -> list[Entry]:
    """Return each design's highest-ranked entry, best first. See `ranked` for the order."""
    best: dict[str, Entry] = {}
    for entry in ranked(entries):
        best.setdefault(entry.design.id, entry)
    return list(best.values())


class Clip(NamedTuple):
    """One held-out episode of a champion, which the report shows.

    Attributes:
        episode: The episode.
        physics: The physics engine that it ran on.
        film: An animated WebP image of it, if one could be rendered.
    """

    episode: Episodes
    physics: str
    film: bytes | None = None


@dataclass(frozen=True)
class Refusal:
    """A proposal that could not be used.

    Attributes:
        cause: Why it was refused.
        source: The refused program, or an empty string if the reply held none.
    """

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
