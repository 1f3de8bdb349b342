"""Turns learning curves into named scalars, and writes them for TensorBoard when a command has `tensorboard=true`.

Each ledger entry becomes one TensorBoard run, whose values are means over the entry's seeds. The run `live` follows the
leaders of the wave in progress.
"""

import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farl_jax.methods.callbacks import LiveCurves
from farl_jax.runs.entries import Entry
from farl_jax.runs.ledger import Ledger

Scalar = tuple[str, int, float]  # A tag, a number of training steps and a value.
_LIVE_DESIGNS = 8


def scalars_of(entry: Entry) -> list[Scalar]:
    """Return an entry's learning curves and its selection score, in the order of their steps."""
    values: dict[tuple[int, str], list[float]] = defaultdict(list)
    for point in (point for result in entry.results for point in result.curve):
        episode = {"outcome": point.outcome, "return": point.episode_return, "length": point.length}
        groups: dict[str, Any] = {
            "episode": episode,
            "milestone": point.milestones,
            "term": point.terms,
            "optimiser": point.learner_metrics,
        }
        for group, metrics in groups.items():
            for name, value in metrics.items():
                values[point.steps, f"{group}/{name}"] += [] if value is None else [value]
    values[entry.steps, "selection/outcome"] = entry.outcomes
    return [(tag, steps, statistics.fmean(by_seed)) for (steps, tag), by_seed in sorted(values.items()) if by_seed]


def live_scalars(wave: int, designs: Sequence[LiveCurves]) -> list[Scalar]:
    """Return the latest training outcome of the leaders of a wave in progress, which is counted from 0."""
    latest = [(design.design, *design.outcomes[-1]) for design in designs[:_LIVE_DESIGNS] if design.outcomes]
    return [(f"wave{wave + 1}/{design}", steps, outcome) for design, steps, outcome in latest]


def write_scalars(ledger: Ledger) -> None:
    """Write a TensorBoard run for each ledger entry that does not have one yet."""
    for entry in ledger.trainings():
        place = f"final{entry.steps}" if entry.final else f"wave{entry.wave + 1}"
        folder = ledger.folder / "tensorboard" / f"{place}-{entry.design.learner.name}-{entry.design.id}"
        if not folder.exists():
            shutil.rmtree(draft := ledger.folder / ".tensorboard", ignore_errors=True)
            _write(draft, scalars_of(entry))
            folder.parent.mkdir(exist_ok=True)
            draft.rename(folder)


def write_live_scalars(run: Path, wave: int, designs: Sequence[LiveCurves]) -> None:
    """Add the `live_scalars` to the TensorBoard run `live`."""
    _write(run / "tensorboard" / "live", live_scalars(wave, designs))


def _write(folder: Path, scalars: list[Scalar]) -> None:
    from tensorboardX import SummaryWriter  # It is slow to import, and seldom needed.

    # A file is named by the second in which it is opened, so without a suffix it could replace the one before.
    with SummaryWriter(str(folder), filename_suffix=f".{time.time_ns()}") as writer:
        for tag, steps, value in scalars:
            writer.add_scalar(tag, value, steps)
