"""Writes learning curves for TensorBoard, when a command has `tensorboard=true`.

Each ledger entry becomes one TensorBoard run, whose values are means over the entry's seeds.
"""

import shutil
import statistics
from collections import defaultdict
from typing import Any

from farl_jax.runs.ledger import Ledger


def write_scalars(ledger: Ledger) -> None:
    """Write a TensorBoard run for each ledger entry that does not have one yet."""
    from tensorboardX import SummaryWriter  # It is slow to import, and seldom needed.

    for entry in ledger.trainings():
        place = f"final{entry.steps}" if entry.final else f"wave{entry.wave + 1}"
        folder = ledger.folder / "tensorboard" / f"{place}-{entry.design.learner.name}-{entry.design.id}"
        if folder.exists():
            continue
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
        shutil.rmtree(draft := ledger.folder / ".tensorboard", ignore_errors=True)
        with SummaryWriter(str(draft)) as writer:
            for (steps, tag), seed_values in sorted(values.items()):
                if seed_values:
                    writer.add_scalar(tag, statistics.fmean(seed_values), steps)
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
