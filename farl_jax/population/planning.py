"""Decides how a wave is split into populations, how far they are padded, and how their steps are compiled.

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
    group_indices,
    group_key,
    layout_of,
    padded_width,
)
from farl_jax.population.mesh import mesh_for, usable_devices
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

# From this many control steps times devices, the host's calls of separate stages take longer than compiling them as one
# program. The numbers are for one group. `bench suite=engine` measures both times.
_FUSION_THRESHOLDS: dict[Fusion, int] = {"whole": 100_000, "rollout": 20_000}
_PLAIN_JAX_THRESHOLD = 4_000  # Replaces the second for plain JAX dynamics, whose step is mostly the host's calls.
_SLOW_COMPILE_FACTOR = 10  # Multiplies the thresholds for rigid-body physics in JAX, which is slow to compile.
# Beyond this many lanes per device, serial batching gains little from sharing the host's calls among more lanes.
_SERIAL_CAPACITY = 16


class PopulationPlan(NamedTuple):
    """The plan for one population: its lanes' indices in the wave, ordered by group, and its engine settings."""

    members: list[int]
    settings: EngineSettings


def settings_for_run(task: LoadedTask, waves: Iterable[tuple[int, Learner]], batching: Batching) -> EngineSettings:
    """Return settings that pad all of a run's waves to the same shapes, so that they share their compiled stages.

    `waves` has the number of lanes and the learner of each wave that the run expects.
    """
    lane_counts: dict[int, list[int]] = {}
    rollout, devices = 1, len(usable_devices(task))
    for lanes, learner in waves:
        lane_counts.setdefault(learner.envs, []).append(lanes)
        rollout = max(rollout, learner.rollout)

    def capacity(envs: int, counts: list[int]) -> int:
        max_lanes = (
            max(counts) if batching == "parallel" else min(max(counts), max(_SERIAL_CAPACITY * devices, min(counts)))
        )
        # The environments get at most a third of the usable bytes, which leaves room for padding and the learners.
        return max(
            1, min(max_lanes, int(usable_bytes(task) / 3 / acting_bytes(task, envs, rollout, padded_width(task))))
        )

    return EngineSettings(batching, {envs: capacity(envs, counts) for envs, counts in lane_counts.items()}, rollout)


def plan_populations(
    task: LoadedTask,
    lanes: Sequence[Lane],
    steps: int,
    load_program: ProgramLoader,
    settings: EngineSettings,
    joining: Collection[int] = (),
) -> list[PopulationPlan]:
    """Split a wave into as few populations as possible.

    Lanes can share one if they have the same number of environments, their relays' source policies have the same
    shapes, and they fit in it. `joining` has the indices of the lanes that resume from a snapshot, and so start late.
    They go last in their group, which spreads them evenly over the devices.
    """
    batches: dict[Any, list[int]] = {}
    # Lanes without a relay share a population with the lanes that have the first shape of source policy.
    first_source: dict[int, Any] = {}
    for i in (i for rows in group_indices(lanes) for i in sorted(rows, key=joining.__contains__)):
        envs, relay = lanes[i].design.learner.envs, lanes[i].design.relay
        source_key = relay and group_key(relay.learner, relay.observation)
        if source_key and first_source.setdefault(envs, source_key) == source_key:
            source_key = None
        batches.setdefault((envs, source_key), []).append(i)
    return [part for batch in batches.values() for part in _split(task, lanes, batch, steps, load_program, settings)]


def fusion_for(task: LoadedTask, lanes: Sequence[Lane], steps: int, turns: int) -> Fusion:
    """Return the largest part of the step that saves more time as one compiled program than it takes to compile.

    `turns` is the number of padded populations that the lanes would otherwise train in, one after another.
    """
    calls = steps / lanes[0].design.learner.envs * mesh_for(task, len(lanes)).size
    compile_cost = (1 if task.physics in ("jax", *HOST_ENGINES) else _SLOW_COMPILE_FACTOR) + (
        len(group_indices(lanes)) - 1
    ) / 2
    if turns * calls >= _FUSION_THRESHOLDS["whole"] * compile_cost:  # "whole" trains all lanes in one turn.
        return "whole"
    threshold = _PLAIN_JAX_THRESHOLD if task.physics == "jax" else _FUSION_THRESHOLDS["rollout"]
    return "rollout" if calls >= threshold * compile_cost else "none"


def _split(
    task: LoadedTask,
    lanes: Sequence[Lane],
    batch: list[int],
    steps: int,
    load_program: ProgramLoader,
    settings: EngineSettings,
) -> list[PopulationPlan]:
    """Split the compatible lanes with the indices `batch` into populations that fit the capacity and device memory."""
    turns = math.ceil(len(batch) / settings.capacity.get(lanes[batch[0]].design.learner.envs, len(batch)))
    if settings.fusion is None:
        settings = dataclasses.replace(settings, fusion=fusion_for(task, [lanes[i] for i in batch], steps, turns))
    count = 1 if settings.fusion == "whole" else turns
    while True:
        parts = [PopulationPlan(members.tolist(), settings) for members in np.array_split(batch, count)]
        sizes = [
            _needed_and_usable(task, [lanes[i] for i in part.members], steps, load_program, settings) for part in parts
        ]
        needed, usable = max(sizes, key=lambda size: size[0] / size[1])
        if needed <= usable:
            return parts
        if settings.capacity and (settings.batching == "serial" or count == len(batch)):
            settings = dataclasses.replace(settings, capacity={})  # The lanes may fit without the padding.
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
    """Return the bytes that the lanes need as one population, and the bytes that their devices have for it."""
    layout = layout_of(task, lanes, steps, load_program, settings)
    learners = [
        max((lanes[i].design.learner for i in rows), key=lambda learner: learner.sample_reuse)
        for rows in group_indices(lanes)
    ]
    return population_bytes(layout, learners), usable_bytes(task, layout.mesh.size)
