"""Scientific memory (D.2): which findings are retrieved, and which tests come first."""

from collections.abc import Sequence

from farl_jax.population.layout import static_signature
from farl_jax.proposers.request import MILESTONE, Lesson
from farl_jax.runs.hypotheses import Conditions, Hypothesis, State

CONTROLLER_VIEW, GENERATOR_VIEW = 12, 16
GOAL_BONUS = 100
RETRIEVAL_ORDER: tuple[State, ...] = (
    "supported",
    "suspected",
    "proposed",
    "inconclusive",
    "weakened",
    "falsified",
    "exhausted",
)
STATE_WEIGHTS: dict[State, float] = {
    "supported": 1.2,
    "suspected": 0.9,
    "proposed": 0.75,
    "inconclusive": 0.65,
    "weakened": 0.6,
}


def retrieve(stored: Sequence[Hypothesis], conditions: Conditions, limit: int) -> list[Lesson]:
    """From hypotheses stored oldest first: those of the same access setting, by state and then by recency."""
    latest = {
        found.id: (age, found) for age, found in enumerate(stored) if found.conditions.access == conditions.access
    }
    ordered = sorted(latest.values(), key=lambda pair: (RETRIEVAL_ORDER.index(pair[1].state), -pair[0]))
    return [Lesson(found, found.conditions.task == conditions.task) for _, found in ordered[:limit]]


def is_due(hypothesis: Hypothesis, steps: int, seeds: Sequence[int]) -> bool:
    """The minimum-depth guard. A test is also not repeated on the same seeds, unless it goes deeper."""
    consumed = any(test.steps >= steps and set(seeds) <= set(test.seeds) for test in hypothesis.tests)
    return len(seeds) > 1 and steps >= hypothesis.explanation.min_steps and not consumed


def ordinal_cost(hypothesis: Hypothesis) -> int:
    """0 for a change of data, 1 for another program in the step, 2 for another population."""
    before, after = hypothesis.reference, hypothesis.treatment
    if static_signature(before.learner) != static_signature(after.learner):
        return 2
    return int((before.observation, before.reward, before.relay) != (after.observation, after.reward, after.relay))


def by_priority(requests: Sequence[Hypothesis], frontiers: dict[str, str | None]) -> list[list[Hypothesis]]:
    """Tests, each with the explanations that it addresses: by summed value, by their number, then the cheaper.

    A change to the programs that aims at its subject's frontier milestone gets the paper's goal bonus.
    """
    tests: dict[tuple[str, str], list[Hypothesis]] = {}
    for hypothesis in requests:
        tests.setdefault(hypothesis.arms, []).append(hypothesis)

    def aimed(found: Hypothesis) -> bool:
        told, frontier = found.explanation, frontiers.get(found.reference.id)
        return told.axis in ("observation", "reward") and frontier is not None and told.metric == MILESTONE + frontier

    def priority(test: list[Hypothesis]) -> tuple[float, int, int]:
        value = sum(found.explanation.value for found in test) + GOAL_BONUS * any(map(aimed, test))
        return -value, -len(test), ordinal_cost(test[0])

    return sorted(tests.values(), key=priority)


def fallback_score(hypothesis: Hypothesis) -> float:
    """q = g f (0.5 + u) v / c, for places that no fresh request claims; 0 where there is nothing to act on."""
    told = hypothesis.explanation
    falsifiable, doubt = 1.0 if told.falsifier.strip() else 0.25, max(0.1, 1 - told.confidence)
    weight = STATE_WEIGHTS.get(hypothesis.state, 0.0)
    return told.value * falsifiable * (0.5 + doubt) * weight / (1 + ordinal_cost(hypothesis))
