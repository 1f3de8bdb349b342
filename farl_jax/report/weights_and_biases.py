"""Logs a run to Weights & Biases, when a command has `wandb=true`."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

from farl_jax.errors import UserError
from farl_jax.methods.callbacks import Callback, LiveCurves
from farl_jax.methods.plan import RunProgress
from farl_jax.report.scalars import live_scalars, scalars_of
from farl_jax.runs.entries import Entry, Refusal, leaders
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.result import Result


class WandbLogger(Callback):
    """Logs the values that TensorBoard gets. A finished wave's curves are one table, since a search has thousands."""

    def __init__(self, run: Any, table: Any) -> None:
        self._run, self._table, self._wave = run, table, 0

    def on_wave_start(self, wave: int, progress: RunProgress) -> None:
        self._wave = wave

    def on_curves(self, designs: Sequence[LiveCurves]) -> None:
        self._run.log({tag: value for tag, _, value in live_scalars(self._wave, designs)})

    def on_wave_end(self, entries: list[Entry], refusals: list[Refusal], hypotheses: list[Hypothesis]) -> None:
        trained = [entry for entry in entries if entry.final or entry.wave == self._wave]
        rows = [[entry.design.id, *row] for entry in trained for row in scalars_of(entry)]
        values = {"wave": self._wave + 1, "curves": self._table(["design", "tag", "steps", "value"], rows)}
        for leader in leaders(entries)[:1]:
            values |= {"leader/outcome": leader.score} | {f"leader/{k}": v for k, v in leader.metrics.items()}
        self._run.log(values)

    def on_run_end(self, result: Result) -> None:
        self._run.summary.update({"stopped": result.stopped, "cost": result.cost})
        if result.outcome:
            self._run.summary.update({"held_out": {name: result.outcome[name] for name in ("mean", "sd", "metrics")}})


@contextlib.contextmanager
def wandb_logger(ledger: Ledger) -> Iterator[Callback]:
    """Start or resume the run's counterpart in Weights & Biases, and yield the callback that logs to it."""
    import wandb  # It is an extra.

    ledger.set_metadata("wandb_id", run_id := ledger.metadata("wandb_id") or secrets.token_hex(6))
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "farl-jax"),
            dir=ledger.folder,
            id=run_id,
            name=ledger.folder.resolve().name,
            resume="allow",
            reinit="create_new",
        )
    except wandb.Error as error:
        raise UserError(f"Weights & Biases did not start: {error} Log in, or set WANDB_MODE=offline.") from error
    with run:
        run.config.update(ledger.metadata("settings"), allow_val_change=True)
        yield WandbLogger(run, wandb.Table)
