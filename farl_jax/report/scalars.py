"""Learning curves for TensorBoard: a run there for each design at each depth, as the mean of its seeds."""

import shutil
import statistics
from collections import defaultdict
from typing import Any

from farl_jax.runs.ledger import Ledger


def write_scalars(ledger: Ledger) -> None:
    """Of the entries that have none yet."""
    from tensorboardX import SummaryWriter  # slow to load, and seldom asked for

    for entry in ledger.entries():
        folder = ledger.folder / "tensorboard" / f"wave{entry.wave + 1}-{entry.design.learner.name}-{entry.design.id}"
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
            for group, own in groups.items():
                for name, value in own.items():
                    values[point.steps, f"{group}/{name}"] += [] if value is None else [value]
        values[entry.steps, "selection/outcome"] = entry.outcomes
        shutil.rmtree(draft := ledger.folder / ".tensorboard", ignore_errors=True)
        with SummaryWriter(str(draft)) as writer:
            for (steps, tag), found in sorted(values.items()):
                if found:
                    writer.add_scalar(tag, statistics.fmean(found), steps)
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
