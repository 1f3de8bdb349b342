"""Recorded episodes, reduced to what a proposer is allowed to see. The ledger stores them as evidence."""

from dataclasses import dataclass

import numpy as np

from farl_jax.tasks.rollouts import Rollouts


@dataclass(frozen=True, eq=False)
class Episodes:
    """A batch of episodes, with their steps concatenated along the first axis.

    This is all that a proposer learns of a policy's behaviour. It leaves out the native reward, and the step at which a
    milestone was reached.

    Attributes:
        obs: The raw observation before each step, of shape [steps, obs].
        action: The action of each step, of shape [steps, ...].
        next_obs: The raw observation after each step, of shape [steps, obs].
        length: The number of recorded steps of each episode, of shape [episodes]. Of a very long episode, only the
            start is recorded.
        outcome: The evaluator's outcome of each episode, of shape [episodes].
        milestones: Whether each episode reached each milestone, of shape [episodes, milestones].
    """

    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    length: np.ndarray
    outcome: np.ndarray
    milestones: np.ndarray

    @classmethod
    def from_rollouts(cls, rollouts: Rollouts) -> "Episodes":
        """Return the part of `rollouts` that a proposer may see, without the padding after each episode."""
        steps, valid = rollouts.steps, rollouts.valid
        arrays = (steps.obs[valid], steps.action[valid], steps.next_obs[valid])
        return cls(*arrays, np.minimum(rollouts.length, valid.shape[1]), rollouts.outcome, rollouts.milestones)

    def first(self, steps: int) -> "Episodes":
        """Return as many of the first episodes as fit in `steps` steps, but at least one."""
        n = max(1, int(np.searchsorted(np.cumsum(self.length), steps, side="right")))
        end = self.length[:n].sum()
        arrays = (self.obs[:end], self.action[:end], self.next_obs[:end])
        return Episodes(*arrays, self.length[:n], self.outcome[:n], self.milestones[:n])

    def where(self, mask: np.ndarray) -> "Episodes":
        """Return the episodes that a boolean `mask` of shape [episodes] selects."""
        return self.take(np.flatnonzero(mask))

    def take(self, indices: np.ndarray) -> "Episodes":
        """Return the episodes with these indices, in that order."""
        lengths = self.length[indices]
        steps = np.arange(lengths.sum()) + np.repeat(self.starts[indices] - (np.cumsum(lengths) - lengths), lengths)
        arrays = (self.obs[steps], self.action[steps], self.next_obs[steps])
        return Episodes(*arrays, lengths, self.outcome[indices], self.milestones[indices])

    def distinct(self) -> "Episodes":
        """Return the episodes without those that repeat an earlier one's outcome and observations."""
        first: dict[tuple[float, bytes], int] = {}
        for i, steps in enumerate(np.split(self.next_obs, self.starts[1:])):
            first.setdefault((self.outcome[i], steps.tobytes()), i)
        return self.take(np.array(list(first.values())))

    def best_first(self, count: int | None = None) -> "Episodes":
        """Return all episodes, or the best `count`, by their outcome plus their number of milestones.

        Equal ones keep their order.
        """
        return self.take(np.argsort(-(self.outcome + self.milestones.sum(axis=1)), kind="stable")[:count])

    @property
    def starts(self) -> np.ndarray:
        """The index of each episode's first step, of shape [episodes]."""
        return np.cumsum(self.length) - self.length

    @property
    def graded(self) -> bool:
        """Whether any outcome is something other than 0 (failure) or 1 (success)."""
        return not np.isin(self.outcome, (0, 1)).all()

    @property
    def progress(self) -> np.ndarray:
        """Each episode's outcome, plus its number of milestones reached if all outcomes are 0 or 1."""
        return self.outcome if self.graded else self.outcome + self.milestones.sum(axis=1)

    @classmethod
    def concatenate(cls, parts: list["Episodes"]) -> "Episodes":
        """Concatenate several batches of episodes."""
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})
