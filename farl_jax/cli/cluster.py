"""Runs one command on several processes, as the `cluster` keys ask.

Every process is started with the same command. Process 0 runs it, and the others train the lanes that it sends them.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import jax
from annotated_types import Ge

from farl_jax.api.keys import TaskKeys, field_names, split_keys
from farl_jax.api.runtime import configure_jax
from farl_jax.errors import UserError
from farl_jax.population.cluster import follow, lead, stop_followers
from farl_jax.records import validated
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.task import LoadedTask


@dataclass(frozen=True)
class ClusterKeys:
    """The `cluster.KEY` keys: the number of processes, and the index of this one."""

    processes: Annotated[int, Ge(1)] | None = None
    process: Annotated[int, Ge(0)] | None = None


def run_on_cluster(command: Callable[..., Any], raw_keys: dict[str, Any]) -> None:
    """Join the cluster. Then run `command` in process 0, or train for process 0 in any other process."""
    command_keys = {key: value for key, value in raw_keys.items() if key.partition(".")[0] != "cluster"}
    cluster_keys = {
        key.removeprefix("cluster."): value for key, value in raw_keys.items() if key.startswith("cluster.")
    }
    task_keys, _ = split_keys(
        TaskKeys, {key: value for key, value in command_keys.items() if key in field_names(TaskKeys)}, {}
    )
    _join(raw_keys.get("cluster"), validated(ClusterKeys, cluster_keys, "cluster."), task_keys.physics)
    if jax.process_index():
        print(f"process {jax.process_index()} of {jax.process_count()} trains for process 0", flush=True)
        # MJX, which Brax and Playground use too, puts a model on `jax.devices()[0]`. That belongs to process 0.
        with mock.patch.object(jax, "devices", lambda backend=None: jax.local_devices(backend=backend)):
            follow(functools.partial(_task_on, task_keys))
        return
    lead()
    try:
        command(command_keys)
    finally:
        stop_followers()


def _task_on(keys: TaskKeys, physics: str) -> LoadedTask:
    """Load the task on `physics`, the engine of process 0. In a resumed run, it may differ from `keys.physics`.

    The engines `jax` and `host` follow from the task and cannot be requested, so `keys.physics` is passed for them.
    """
    engine = keys.physics if physics in ("jax", "host") else physics
    return load_task(keys.task, keys.access, engine, goal=keys.goal, evaluator=keys.evaluator)


def _join(address: str | None, keys: ClusterKeys, physics: str) -> None:
    """Configure JAX and connect this process to the cluster. `address` is `auto` or the coordinator's HOST:PORT."""
    usage = "cluster=auto, or cluster=HOST:PORT cluster.processes=N cluster.process=I, with I below N"
    has_valid_index = keys.process is not None and keys.process < (keys.processes or 0)
    if address != "auto" and not (has_valid_index and str(address).rpartition(":")[2].isdigit()):
        raise UserError(f"a cluster is given as {usage}")
    # XLA would split GPU autotuning among the processes. They compile different steps, so none may wait for another.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
    configure_jax(physics)
    jax.config.update("jax_enable_preemption_service", False)  # The service would take over SIGTERM.
    try:
        coordinator = None if address == "auto" else address
        jax.distributed.initialize(
            coordinator, keys.processes, keys.process, local_device_ids=local_gpu_ids(os.environ)
        )
    except ValueError as error:
        raise UserError(f"JAX cannot detect the cluster ({str(error).rstrip('.')}); give it as {usage}") from error


def local_gpu_ids(environment: Mapping[str, str]) -> list[int] | None:
    """Return the `local_device_ids` that give this process all the GPUs that are meant for it.

    By default, under Slurm or Open MPI, JAX gives a process only the GPU whose number is its rank on the node.

    Returns:
        Positions among the GPUs that the process can see, or an empty list, which JAX takes to mean all of them.
        None leaves the choice to JAX, which reads `JAX_LOCAL_DEVICE_IDS`.
    """
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if "OMPI_COMM_WORLD_LOCAL_RANK" in environment:
        rank, processes = (int(environment[f"OMPI_COMM_WORLD_LOCAL_{name}"]) for name in ("RANK", "SIZE"))
    elif "SLURM_STEP_TASKS_PER_NODE" in environment and not _slurm_binds_gpus(environment):
        rank, processes = int(environment["SLURM_LOCALID"]), _slurm_tasks_on_node(environment)
    else:
        return []
    if processes == 1:
        return []
    # The node's processes all see the same GPUs, which are dealt out round-robin, and shared if there are too few.
    gpus = _visible_gpus(environment)
    return list(range(rank % gpus, gpus, processes)) if gpus else None


def _slurm_binds_gpus(environment: Mapping[str, str]) -> bool:
    """Tell whether Slurm shows each task only its own GPUs. `--gpus-per-task` does, unless a binding overrides it."""
    resources = [part for part in environment.get("SLURM_TRES_BIND", "").split("+") if "gpu" in part]
    if binding := environment.get("SLURM_GPU_BIND") or "".join(resources):
        return any(kind in binding for kind in ("per_task", "single", "map", "mask"))
    return "SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")


def _slurm_tasks_on_node(environment: Mapping[str, str]) -> int:
    """Read this node's number of tasks from Slurm's list, in which `2(x3),1` stands for 2, 2, 2 and 1."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return counts[int(environment["SLURM_NODEID"])]


def _visible_gpus(environment: Mapping[str, str]) -> int:
    """Count the GPUs that this process can see, without starting JAX on them."""
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if name in environment:
            return len([gpu for gpu in environment[name].split(",") if gpu])
    return len(list(Path("/dev").glob("nvidia[0-9]*")))
