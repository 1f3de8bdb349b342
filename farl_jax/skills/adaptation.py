"""One round's practice, from bottlenecks to the adapters that earn a place in the registry."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.skills.bottlenecks import PracticeTask, holds
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import Executor, joined
from farl_jax.skills.learner import AdapterPPO
from farl_jax.skills.policy import Adapter
from farl_jax.skills.practice import Lane, practise
from farl_jax.skills.registry import Registry, best_gain
from farl_jax.skills.settings import Budget


class Adapted(NamedTuple):
    """The adapters to register, each owner's validation after so many `steps`, and the last checkpoint's counts."""

    accepted: dict[str, Adapter]
    curves: dict[str, list[float]]
    steps: list[int]
    episodes: np.ndarray
    paid: np.ndarray


def adapt(
    executor: Executor,
    registry: Registry,
    tasks: Mapping[str, Sequence[PracticeTask]],
    frames: Frames,
    learner: AdapterPPO,
    budget: Budget,
    key: jax.Array,
    say: Callable[[str], None],
) -> Adapted:
    """`tasks` has each owner's bottlenecks.

    No checkpoint can gain on one that passes every validation. So an adapter that already does is left out, and
    practice ends once every lane has had such a checkpoint.
    """
    before, counts = validation(executor, registry, tasks, key), np.zeros(len(registry.owners), int)
    adapted = Adapted({}, {owner: [success] for owner, success in before.items()}, [0], counts, counts)
    if not (tasks := {owner: own for owner, own in tasks.items() if before[owner] < 1}):
        return adapted

    def lane(owner: str) -> Lane:
        served = [atomic for atomic, name in enumerate(registry.owners) if name == owner]
        return Lane(registry.adapter(owner), tasks[owner], frames.of(*served), jax.random.fold_in(key, served[0]))

    lanes, curves = list(map(lane, tasks)), adapted.curves
    for checkpoint in practise(executor.env, executor.frozen, learner, lanes, budget.steps, budget.checkpoints):
        adapters = dict(zip(tasks, checkpoint.adapters, strict=True))
        adapted.steps.append(checkpoint.steps)
        for owner, success in validation(executor, registry.with_adapters(adapters), tasks, key).items():
            curves[owner].append(success)
            if best_gain(before[owner], curves[owner][1:]) == len(curves[owner]) - 2:
                adapted.accepted[owner] = adapters[owner]
        now = ", ".join(f"{owner} {before[owner]:.0%} -> {curves[owner][-1]:.0%}" for owner in tasks)
        say(f"validation after {checkpoint.steps:,} steps: {now}")
        if all(max(curve) == 1 for curve in curves.values()):
            break
    return adapted._replace(episodes=checkpoint.episodes, paid=checkpoint.paid)


def validation(
    executor: Executor, registry: Registry, tasks: Mapping[str, Sequence[PracticeTask]], key: jax.Array
) -> dict[str, float]:
    """Each owner's mean success over its tasks: the head fires, and the generated predicate then holds."""
    every = [task for own in tasks.values() for task in own]
    plans = np.repeat([task.atomic for task in every], [task.counts[1] for task in every])
    execution = executor.run(*registry.stacked(), plans[:, None], joined([task.validation for task in every]), key)

    def success(task: PracticeTask) -> float:
        own = plans == task.atomic
        return float(np.mean(~execution.failed[own] & holds(task.predicate, execution.last[own, 0])))

    return {owner: float(np.mean(list(map(success, own)))) for owner, own in tasks.items()}
