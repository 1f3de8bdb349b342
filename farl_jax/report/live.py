"""Keeps a run's report and its TensorBoard files up to date while a wave trains."""

import time
from collections.abc import Sequence

from farl_jax.methods.callbacks import Callback, LiveCurves
from farl_jax.methods.plan import RunProgress
from farl_jax.report.pages import write_run_report
from farl_jax.report.scalars import write_live_scalars
from farl_jax.runs.cost import Clock
from farl_jax.runs.ledger import Ledger

REPORT_SECONDS = 30.0  # The shortest time between two reports within a wave.


class LiveFiles(Callback):
    """Writes the curves of the wave in progress to the report and, with `tensorboard`, for TensorBoard."""

    def __init__(self, ledger: Ledger, clock: Clock, tensorboard: bool) -> None:
        self._ledger, self._clock, self._tensorboard = ledger, clock, tensorboard
        self._wave, self._written_at = 0, -REPORT_SECONDS

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        self._wave = wave

    def on_curves(self, designs: Sequence[LiveCurves]) -> None:
        if self._tensorboard:
            write_live_scalars(self._ledger.folder, self._wave, designs)
        if time.monotonic() - self._written_at >= REPORT_SECONDS:
            self._written_at = time.monotonic()
            self._ledger.set_metadata("clock", self._clock.read())
            write_run_report(self._ledger, designs)
