"""Lets several requests for designs share one LLM call, since their prompts would repeat the same evidence."""

from collections.abc import Sequence

from farl_jax.proposers.request import Proposal, Request
from farl_jax.runs.entries import Refusal

DESIGNS_PER_CALL = 16
_PARENTS_PER_CALL = 4


def sharing_a_call(requests: Sequence[Request]) -> list[list[Request]]:
    """Divide requests into groups that each get one call. Repairs and the baselines' requests stay alone."""
    groups: list[list[Request]] = []
    for request in requests:
        if groups and _fit_together([*groups[-1], request]):
            groups[-1].append(request)
        else:
            groups.append([request])
    return groups


def _fit_together(group: list[Request]) -> bool:
    shared = {(r.evidence, tuple(learner.name for learner in r.learners), r.steps, r.fixed_learner) for r in group}
    return (
        len(shared) == 1
        and not any(r.plain or r.repair or r.observation or r.others or r.failures for r in group)
        and sum(request.count for request in group) <= DESIGNS_PER_CALL
        and len({parent.design.id for request in group for parent in request.parents}) <= _PARENTS_PER_CALL
    )


def deal(
    items: Sequence[tuple[int, Proposal | Refusal] | Refusal], group: Sequence[Request]
) -> list[list[Proposal | Refusal]]:
    """Give each item of a call's replies to the request whose number it has, counted from 1.

    A proposal without such a number goes to the first request that is still short of proposals, if there is one.
    """
    answers: list[list[Proposal | Refusal]] = [[] for _ in group]
    numbered = [(0, item) if isinstance(item, Refusal) else item for item in items]
    for number, item in sorted(numbered, key=lambda pair: len(group) > 1 and not 1 <= pair[0] <= len(group)):
        short = [i for i, r in enumerate(group) if sum(isinstance(x, Proposal) for x in answers[i]) < r.count]
        answers[number - 1 if 1 <= number <= len(group) else [*short, 0][0]].append(item)
    return answers
