"""Estimates how long a run will still take, from the progress that the display is told of."""

import statistics
import time
from collections.abc import Callable

from farl_jax.methods.callbacks import Callback
from farl_jax.methods.plan import RunProgress


class TimeLeft(Callback):
    """Estimates the time left as the training steps left divided by their speed, plus an overhead for each wave left.

    The two are kept apart because early waves are short, and so consist mostly of overhead: proposing, compiling and
    scoring. `now` returns the time in seconds.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._overheads: list[float] = []  # The seconds that each finished wave spent on anything but training.
        self._later_waves = self._later_steps = self._planned_steps = self._wave_steps = self._steps = 0
        self._began = self._seconds = self._speed = 0.0

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        self._began, self._later_waves, self._later_steps = self._now(), progress.waves - wave - 1, progress.steps_left
        self._wave_steps, self._steps, self._seconds = 0, 0, 0.0

    def on_training_start(self, steps: int, resumed_steps: int) -> None:
        self._wave_steps, self._later_steps = steps - resumed_steps, max(0, self._later_steps - steps)

    def on_steps(self, steps: int, seconds: float) -> None:
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        self._speed = self._steps / self._seconds

    def on_wave_end(self, *_: object) -> None:
        self._overheads.append(self._now() - self._began - self._seconds)

    @property
    def steps(self) -> int:
        """The training steps that are still to come."""
        return max(0, self._wave_steps - self._steps) + (self._later_steps if self._later_waves else 0)

    @property
    def seconds(self) -> float | None:
        """The estimated seconds left, or None before any step has been taken."""
        if not self._speed:
            return None
        return self.steps / self._speed + statistics.fmean(self._overheads or [0]) * (self._later_waves + 0.5)
