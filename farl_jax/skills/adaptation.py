"""Runs one round's practice, validates its checkpoints, and chooses the adapters to register.

`rounds.Evolution` calls `adapt`. An owner is the family or the atomic task to which an adapter belongs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.skills.bottlenecks import PracticeTask, evaluate_predicate
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import Executor, concatenate_trees
from farl_jax.skills.learner import PracticeSettings
from farl_jax.skills.policy import Adapter
from farl_jax.skills.practice import AdapterLane, practise
from farl_jax.skills.registry import Registry, best_checkpoint
from farl_jax.skills.settings import Budget


class Adapted(NamedTuple):
    """The result of one round's practice.

    Attributes:
        accepted: The best checkpoint of each owner whose validation success improved.
        curves: Each owner's validation success before practice and, if it practised, at each checkpoint.
        steps: The number of training steps per lane at each point of the curves, starting with 0.
        episodes: The number of practice episodes that ended, of shape [atomic tasks].
        succeeded: The number of those that earned the success reward, of shape [atomic tasks].
    """

    accepted: dict[str, Adapter]
    curves: dict[str, list[float]]
    steps: list[int]
    episodes: np.ndarray
    succeeded: np.ndarray


def adapt(
    executor: Executor,
    registry: Registry,
    tasks: Mapping[str, Sequence[PracticeTask]],
    frames: Frames,
    learner: PracticeSettings,
    budget: Budget,
    key: jax.Array,
    say: Callable[[str], None],
) -> Adapted:
    """Train each owner's adapter on its bottlenecks in `tasks`, and keep its best checkpoint if that is a gain.

    Nothing can improve on an adapter that passes every validation episode. So one that already does is not trained, and
    practice ends early once every lane has had such a checkpoint.
    """
    before, no_episodes = validation(executor, registry, tasks, key), np.zeros(len(registry.owners), int)
    adapted = Adapted({}, {owner: [success] for owner, success in before.items()}, [0], no_episodes, no_episodes)
    if not (tasks := {owner: owner_tasks for owner, owner_tasks in tasks.items() if before[owner] < 1}):
        return adapted

    def lane(owner: str) -> AdapterLane:
        atomics = [atomic for atomic, name in enumerate(registry.owners) if name == owner]
        return AdapterLane(
            registry.adapter(owner), tasks[owner], frames.of(*atomics), jax.random.fold_in(key, atomics[0])
        )

    lanes, curves = list(map(lane, tasks)), adapted.curves
    for checkpoint in practise(executor.env, executor.frozen, learner, lanes, budget.steps, budget.checkpoints):
        adapters = dict(zip(tasks, checkpoint.adapters, strict=True))
        adapted.steps.append(checkpoint.steps)
        for owner, success in validation(executor, registry.with_adapters(adapters), tasks, key).items():
            curves[owner].append(success)
            # Keep this checkpoint if it is the best so far.
            if best_checkpoint(before[owner], curves[owner][1:]) == len(curves[owner]) - 2:
                adapted.accepted[owner] = adapters[owner]
        summary = ", ".join(f"{owner} {before[owner]:.0%} -> {curves[owner][-1]:.0%}" for owner in tasks)
        say(f"validation after {checkpoint.steps:,} steps: {summary}")
        for owner in (list(tasks)[row] for row in checkpoint.stopped):
            say(f"the adapter {owner!r} turned non-finite and stopped practising; lower budget.ppo.learning_rate")
        if all(max(curve) == 1 for curve in curves.values()):
            break
    return adapted._replace(episodes=checkpoint.episodes, succeeded=checkpoint.succeeded)


def validation(
    executor: Executor, registry: Registry, tasks: Mapping[str, Sequence[PracticeTask]], key: jax.Array
) -> dict[str, float]:
    """Return each owner's success rate from the validation states, as the mean over its tasks.

    An episode succeeds if the termination head fires, and the generated predicate holds at that moment.
    """
    all_tasks = [task for owner_tasks in tasks.values() for task in owner_tasks]
    plans = np.repeat([task.atomic for task in all_tasks], [task.counts[1] for task in all_tasks])
    execution = executor.run(
        *registry.stacked(), plans[:, None], concatenate_trees([task.validation for task in all_tasks]), key
    )

    def success(task: PracticeTask) -> float:
        rows = plans == task.atomic
        return float(np.mean(~execution.failed[rows] & evaluate_predicate(task.predicate, execution.last[rows, 0])))

    return {owner: float(np.mean(list(map(success, owner_tasks)))) for owner, owner_tasks in tasks.items()}
