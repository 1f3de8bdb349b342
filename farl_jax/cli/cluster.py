"""The `cluster` keys: the same command in several processes, of which the first runs it and the others train."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any
from unittest import mock

import jax
from annotated_types import Ge

from farl_jax.cli.runtime import set_up_jax
from farl_jax.cli.settings import TaskKeys, field_names, split_keys
from farl_jax.errors import UserError
from farl_jax.population.cluster import dismiss, follow, lead
from farl_jax.records import validated
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.task import LoadedTask


@dataclass(frozen=True)
class ClusterKeys:
    processes: Annotated[int, Ge(1)] | None = None
    process: Annotated[int, Ge(0)] | None = None


def run_on_cluster(command: Callable[..., Any], given: dict[str, Any]) -> None:
    rest = {key: value for key, value in given.items() if key.partition(".")[0] != "cluster"}
    own = {key.removeprefix("cluster."): value for key, value in given.items() if key.startswith("cluster.")}
    task, _ = split_keys(TaskKeys, {key: value for key, value in rest.items() if key in field_names(TaskKeys)}, {})
    _join(given.get("cluster"), validated(ClusterKeys, own, "cluster."))
    if jax.process_index():
        print(f"process {jax.process_index()} of {jax.process_count()} trains for process 0", flush=True)
        # MJX, and Brax and Playground through it, put a model on the first of all devices, which is process 0's.
        with mock.patch.object(jax, "devices", lambda backend=None: jax.local_devices(backend=backend)):
            follow(functools.partial(_task_on, task))
        return
    lead()
    try:
        command(**rest)
    finally:
        dismiss()


def _task_on(keys: TaskKeys, physics: str) -> LoadedTask:
    """On process 0's engine, which a resumed run has from its first day. `jax` and `host` are no choices."""
    engine = keys.physics if physics in ("jax", "host") else physics
    return load_task(keys.task, keys.access, engine, goal=keys.goal, evaluator=keys.evaluator)


def _join(address: str | None, keys: ClusterKeys) -> None:
    form = "cluster=auto, or cluster=HOST:PORT cluster.processes=N cluster.process=I, with I below N"
    numbered = keys.process is not None and keys.process < (keys.processes or 0)
    if address != "auto" and not (numbered and str(address).rpartition(":")[2].isdigit()):
        raise UserError(f"a cluster is given as {form}")
    # Processes compile different steps, so none may wait for the others' share of the tuning.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
    set_up_jax()
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    try:
        jax.distributed.initialize(None if address == "auto" else address, keys.processes, keys.process)
    except ValueError as error:
        raise UserError(f"JAX cannot tell the cluster ({str(error).rstrip('.')}); give it as {form}") from error
