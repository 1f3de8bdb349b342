"""Warns, once per run, if ending an episode early raises the outcome. `search` and `train` use it."""

import warnings

from farl_jax.methods.callbacks import Callback, combine_callbacks
from farl_jax.runs.entries import Entry, Refusal
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.tasks.early_ends import design_warning, probe_warning
from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import Task


def watch_early_ends(task: Task, probe: Rollouts, callback: Callback, verbose: bool) -> Callback:
    """Check the probe for episodes that gain by ending early, and return `callback` extended to check each wave too.

    The warning goes to `callback`. Without `verbose`, nothing displays that, so it is also issued as a Python warning.
    """
    watcher = _Watcher(task, probe, callback, verbose)
    watcher.warn(probe_warning(task, probe))
    return combine_callbacks([callback, watcher])


class _Watcher(Callback):
    """Looks at the evaluation episodes of trained designs, which can find an end that random actions never reach."""

    def __init__(self, task: Task, probe: Rollouts, callback: Callback, verbose: bool) -> None:
        self._task, self._probe, self._callback, self._verbose = task, probe, callback, verbose
        self._warned, self._checked = False, 0

    def on_run_start(self, ledger: Ledger) -> None:
        self._check(ledger.entries())

    def on_wave_end(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        self._check(entries)

    def warn(self, text: str | None) -> None:
        """Issue the warning, if there is one and it is the first."""
        if text and not self._warned:
            self._warned = True
            self._callback.on_message(text, "warning")
            if not self._verbose:
                warnings.warn(text, stacklevel=1)

    def _check(self, entries: list[Entry]) -> None:
        for entry in entries[self._checked :]:
            scores = [lane.result.score for lane in entry.lanes if lane.result.score]
            failures = [length for score in scores for length in score.gainful_failures]
            episodes = sum(len(score.outcomes) for score in scores)
            self.warn(design_warning(self._task, self._probe, entry.design.id, failures, episodes))
        self._checked = len(entries)
