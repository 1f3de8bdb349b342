"""Estimates how much device memory a population needs, and finds how much is available.

`planning.py` uses both to split a wave into populations that fit.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil

from farl_jax.learners import Learner
from farl_jax.population.best_episodes import pool_bytes
from farl_jax.population.layout import Layout, replay_rows
from farl_jax.population.mesh import usable_devices
from farl_jax.tasks.task import LoadedTask

# The share of device memory that a population may take. The rest is for other processes, and for what the estimates
# here leave out.
MEMORY_SHARE = 0.6
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def population_bytes(layout: Layout, learners: Sequence[Learner]) -> int:
    """Return an upper bound on the bytes that a population takes on all devices together.

    `learners` has, for each group, the learner that needs the most device memory.
    """
    task, width = layout.task, layout.width
    total = layout.lanes * acting_bytes(task, layout.envs, layout.rollout, width)
    total += layout.lanes * layout.envs * 4 * 6 * layout.past_rows * task.interface.size  # The past, and its copies.
    total += layout.lanes * pool_bytes(task, layout.envs) if layout.keeps_best else 0
    for group, learner in zip(layout.groups, learners, strict=True):
        total += group.lanes * _learner_bytes(task, learner, group.width)
        total += group.replay_lanes * group.replay_rows * layout.envs * _transition_bytes(task, width)
    return total * layout.mesh.size


def lane_bytes(task: LoadedTask, learner: Learner, steps: int, width: int) -> int:
    """Return an upper bound on the bytes that one lane takes in a training of `steps` steps, without padding lanes."""
    replay = replay_rows(learner, steps) * learner.envs * _transition_bytes(task, width)
    networks = _learner_bytes(task, learner, width if learner.accepts_padding() else task.interface.visible)
    return acting_bytes(task, learner.envs, learner.rollout, width) + networks + replay


def acting_bytes(task: LoadedTask, envs: int, rollout: int, width: int) -> int:
    """Return the bytes that one lane's environments and its buffer of recent steps take."""
    observations = 4 * 8 * (task.interface.size + width)  # These are the copies that pass between the stages.
    return envs * (getattr(task.simulator, "world_bytes", 0) + observations + rollout * _transition_bytes(task, width))


def _learner_bytes(task: LoadedTask, learner: Learner, width: int) -> int:
    """Return an upper bound on the bytes that one lane's networks and updates take, without its replay buffer."""
    transitions = batch_size = learner.envs * learner.rollout
    if replay := learner.replay:
        transitions, batch_size = transitions + replay.updates * replay.batch_size, replay.batch_size
    return (
        4 * _network_bytes(task, learner, width)  # The stored state, the updated one and the selected one.
        + 4 * _transition_bytes(task, width) * transitions  # The sampled, stored, normalised and shuffled data.
        + 48 * batch_size * sum(learner.hidden)  # The activations and their gradients, in several networks.
    )


def _transition_bytes(task: LoadedTask, width: int) -> int:
    return 4 * (2 * width + task.interface.actions.size + 2)


def _network_bytes(task: LoadedTask, learner: Learner, width: int) -> int:
    """Return a bound on the size of a learner's state, for observations of `width` features."""
    actions = task.interface.actions
    if not learner.accepts_padding():
        state = jax.eval_shape(lambda: learner.init(jax.random.key(0), actions, jnp.ones(width)))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    # Assume at most three MLPs, each with a target network, Adam's two moments and up to two outputs per action.
    sizes = (width + actions.size, *learner.hidden, 2 * actions.size)
    return 3 * 4 * 4 * sum((rows + 1) * columns for rows, columns in itertools.pairwise(sizes))


def usable_bytes(task: LoadedTask, devices: int | None = None) -> float:
    """Return the bytes that one population may take on this many `devices`, or on all usable ones if None.

    CPU devices share the machine's RAM, so their number makes no difference.
    """
    usable = usable_devices(task)
    device_limit = (usable[0].memory_stats() or {}).get("bytes_limit")
    return MEMORY_SHARE * (device_limit * (devices or len(usable)) if device_limit else host_bytes())


def host_bytes() -> int:
    """Return the size of the machine's RAM, or the lower limit that a container or Slurm job sets through a cgroup."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 of cgroups names its controllers, and version 2 does not. Any ancestor's limit holds too.
        root, file = (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
        group = Path(name.lstrip("/"))
        texts = [
            path.read_text().strip() for folder in (group, *group.parents) if (path := root / folder / file).is_file()
        ]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)
