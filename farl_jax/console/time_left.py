"""Estimates how long a run will still take, from the progress that the display is told of."""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from farl_jax.learners import Learner
from farl_jax.methods.callbacks import Callback
from farl_jax.methods.plan import RunProgress

_MEMORY_SECONDS = 20.0  # The speed is an average over about this much of the latest training.


class TimeLeft(Callback):
    """Estimates the time left as the training steps left divided by their speed, plus an overhead for each later wave.

    The two are kept apart because early waves are short, and so consist mostly of overhead: proposing, compiling and
    scoring. A lane that resumes from a snapshot waits in its batch until the others have caught up, which can take
    as long as training it, so those steps count too. `now` returns the time in seconds.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._later_waves = self._later_steps = self._length = self._trained = 0
        self._starts, self._later_cost = np.zeros(0), 1.0
        self._began = self._trained_at = self._recent_steps = self._recent_seconds = 0.0
        # The seconds that each wave took before its first step, and that the last finished one took after its last.
        self._preparing, self._scoring = list[float](), 0.0

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        self._began, self._later_waves, self._later_steps = self._now(), progress.waves - wave - 1, progress.steps_left
        self._starts, self._trained = np.zeros(0), 0

    def on_training_start(self, steps: int, learners: Sequence[Learner], starts: Sequence[int]) -> None:
        if not learners:  # Every proposal for this wave was refused.
            return
        self._length, self._starts = steps, np.array(starts)
        self._later_steps = max(0, self._later_steps - steps * len(starts)) if self._later_waves else 0
        if self._recent_seconds:  # Start from the speed that was expected, with the weight of one second.
            self._recent_steps, self._recent_seconds = self._recent_steps / self._recent_seconds / self._later_cost, 1.0
        # Later waves tend to train the learner that is most common now. A step's cost is partly physics and partly
        # updates, so it is taken to grow as the square root of the number of times that a sample is learned from.
        commonest = statistics.mode(learner.name for learner in learners)
        later_reuse = statistics.fmean(learner.sample_reuse for learner in learners if learner.name == commonest)
        self._later_cost = (later_reuse / statistics.fmean(learner.sample_reuse for learner in learners)) ** 0.5

    def on_steps(self, steps: int, seconds: float) -> None:
        if not self._trained:
            self._preparing.append(self._now() - self._began - seconds)
        lanes_are_waiting = self._trained < np.sum(self._starts.max(initial=0) - self._starts)
        self._trained, self._trained_at = self._trained + steps, self._now()
        if not lanes_are_waiting:  # The speed of a batch that is partly idle says little about that of a full one.
            kept = np.exp(-seconds / _MEMORY_SECONDS)
            self._recent_steps = kept * self._recent_steps + steps
            self._recent_seconds = kept * self._recent_seconds + seconds

    def on_wave_end(self, *_: object) -> None:
        self._scoring = self._now() - self._trained_at if self._trained else self._scoring

    @property
    def steps(self) -> int:
        """The steps that are still to come, over all lanes, with those that resumed lanes wait for."""
        if not len(self._starts):
            return self._later_steps
        # Find the step that the batch has reached, from the steps that its lanes have trained by each possible one.
        points = np.unique([*self._starts, self._length])
        trained = np.maximum(points[:, None] - self._starts[None], 0).sum(axis=1)
        reached = np.interp(self._trained, trained, points)
        return self._later_steps + max(0, round((self._length - reached) * len(self._starts)))

    @property
    def seconds(self) -> float | None:
        """The estimated seconds left, or None until a speed has been measured."""
        if not self._recent_steps:
            return None
        # This wave has yet to be scored, and so has the champion at the end.
        overhead = 2 * self._scoring + self._later_waves * (statistics.fmean(self._preparing) + self._scoring)
        steps = self.steps + self._later_steps * (self._later_cost - 1)
        return steps * self._recent_seconds / self._recent_steps + overhead
