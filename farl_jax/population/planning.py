"""Groups a wave's lanes into populations that share their shapes and fit the devices' memory."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import psutil

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.learners.off_policy import OffPolicy
from farl_jax.population.design import Lane
from farl_jax.population.layout import Traced, replay_rows, shape_of, widest
from farl_jax.population.mesh import usable_devices
from farl_jax.tasks.task import LoadedTask

MEMORY_SHARE = 0.5  # of a device's; the rest is for what `lane_bytes` does not know of, and for other processes


def populations(task: LoadedTask, lanes: Sequence[Lane], steps: int, traced: Traced) -> list[list[int]]:
    """Indices of the lanes that train together: those with equal shapes, as many as memory holds."""
    groups: dict[Any, list[int]] = {}
    first_source: dict[Any, Any] = {}  # a shape's unassisted lanes join its first relay's population
    for i, (design, _) in enumerate(lanes):
        own, source = shape_of(design.learner), design.relay and shape_of(design.relay.learner)
        if source and first_source.setdefault(own, source) == source:
            source = None
        groups.setdefault((own, source), []).append(i)
    split = []
    for group in groups.values():
        members = [lanes[i] for i in group]
        learner = max((lane.design.learner for lane in members), key=lambda learner: learner.reuse)
        most = lanes_that_fit(task, lane_bytes(task, learner, steps, widest(task, members, traced)))
        split += [group[i : i + most] for i in range(0, len(group), most)]
    return split


def state_bytes(task: LoadedTask, learner: Learner, steps: int, width: int) -> int:
    """What a lane keeps between steps, for an observation program of that `width`: its networks and its replay."""
    return _network_bytes(task, learner, width) + _transition_bytes(task) * replay_rows(learner, steps) * learner.envs


def lane_bytes(task: LoadedTask, learner: Learner, steps: int, width: int) -> int:
    """A bound on what a lane takes during a step."""
    gathered = learned = at_once = learner.envs * learner.rollout
    if isinstance(learner, OffPolicy):
        learned, at_once = learner.updates * learner.batch_size, learner.batch_size
    return (
        state_bytes(task, learner, steps, width)
        + 3 * _network_bytes(task, learner, width)  # as updated, and as selected
        + 3 * (_transition_bytes(task) + 8 * width) * (gathered + learned)  # held raw, mapped and scaled
        + 48 * at_once * sum(learner.hidden)  # activations and their gradients, in several networks
        + learner.envs * getattr(task.simulator, "world_bytes", 0)
    )


def _transition_bytes(task: LoadedTask) -> int:
    return 4 * (2 * task.interface.size + task.interface.actions.size + 2)


def _network_bytes(task: LoadedTask, learner: Learner, width: int) -> int:
    """At most three networks, each with a target and two moments. None has more than two outputs an action."""
    sizes = (width + task.interface.actions.size, *learner.hidden, 2 * task.interface.actions.size)
    return 3 * 4 * 4 * sum((rows + 1) * columns for rows, columns in itertools.pairwise(sizes))


def usable_bytes(task: LoadedTask) -> float:
    """For one population, over all devices."""
    own = _device_bytes(task)
    return MEMORY_SHARE * (own * len(usable_devices(task)) if own else psutil.virtual_memory().total)


def _device_bytes(task: LoadedTask) -> int | None:
    """None on a CPU, whose devices share its memory."""
    return (usable_devices(task)[0].memory_stats() or {}).get("bytes_limit")


def lanes_that_fit(task: LoadedTask, needed: int) -> int:
    """On each device a power of two, so that padding cannot pass it."""
    devices, own = usable_devices(task), _device_bytes(task)
    total = own or psutil.virtual_memory().total
    if not (held := int(MEMORY_SHARE * total / needed)):
        raise UserError(
            f"one lane needs {needed / 2**30:.1f} GiB, on a device with {total / 2**30:.1f}; "
            "lower the learner's replay_size, envs, rollout or hidden"
        )
    each = held if own else held // len(devices)
    return len(devices) << int(math.log2(each)) if each else held
