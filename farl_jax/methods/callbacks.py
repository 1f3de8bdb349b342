"""Hooks through which a run reports its progress."""

import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from farl_jax.designs.results import Checkpoint
from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.methods.plan import RunProgress
from farl_jax.runs.entries import Entry, Refusal
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result

Level = Literal["heading", "info", "notice", "warning"]


class LiveCurves(NamedTuple):
    """The learning curves so far of a design that is training.

    Attributes:
        design: The design's id.
        learner: Its learner's name.
        curves: The curve of each of its seeds. A curve's last point covers the steps since its last checkpoint.
    """

    design: str
    learner: str
    curves: list[list[Checkpoint]]

    @property
    def outcomes(self) -> list[tuple[int, float]]:
        """The steps and the training episodes' outcome, as a mean over seeds, of each point that has one."""
        by_steps: dict[int, list[float]] = {}
        for point in (point for curve in self.curves for point in curve):
            if point.outcome is not None:
                by_steps.setdefault(point.steps, []).append(point.outcome)
        return [(steps, statistics.fmean(values)) for steps, values in sorted(by_steps.items())]


class Callback:
    """Receives a run's progress. Override any of the hooks.

    An exception in a hook ends the run, which can then be resumed.
    """

    def on_run_start(self, ledger: Ledger) -> None:
        """Called once the run's folder is open.

        Args:
            ledger: The run's record. If the run is being resumed, it holds the finished waves.
        """

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        """Called before a wave's designs are proposed. The final training is reported as one more wave.

        Args:
            wave: The wave's number, counted from 0.
            progress: The run's total number of waves, and the training steps that are still to come.
        """

    def on_training_start(self, steps: int, learners: Sequence[Learner], starts: Sequence[int]) -> None:
        """Called when a wave's designs have been chosen, before they train.

        Args:
            steps: The environment steps to which each lane trains.
            learners: The learner of each lane.
            starts: For each lane, the step from which it resumes, or 0 if it is new.
        """

    def on_steps(self, steps: int, seconds: float) -> None:
        """Called about once a second during training.

        Args:
            steps: The environment steps taken since the last call.
            seconds: The time that those steps took.
        """

    def on_curves(self, designs: Sequence[LiveCurves]) -> None:
        """Called about every 20 seconds during training.

        Args:
            designs: The designs that are training in this process, with the highest latest outcome first.
        """

    def on_wave_end(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        """Called when a wave has been stored.

        Args:
            entries: The entries of all waves so far. After the final training, its entry comes last.
            refusals: This wave's proposals that could not be used.
            hypotheses: The hypotheses that this wave added or changed.
        """

    def on_run_end(self, result: Result) -> None:
        """Called when the champion and result.json have been written.

        Args:
            result: The run's result.
        """

    def on_status(self, text: str) -> None:
        """Called when the run starts another kind of work, such as proposing or training.

        Args:
            text: A description of that work.
        """

    def on_message(self, text: str, level: Level = "info") -> None:
        """Called with a message for the user, such as a warning or a prompt that is waiting for an answer.

        Args:
            text: The message.
            level: The kind of message: "heading", "info", "notice" or "warning".
        """


def combine_callbacks(callbacks: Sequence[Callback]) -> Callback:
    """Return a callback that calls each of the given ones in order."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise UserError("`callbacks` must be a list of objects whose class inherits from farl_jax.Callback")

    def call_all(hook: str) -> Any:
        return lambda *arguments: [getattr(callback, hook)(*arguments) for callback in callbacks]

    combined = Callback()
    vars(combined).update({hook: call_all(hook) for hook in vars(Callback) if hook.startswith("on_")})
    return combined
