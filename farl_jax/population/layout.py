"""Groups lanes into populations, and pads each into a bucket of shapes that compiles once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from farl_jax.errors import UserError
from farl_jax.learners import SAC, Learner
from farl_jax.population.design import RAW_OBSERVATION, Lane
from farl_jax.programs.contract import is_summed
from farl_jax.programs.program import Program, starting_memory
from farl_jax.tasks.task import LoadedTask

Traced = Callable[[str], Program]
_SMALLEST_REPLAY = 2**15  # transitions: all shallower depths share one bucket


@dataclass(frozen=True)
class Layout:
    """What a compiled step is made for, besides the shapes of its `LaneData`."""

    task: LoadedTask
    observers: tuple[Program | None, ...]
    rewards: tuple[Program, ...]
    width: int
    replay_rows: int


class LaneData(NamedTuple):
    """All in which the lanes of a population differ, a row a lane. Rows that pad the bucket are not `real`."""

    learner: Any
    seed: Any
    observer: Any
    width: Any
    reward: Any
    weights: Any
    memory: Any
    real: Any


def bucket(count: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that holds `count`."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def iterations(learner: Learner, steps: int) -> int:
    return math.ceil(steps / (learner.envs * learner.rollout))


def replay_rows(learner: Learner, steps: int) -> int:
    """The vector steps that a lane's replay holds: enough for its depth, up to its `replay_size`."""
    if not isinstance(learner, SAC):
        return 0
    padded = 1 << (max(steps, _SMALLEST_REPLAY) - 1).bit_length()
    return iterations(learner, min(padded, learner.replay_size)) * learner.rollout


def populations(task: LoadedTask, lanes: Sequence[Lane], steps: int) -> list[list[int]]:
    """Indices of the lanes that train together: those with equal shapes, as many as memory holds."""
    groups: dict[Any, list[int]] = {}
    for i, lane in enumerate(lanes):
        groups.setdefault(jax.tree.structure(lane.design.learner), []).append(i)
    split = []
    for group in groups.values():
        most = _lanes_that_fit(task, lanes[group[0]].design.learner, steps)
        split += [group[i : i + most] for i in range(0, len(group), most)]
    return split


def _lanes_that_fit(task: LoadedTask, learner: Learner, steps: int) -> int:
    """A power of two, so that padding cannot pass it. Experience may take a third of the device's memory."""
    total = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", psutil.virtual_memory().total)
    rows = replay_rows(learner, steps) + 4 * learner.rollout  # a rollout is held raw, mapped and scaled
    needed = rows * learner.envs * 4 * (2 * task.interface.size + task.interface.actions.size + 2)
    if needed > total / 3:
        raise UserError(
            f"one lane needs {needed / 2**30:.1f} GiB for its experience, on a device with {total / 2**30:.1f}; "
            "lower the learner's replay_size, envs or rollout"
        )
    return 1 << int(math.log2(total / 3 / needed))


def lay_out(task: LoadedTask, lanes: Sequence[Lane], steps: int, traced: Traced) -> tuple[Layout, LaneData]:
    """Programs are ordered by source, so that reassigning them among lanes leaves the layout as it is."""
    observations = sorted({lane.design.observation for lane in lanes})
    rewards = sorted({lane.design.reward for lane in lanes})
    observers = tuple(None if source == RAW_OBSERVATION else traced(source) for source in observations)
    widths = [task.interface.size if program is None else program.width for program in observers]
    programs = tuple(map(traced, rewards))
    terms, words = max(len(p.terms) for p in programs), max(len(starting_memory(p)) for p in programs)

    def row(lane: Lane, real: bool) -> LaneData:
        observer, reward = observations.index(lane.design.observation), rewards.index(lane.design.reward)
        weights = [lane.design.weights.get(name, 1.0) * is_summed(name) for name in programs[reward].terms]
        memory = starting_memory(programs[reward])
        return LaneData(
            learner=_typed(lane.design.learner),
            seed=np.uint32(lane.seed),
            observer=np.int32(observer),
            width=np.int32(widths[observer]),
            reward=np.int32(reward),
            weights=np.pad(np.array(weights, np.float32), (0, terms - len(weights))),
            memory=np.pad(np.array(memory, np.int32), (0, words - len(memory))),
            real=np.bool_(real),
        )

    rows = [row(lane, True) for lane in lanes] + [row(lanes[0], False)] * (bucket(len(lanes)) - len(lanes))
    width = 16 * math.ceil(max(widths) / 16)
    layout = Layout(task, observers, programs, width, replay_rows(lanes[0].design.learner, steps))
    # Committed to the device, as a step's results are: JAX compiles anew for inputs that are not.
    return layout, jax.device_put(jax.tree.map(lambda *values: np.stack(values), *rows), jax.local_devices()[0])


def _typed(learner: Learner) -> Learner:
    """Each hyperparameter in its declared type: `gamma=1` must not compile anew as an integer."""
    return jax.tree.map(lambda default, value: type(default)(value), _defaults_like(learner), learner)


def _defaults_like(learner: Learner) -> Learner:
    return jax.tree.unflatten(jax.tree.structure(learner), jax.tree.leaves(type(learner)()))
