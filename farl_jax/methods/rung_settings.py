"""How a wave's place on a ladder changes its lanes, and which of them can go on to the next rung."""

from dataclasses import dataclass
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.learners import Learner
from farl_jax.population.layout import iterations


@dataclass(frozen=True)
class RungSettings:
    """Lanes have `envs_factor` times their learner's environments, and may go on to the depths `later_steps`."""

    envs_factor: int = 1
    later_steps: tuple[int, ...] = ()

    def changes(self, learner: Learner, steps: int) -> dict[str, Any]:
        """The hyperparameters with which a lane of `steps` is the first part of the deepest one.

        Updates keep their ratio to steps, and the learning rate falls as it would on the way to the last depth.
        """
        changes: dict[str, Any] = {}
        if self.envs_factor > 1:
            changes["envs"] = learner.envs * self.envs_factor
            if learner.replay:
                changes["updates"] = learner.replay.updates * self.envs_factor
        if self.later_steps:
            now, last = (iterations(learner, depth / self.envs_factor) for depth in (steps, self.later_steps[-1]))
            changes["learning_rate_decay"] = learner.learning_rate_decay * now / last
        return changes

    def can_resume(self, design: Design, steps: int) -> bool:
        """A relay's help, DQN's random actions and some warm-ups follow a lane's own depth, so those start again."""
        if not self.later_steps or design.relay or not design.learner.resumable:
            return False
        now, last = (
            design.learner.with_profile(design.exploration.profile, depth) for depth in (steps, self.later_steps[-1])
        )
        return now == last
