"""Applies FARL's scientific memory in the built-in proposer: it repeats supported changes and skips failed ones."""

import dataclasses

from farl_jax.learners.settings import tunable_settings
from farl_jax.proposers.request import Finding, Proposal


def apply_finding(proposal: Proposal, lesson: Finding) -> Proposal | None:
    """Return the proposal with the change of a supported hypothesis, or None if that does not apply or is not new.

    A change of program applies to the same program on the same task. A change of exploration or of hyperparameters
    applies to the same learner on any task.
    """
    hypothesis = lesson.hypothesis
    before, after, axis = hypothesis.reference, hypothesis.treatment, hypothesis.explanation.axis
    if hypothesis.state != "supported":
        return None
    changed, same_learner = proposal, proposal.learner == before.learner.name
    if axis == "observation" and lesson.same_task and proposal.observation == before.observation:
        changed = dataclasses.replace(proposal, observation=after.observation)
    if axis == "reward" and lesson.same_task and proposal.reward == before.reward:
        changed = dataclasses.replace(proposal, reward=after.reward, weights=after.weights)
    if axis == "exploration" and same_learner:
        changed = dataclasses.replace(proposal, exploration=after.exploration.profile)
    if axis == "hyperparameters" and same_learner:
        new_settings = dict(tunable_settings(after.learner).items() - tunable_settings(before.learner).items())
        changed = dataclasses.replace(proposal, hyperparameters=proposal.hyperparameters | new_settings)
    return None if changed == proposal else changed


def ruled_out(kind: str, learner: str, reward: str, lessons: list[Finding]) -> bool:
    """Tell whether an explanation of this kind was falsified or exhausted for this task, learner and reward.

    A finding holds only under its own conditions, so the explanation stays open for another learner or reward.
    """
    return any(
        same_task
        and hypothesis.state in ("falsified", "exhausted")
        and (hypothesis.explanation.kind, hypothesis.reference.learner.name, hypothesis.reference.reward)
        == (kind, learner, reward)
        for hypothesis, same_task in lessons
    )
