"""Adjusts a lane's hyperparameters to its rung of the ladder, and decides whether it can resume on a later rung."""

from dataclasses import dataclass
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.learners import Learner
from farl_jax.population.layout import iteration_count


@dataclass(frozen=True)
class RungSettings:
    """The settings that a rung applies to all of its lanes.

    Attributes:
        envs_factor: The factor on each learner's number of environments.
        later_steps: The training lengths of the later rungs on which these lanes may resume, in increasing order.
    """

    envs_factor: int = 1
    later_steps: tuple[int, ...] = ()

    def changes(self, learner: Learner, steps: int) -> dict[str, Any]:
        """Return the hyperparameters to change so that a training of `steps` is the first part of the longest one.

        The ratio of updates to environment steps stays the same, and the learning rate decays as it would in a training
        of `later_steps[-1]` steps.
        """
        changes: dict[str, Any] = {}
        if self.envs_factor > 1:
            changes["envs"] = learner.envs * self.envs_factor
            if learner.replay:
                changes["updates"] = learner.replay.updates * self.envs_factor
        if self.later_steps:
            current, last = (
                iteration_count(learner, length / self.envs_factor) for length in (steps, self.later_steps[-1])
            )
            changes["learning_rate_decay"] = learner.learning_rate_decay * current / last
        return changes

    def can_resume(self, design: Design, steps: int) -> bool:
        """Tell whether a lane of this design that trains for `steps` can resume on a later rung.

        A relay's assistance, a curriculum, DQN's random actions and some profiles' warm-ups are scheduled over the
        lane's own training length, so such lanes must train from scratch.
        """
        if not self.later_steps or design.relay or design.has_curriculum or not design.learner.resumable:
            return False
        current, last = (
            design.learner.with_profile(design.exploration.profile, length) for length in (steps, self.later_steps[-1])
        )
        return current == last
