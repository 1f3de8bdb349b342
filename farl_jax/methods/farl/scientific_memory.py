"""The rules of FARL's scientific memory (FARL paper, D.2), which holds its hypotheses and their tests.

They decide which findings a proposer is shown, and in which order the controller tests hypotheses.
"""

from collections.abc import Sequence

from farl_jax.population.layout import static_signature
from farl_jax.proposers.request import MILESTONE, Finding
from farl_jax.runs.hypotheses import Conditions, Hypothesis, State

# The number of findings that the proposer is shown when it diagnoses, and when it writes new designs.
CONTROLLER_FINDINGS, GENERATOR_FINDINGS = 12, 16
GOAL_BONUS = 100  # The extra priority of a test that aims at the frontier milestone.
RETRIEVAL_ORDER: tuple[State, ...] = (
    "supported",
    "suspected",
    "proposed",
    "inconclusive",
    "weakened",
    "falsified",
    "exhausted",
)
# The weight of each state in `fallback_score`. A hypothesis in any other state is closed, and gets no more slots.
STATE_WEIGHTS: dict[State, float] = {
    "supported": 1.2,
    "suspected": 0.9,
    "proposed": 0.75,
    "inconclusive": 0.65,
    "weakened": 0.6,
}


def retrieve(stored: Sequence[Hypothesis], conditions: Conditions, limit: int) -> list[Finding]:
    """Return up to `limit` hypotheses that were formed under the same access setting, as findings for a proposer.

    `stored` is ordered oldest first. The result is ordered by `RETRIEVAL_ORDER`, and then newest first.
    """
    latest = {
        hypothesis.id: (index, hypothesis)
        for index, hypothesis in enumerate(stored)
        if hypothesis.conditions.access == conditions.access
    }
    ordered = sorted(latest.values(), key=lambda pair: (RETRIEVAL_ORDER.index(pair[1].state), -pair[0]))
    return [Finding(hypothesis, hypothesis.conditions.task == conditions.task) for _, hypothesis in ordered[:limit]]


def is_due(hypothesis: Hypothesis, steps: int, seeds: Sequence[int]) -> bool:
    """Tell whether the hypothesis can be tested with this many steps per lane on these seeds.

    A test needs two seeds and the explanation's `min_steps`, which is the paper's minimum-depth guard. It is repeated
    on the same seeds only with longer training.
    """
    already_tested = any(test.steps >= steps and set(seeds) <= set(test.seeds) for test in hypothesis.tests)
    return len(seeds) > 1 and steps >= hypothesis.explanation.min_steps and not already_tested


def ordinal_cost(hypothesis: Hypothesis) -> int:
    """Return how much a test's treatment adds to compilation, on a scale from 0 to 2.

    It is 0 if only traced values change, 1 for another program or relay, and 2 for a learner with other shapes.
    """
    before, after = hypothesis.reference, hypothesis.treatment
    if static_signature(before.learner) != static_signature(after.learner):
        return 2
    return int((before.observation, before.reward, before.relay) != (after.observation, after.reward, after.relay))


def by_priority(hypotheses: Sequence[Hypothesis], frontiers: dict[str, str | None]) -> list[list[Hypothesis]]:
    """Group hypotheses that have the same two arms into one test, and return the tests in order of priority.

    Tests are ordered by the summed value of their explanations, then by the number of those, and then cheapest first. A
    change to a program that aims at its reference's frontier milestone gets the paper's goal bonus. `frontiers` maps a
    design's id to that milestone.
    """
    tests: dict[tuple[str, str], list[Hypothesis]] = {}
    for hypothesis in hypotheses:
        tests.setdefault(hypothesis.arms, []).append(hypothesis)

    def aims_at_frontier(member: Hypothesis) -> bool:
        explanation, frontier = member.explanation, frontiers.get(member.reference.id)
        return (
            explanation.axis in ("observation", "reward")
            and frontier is not None
            and explanation.metric == MILESTONE + frontier
        )

    def priority(test: list[Hypothesis]) -> tuple[float, int, int]:
        value = sum(member.explanation.value for member in test) + GOAL_BONUS * any(map(aims_at_frontier, test))
        return -value, -len(test), ordinal_cost(test[0])

    return sorted(tests.values(), key=priority)


def fallback_score(hypothesis: Hypothesis) -> float:
    """Return the priority of a stored hypothesis for the test slots that no new suggestion takes.

    It is the paper's q = g f (0.5 + u) v / c. Here g is the explanation's value, f its falsifiability, u its
    uncertainty, v the weight of its state, and c one more than its `ordinal_cost`. It is 0 for a closed hypothesis.
    """
    explanation = hypothesis.explanation
    falsifiable, uncertainty = 1.0 if explanation.falsifier.strip() else 0.25, max(0.1, 1 - explanation.confidence)
    weight = STATE_WEIGHTS.get(hypothesis.state, 0.0)
    return explanation.value * falsifiable * (0.5 + uncertainty) * weight / (1 + ordinal_cost(hypothesis))
