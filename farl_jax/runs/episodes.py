"""Recorded episodes, reduced to what a proposer is allowed to see. The ledger stores them as evidence."""

from dataclasses import dataclass
from typing import Any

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
        metrics: The evaluator's metrics, of shape [episodes, metrics], with NaN where an episode has no value. It has
            no columns if none was measured.
    """

    obs: np.ndarray
    action: np.ndarray
    next_obs: np.ndarray
    length: np.ndarray
    outcome: np.ndarray
    milestones: np.ndarray
    metrics: Any = None

    def __post_init__(self) -> None:
        if self.metrics is None:
            object.__setattr__(self, "metrics", np.zeros((len(self.length), 0), np.float32))

    @classmethod
    def from_rollouts(cls, rollouts: Rollouts) -> "Episodes":
        """Return the part of `rollouts` that a proposer may see, without the padding after each episode."""
        steps, valid = rollouts.steps, rollouts.valid
        arrays = (steps.obs[valid], steps.action[valid], steps.next_obs[valid])
        length = np.minimum(rollouts.length, valid.shape[1])
        return cls(*arrays, length, rollouts.outcome, rollouts.milestones, rollouts.metrics)

    def first(self, steps: int) -> "Episodes":
        """Return as many of the first episodes as fit in `steps` steps, but at least one."""
        n = max(1, int(np.searchsorted(np.cumsum(self.length), steps, side="right")))
        end = self.length[:n].sum()
        arrays = (self.obs[:end], self.action[:end], self.next_obs[:end])
        return Episodes(*arrays, self.length[:n], self.outcome[:n], self.milestones[:n], self.metrics[:n])

    def where(self, mask: np.ndarray) -> "Episodes":
        """Return the episodes that a boolean `mask` of shape [episodes] selects."""
        return self.take(np.flatnonzero(mask))

    def take(self, indices: np.ndarray) -> "Episodes":
        """Return the episodes with these indices, in that order."""
        lengths = self.length[indices]
        steps = np.arange(lengths.sum()) + np.repeat(self.starts[indices] - (np.cumsum(lengths) - lengths), lengths)
        arrays = (self.obs[steps], self.action[steps], self.next_obs[steps])
        return Episodes(*arrays, lengths, self.outcome[indices], self.milestones[indices], self.metrics[indices])

    def metric_mean(self, column: int) -> float | None:
        """Return the mean of one metric over the episodes that have a value of it, or None if none has."""
        values = self.metrics[:, column : column + 1]
        return float(np.nanmean(values)) if np.isfinite(values).any() else None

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
        count = max(part.metrics.shape[1] for part in parts)
        unmeasured = [np.full((len(part.length), count), np.nan, np.float32) for part in parts]
        arrays = [
            vars(p) | ({} if p.metrics.size else {"metrics": nan}) for p, nan in zip(parts, unmeasured, strict=True)
        ]
        return cls(**{name: np.concatenate([part[name] for part in arrays]) for name in arrays[0]})
