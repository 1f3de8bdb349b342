"""What the built-in proposer takes from memory: changes that were supported, and explanations that failed."""

import dataclasses

from farl_jax.learners.settings import tunable_settings
from farl_jax.proposers.request import Lesson, Proposal


def carried_over(proposal: Proposal, lesson: Lesson) -> Proposal | None:
    """The proposal with a supported change made to it, where that change applies and is new."""
    found = lesson.hypothesis
    before, after, axis = found.reference, found.treatment, found.explanation.axis
    if found.state != "supported":
        return None
    changed, same_learner = proposal, proposal.learner == before.learner.name
    if axis == "observation" and lesson.same_task and proposal.observation == before.observation:
        changed = dataclasses.replace(proposal, observation=after.observation)
    if axis == "reward" and lesson.same_task and proposal.reward == before.reward:
        changed = dataclasses.replace(proposal, reward=after.reward, weights=after.weights)
    if axis == "exploration" and same_learner:
        changed = dataclasses.replace(proposal, exploration=after.exploration.profile)
    if axis == "hyperparameters" and same_learner:
        moved = dict(tunable_settings(after.learner).items() - tunable_settings(before.learner).items())
        changed = dataclasses.replace(proposal, hyperparameters=proposal.hyperparameters | moved)
    return None if changed == proposal else changed


def ruled_out(kind: str, learner: str, reward: str, lessons: list[Lesson]) -> bool:
    """A falsified explanation stays open for another learner or reward: a finding keeps its scope."""
    return any(
        same_task
        and found.state in ("falsified", "exhausted")
        and (found.explanation.kind, found.reference.learner.name, found.reference.reward) == (kind, learner, reward)
        for found, same_task in lessons
    )
