"""Detects an evaluator that can be gamed, because ending an episode early, without success, raises the outcome.

The steps after an early end count as 0 by default. If a score is a cost, a policy can therefore avoid it by failing at
once. Where the end is the success, as in a task that scores -1 per step until the goal, that is as it should be.
"""

from collections.abc import Sequence

import numpy as np

from farl_jax.tasks.rollouts import Rollouts
from farl_jax.tasks.task import Task

# Scores of mixed sign count as a cost if at least this share of the episodes, and this many, lose by going on.
_LOSING_SHARE, _FEWEST_LOSING = 0.9, 8
# A trained design counts as evidence if at least this share of its evaluation episodes gain by ending early.
_DESIGN_SHARE = 0.25
_ROUNDING = 4 * np.finfo(np.float32).eps


def gainful_failures(task: Task, episodes: Rollouts) -> list[int]:
    """Return the lengths of the episodes that ended early without success, and have a higher outcome because of it.

    An episode gains if its last step and the steps after its end add more to the outcome than typical steps would have
    added up to the horizon. So a large enough penalty on the last step removes the gain.
    """
    if not _needs_checking(task):
        return []
    totals, steps = _before_last_step(task, episodes)
    remaining = task.horizon - episodes.length
    if totals.sum() >= 0 or not remaining.any():
        return []
    typical, last = totals.sum() / steps.sum(), episodes.changes.last
    tolerance = _ROUNDING * np.abs(episodes.outcome).max()
    gains = last - typical * (remaining + 1) > tolerance
    if task.total == "last":  # An end can also cut a decline short at its worst point, which gains nothing.
        complete = episodes.outcome[remaining == 0]
        gains &= episodes.outcome > (np.median(complete) if complete.size else np.inf)
    early = remaining > 0
    if task.milestones:
        failed = ~episodes.milestones[:, -1]
    else:
        failed = _looks_like_failure(last - _after_end(task) * remaining, early, typical, episodes, tolerance)
    return [int(length) for length in episodes.length[early & failed & gains]]


def probe_warning(task: Task, probe: Rollouts) -> str | None:
    """Return a warning if random episodes show that ending early, without success, raises the outcome."""
    lengths = _shortened(task, probe, gainful_failures(task, probe))
    return _warning(task, probe, f"{len(lengths)} of {len(probe.length)} random episodes") if lengths else None


def design_warning(task: Task, probe: Rollouts, design: str, failures: Sequence[int], episodes: int) -> str | None:
    """Return a warning if a design's evaluation shows that ending early, without success, raises the outcome.

    Args:
        task: The task.
        probe: Its episodes under random actions, which show whether the score is a cost.
        design: The design's id.
        failures: The result of `gainful_failures` for the design's evaluation episodes.
        episodes: The number of those episodes.
    """
    lengths = _shortened(task, probe, failures)
    if not lengths or len(lengths) < _DESIGN_SHARE * episodes:
        return None
    return _warning(task, probe, f"{len(lengths)} of the {episodes} evaluation episodes of design {design}")


def _needs_checking(task: Task) -> bool:
    """Tell whether an early end could raise the outcome in a way that the task's author has not chosen.

    A maximum never gains from fewer steps. A `score_after_end` is checked only if it is a cost that may be too small.
    """
    if task.score_after_end is None:
        return task.total != "max"
    return task.total in ("sum", "mean") and _after_end(task) != 0


def _after_end(task: Task) -> float:
    """Return what each step after an end adds to the outcome, or 0 if that is not a fixed number."""
    if task.score_after_end is None or callable(task.score_after_end):
        return 0.0
    return task.score_after_end / (task.horizon if task.total == "mean" else 1)


def _before_last_step(task: Task, episodes: Rollouts) -> tuple[np.ndarray, np.ndarray]:
    """Return how much each episode's outcome changed before its last step, and over how many steps."""
    skipped = int(task.total == "last")  # The first score is then the level from which the changes start.
    steps = np.maximum(episodes.length - 1 - skipped, 0)
    totals = episodes.outcome - episodes.changes.last - skipped * episodes.changes.first
    return np.where(steps > 0, totals, 0.0), steps


def _looks_like_failure(
    last: np.ndarray, early: np.ndarray, typical: float, episodes: Rollouts, tolerance: float
) -> np.ndarray:
    """Tell from the `last` step's score of each episode whether it failed, for a task that has no milestones.

    A success ends on a score that is closer to the best step's than to a typical step's, as a distance to the goal
    does, and as a constant cost per step does too. If some ends are rewarded or free and others are not, those others
    are failures as well.
    """
    midpoint = (typical + episodes.changes.best.max()) / 2
    signs = np.where(np.abs(last) > tolerance, np.sign(last), 0)
    return (last < min(midpoint, 0) - tolerance) | (signs < signs[early].max())


def _is_cost(task: Task, probe: Rollouts) -> bool:
    """Tell whether going on lowers the outcome as a rule. A score of either sign, such as a velocity, does not."""
    totals, steps = _before_last_step(task, probe)
    losing = np.count_nonzero(totals < 0)
    return bool(probe.changes.best.max() <= 0 or losing >= max(_FEWEST_LOSING, _LOSING_SHARE * np.count_nonzero(steps)))


def _shortened(task: Task, probe: Rollouts, lengths: Sequence[int]) -> list[int]:
    """Return those of the `lengths` of gainful failures that a policy could have caused, if the score is a cost.

    A longest length that several random episodes share is taken for a time limit of the environment's own.
    """
    if not lengths or not _is_cost(task, probe):
        return []
    longest = probe.length.max()
    limit = longest if np.count_nonzero(probe.length == longest) > 1 else task.horizon
    return [length for length in lengths if length < limit]


def _warning(task: Task, probe: Rollouts, evidence: str) -> str:
    """Return the text of the warning. `evidence` names the episodes that gained."""
    if task.total == "last":
        cause = "The score falls as an episode goes on, and an end stops the fall"
        remedy = "add a last milestone that marks them"
    else:
        remedy = "set `score_after_end=0`"
        totals, steps = _before_last_step(task, probe)
        typical = totals.sum() / max(1, steps.sum()) * (task.horizon if task.total == "mean" else 1)
        cause = (
            f"The score is a cost ({typical:.3g} per step under random actions), "
            f"and each step after an end counts as {task.score_after_end or 0:g}"
        )
    return (
        f"ending an episode early raises the outcome: {evidence} ended early with no sign of success, and gained by "
        f"it. {cause}, so a design that fails quickly can beat one that does the task. To score the steps after an "
        "end, give the Evaluator or the Task `score_after_end=`, with the worst score that a step can have, or with a "
        f"function of the last step. If these ends are successes, {remedy}."
    )
