"""Decides how a wave is computed: its populations, their padding, and whether their step is one program.

Every choice follows from counts and sizes, never from a timing, so a resumed run makes the same ones.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from farl_jax.designs.design import Lane
from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.population.batching import Batching
from farl_jax.population.footprint import acting_bytes, population_bytes, usable_bytes
from farl_jax.population.layout import (
    EngineSettings,
    Fusion,
    ProgramLoader,
    group_key,
    grouped,
    layout_of,
    padded_width,
)
from farl_jax.population.mesh import mesh_for, usable_devices
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

# The control steps, times the devices, from which the host's calls outlast the compile that would save them. These are
# for one group; `bench suite=engine` measures both sides.
_FUSED_FROM: dict[Fusion, int] = {"whole": 100_000, "rollout": 20_000}
_SLOW_TO_COMPILE = 10  # the factor on them for rigid-body physics written in JAX
_SERIAL_CAPACITY = 16  # lanes on a device, beyond which a loop gains little from sharing the host's calls


class Part(NamedTuple):
    """One population of a wave: the indices of its lanes, group by group, and how it is computed."""

    members: list[int]
    settings: EngineSettings


def reserve(task: LoadedTask, waves: Iterable[tuple[int, Learner]], batching: Batching) -> EngineSettings:
    """Choose one population shape for a whole run, whose `waves` each have so many lanes of a learner."""
    sizes: dict[int, list[int]] = {}
    rollout, devices = 1, len(usable_devices(task))
    for lanes, learner in waves:
        sizes.setdefault(learner.envs, []).append(lanes)
        rollout = max(rollout, learner.rollout)

    def capacity(envs: int, counts: list[int]) -> int:
        most = max(counts) if batching == "parallel" else min(max(counts), max(_SERIAL_CAPACITY * devices, min(counts)))
        # The worlds get at most a third of the memory, which leaves room for their padding and for the learners.
        return max(1, min(most, int(usable_bytes(task) / 3 / acting_bytes(task, envs, rollout, padded_width(task)))))

    return EngineSettings(batching, {envs: capacity(envs, counts) for envs, counts in sizes.items()}, rollout)


def populations(
    task: LoadedTask,
    lanes: Sequence[Lane],
    steps: int,
    load_program: ProgramLoader,
    settings: EngineSettings,
    joining: Collection[int] = (),
) -> list[Part]:
    """Split a wave as little as possible. Lanes that are `joining` late go last in their group, to be spread evenly."""
    batches: dict[Any, list[int]] = {}
    first_source: dict[int, Any] = {}  # unassisted lanes go with the first shape of relay source
    for i in (i for rows in grouped(lanes) for i in sorted(rows, key=joining.__contains__)):
        envs, relay = lanes[i].design.learner.envs, lanes[i].design.relay
        source = relay and group_key(relay.learner, relay.observation)
        if source and first_source.setdefault(envs, source) == source:
            source = None
        batches.setdefault((envs, source), []).append(i)
    return [part for batch in batches.values() for part in _split(task, lanes, batch, steps, load_program, settings)]


def fusion_for(task: LoadedTask, lanes: Sequence[Lane], steps: int, turns: int) -> Fusion:
    """The largest program whose compile pays for itself, for lanes that a padded population would take in `turns`."""
    calls = steps / lanes[0].design.learner.envs * mesh_for(task, len(lanes)).size
    effort = (1 if task.physics in ("jax", *HOST_ENGINES) else _SLOW_TO_COMPILE) + (len(grouped(lanes)) - 1) / 2
    if turns * calls >= _FUSED_FROM["whole"] * effort:  # it takes all the lanes at once
        return "whole"
    return "rollout" if calls >= _FUSED_FROM["rollout"] * effort else "none"


def _split(
    task: LoadedTask,
    lanes: Sequence[Lane],
    batch: list[int],
    steps: int,
    load_program: ProgramLoader,
    settings: EngineSettings,
) -> list[Part]:
    turns = math.ceil(len(batch) / settings.capacity.get(lanes[batch[0]].design.learner.envs, len(batch)))
    if settings.fusion is None:
        settings = dataclasses.replace(settings, fusion=fusion_for(task, [lanes[i] for i in batch], steps, turns))
    count = 1 if settings.fusion == "whole" else turns
    while True:
        parts = [Part(own.tolist(), settings) for own in np.array_split(batch, count)]
        sizes = [
            _needed_and_usable(task, [lanes[i] for i in part.members], steps, load_program, settings) for part in parts
        ]
        needed, usable = max(sizes, key=lambda size: size[0] / size[1])
        if needed <= usable:
            return parts
        if settings.capacity and (settings.batching == "serial" or count == len(batch)):
            settings = dataclasses.replace(settings, capacity={})  # the padding may be what does not fit
        elif count < len(batch):
            count = min(len(batch), max(count + 1, math.floor(count * needed / usable)))
        else:
            raise UserError(
                f"one lane needs {needed / 2**30:.1f} GiB, and a device has {usable / 2**30:.1f} for it; "
                "lower the learner's replay_size, envs, rollout or hidden"
            )


def _needed_and_usable(
    task: LoadedTask, lanes: list[Lane], steps: int, load_program: ProgramLoader, settings: EngineSettings
) -> tuple[int, float]:
    layout = layout_of(task, lanes, steps, load_program, settings)
    learners = [
        max((lanes[i].design.learner for i in rows), key=lambda own: own.sample_reuse) for rows in grouped(lanes)
    ]
    return population_bytes(layout, learners), usable_bytes(task, layout.mesh.size)
