"""Hooks through which a run reports its progress."""

from collections.abc import Sequence
from typing import Any, Literal

from farl_jax.errors import UserError
from farl_jax.methods.plan import RunProgress
from farl_jax.runs.entries import Entry, Refusal
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result

Level = Literal["heading", "info", "notice", "warning"]


class Callback:
    """Receives a run's progress. Override any of the hooks.

    An exception in a hook ends the run, which can then be resumed.
    """

    def on_run_start(self, ledger: Ledger) -> None:
        """Called once the run's folder is open. The ledger of a resumed run has its finished waves."""

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        """Called before the designs of wave number `wave`, counted from 0, are proposed."""

    def on_steps(self, steps: int, seconds: float) -> None:
        """Called about once a second during training, with the environment steps since the last call and their time."""

    def on_wave_end(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        """Called when a wave is stored, with the entries of all waves so far and this one's refusals and hypotheses."""

    def on_run_end(self, result: Result) -> None:
        """Called when the champion and result.json have been written."""

    def on_status(self, text: str) -> None:
        """Called when the run turns to other work, such as proposing or training, with a description of it."""

    def on_message(self, text: str, level: Level = "info") -> None:
        """Called with a line for the user, such as a warning or a prompt that is waiting for an answer."""


def combine_callbacks(callbacks: Sequence[Callback]) -> Callback:
    """Return a callback that calls each of the given ones in order."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise UserError("`callbacks` must be a list of objects whose class inherits from farl_jax.Callback")

    def call_all(hook: str) -> Any:
        return lambda *arguments: [getattr(callback, hook)(*arguments) for callback in callbacks]

    combined = Callback()
    vars(combined).update({hook: call_all(hook) for hook in vars(Callback) if hook.startswith("on_")})
    return combined
