"""Episodes as a proposer may see them."""

from dataclasses import dataclass

import numpy as np

from farl_jax.tasks.rollouts import Rollouts


@dataclass(frozen=True, eq=False)
class Episodes:
    """Public trajectories, end to end, with one outcome and one flag a milestone for each episode.

    This is all that a proposer learns of behaviour: no native reward, and no timing of a milestone.
    """

    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    length: np.ndarray
    outcome: np.ndarray
    milestones: np.ndarray

    @classmethod
    def public(cls, rollouts: Rollouts) -> "Episodes":
        steps, valid = rollouts.steps, rollouts.valid
        arrays = (steps.obs[valid], steps.action[valid], steps.next_obs[valid])
        return cls(*arrays, rollouts.length, rollouts.outcome, rollouts.milestones)

    def first(self, steps: int) -> "Episodes":
        """The leading episodes that fit in `steps`, and at least one."""
        n = max(1, int(np.searchsorted(np.cumsum(self.length), steps, side="right")))
        end = self.length[:n].sum()
        arrays = (self.obs[:end], self.action[:end], self.next_obs[:end])
        return Episodes(*arrays, self.length[:n], self.outcome[:n], self.milestones[:n])

    def where(self, kept: np.ndarray) -> "Episodes":
        steps = np.repeat(kept, self.length)
        arrays = (self.obs[steps], self.action[steps], self.next_obs[steps])
        return Episodes(*arrays, self.length[kept], self.outcome[kept], self.milestones[kept])

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.length) - self.length

    @property
    def graded(self) -> bool:
        """Whether outcomes are more than success and failure."""
        return not np.isin(self.outcome, (0, 1)).all()

    @property
    def progress(self) -> np.ndarray:
        """Each episode's outcome. Where that is success or failure, its milestones add a slope."""
        return self.outcome if self.graded else self.outcome + self.milestones.sum(axis=1)

    @classmethod
    def joined(cls, parts: list["Episodes"]) -> "Episodes":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})
