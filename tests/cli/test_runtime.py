"""How JAX is set up before it starts: its platforms, its share of a GPU, its cache and a process's GPUs."""

import os
import subprocess
import sys
from unittest import mock

import jax
import pytest
from jax._src import distributed, xla_bridge
from jaxlib import xla_client

from farl_jax import UserError
from farl_jax.api import runtime
from farl_jax.cli import cluster

THRESHOLD = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def settings(monkeypatch):
    """JAX's settings as a plain dict and a clean environment, so that nothing here outlasts the test."""
    values = jax.config.values | {"jax_compilation_cache_dir": None, "jax_platforms": None, THRESHOLD: 1.0}
    monkeypatch.setattr(type(jax.config), "values", values)
    monkeypatch.setattr(jax.config, "update", values.__setitem__)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XLA", "JAX", "SLURM", "OMPI"))}
    with mock.patch.dict(os.environ, kept, clear=True):
        yield values


@pytest.mark.parametrize(
    ("given", "expected"),
    [("cuda", "cuda,cpu"), ("tpu", "tpu,cpu"), ("cpu,cuda", "cpu,cuda"), ("cpu", "cpu"), ("", ""), (None, None)],
)
def test_the_cpu_is_added_behind_the_platforms_that_the_user_chose(settings, monkeypatch, given, expected):
    monkeypatch.setattr(runtime.hardware_utils, "has_visible_nvidia_gpu", lambda: True)
    settings["jax_platforms"] = given
    runtime.configure_jax()
    runtime.configure_devices()
    assert settings["jax_platforms"] == expected


def test_cuda_without_a_gpu_does_not_fall_to_the_cpu(settings, monkeypatch):
    monkeypatch.setattr(runtime.hardware_utils, "has_visible_nvidia_gpu", lambda: False)
    settings["jax_platforms"] = "cuda"
    with pytest.raises(UserError, match="no NVIDIA GPU"):
        runtime.configure_jax()


# A second CPU client under another name stands in for an accelerator.
CALLBACK = """import jax, numpy as np
from jax._src import xla_bridge
from farl_jax.api import runtime
xla_bridge.register_backend_factory("other", xla_bridge.make_cpu_client)
{}
print(jax.pure_callback(np.negative, jax.ShapeDtypeStruct((), "float32"), np.float32(2)))
assert xla_bridge.get_backend() is xla_bridge.backends()["other"]"""


@pytest.mark.long
@pytest.mark.parametrize(("set_up", "expected"), [("", "local CPU device"), ("runtime.configure_devices()", "-2.0")])
def test_a_callback_runs_when_the_user_names_only_an_accelerator(set_up, expected):
    line, environment = [sys.executable, "-c", CALLBACK.format(set_up)], os.environ | {"JAX_PLATFORMS": "other"}
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=120)
    assert expected in done.stdout + done.stderr and (done.returncode == 0) == bool(set_up)


@pytest.mark.parametrize(
    ("physics", "environment", "fraction"),
    [
        ("warp", {}, 0.5),
        ("mjx", {}, None),
        (None, {}, None),
        ("warp", {"XLA_CLIENT_MEM_FRACTION": "0.9"}, 0.9),
        ("warp", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.8"}, 0.8),
        ("warp", {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, None),
    ],
)
def test_jax_leaves_half_of_a_gpu_to_warp_unless_the_user_decides(settings, physics, environment, fraction):
    os.environ.update(environment)
    runtime.configure_jax(physics)
    assert xla_client.generate_pjrt_gpu_plugin_options().get("memory_fraction") == fraction


@pytest.mark.parametrize(
    ("changes", "environment", "expected"),
    [
        ({}, {}, 0.1),
        ({THRESHOLD: 5.0}, {}, 5.0),
        ({}, {THRESHOLD.upper(): "1"}, 1.0),
        ({"jax_compilation_cache_dir": "theirs"}, {}, 1.0),
    ],
)
def test_quick_compiles_are_cached_unless_the_user_decides(settings, changes, environment, expected):
    settings.update(changes)
    os.environ.update(environment)
    runtime.configure_jax()
    assert settings[THRESHOLD] == expected


def slurm(tasks, rank, gpus, node=0, **more):
    names = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_LOCALID", "SLURM_NODEID", "CUDA_VISIBLE_DEVICES")
    return dict(zip(names, map(str, (tasks, rank, node, gpus)), strict=True)) | more


def open_mpi(processes, rank, gpus):
    names = ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "CUDA_VISIBLE_DEVICES")
    return dict(zip(names, map(str, (processes, rank, gpus)), strict=True))


LAUNCHES = {
    "no launcher": ({}, "all"),
    "one task a node": (slurm("1(x2)", 0, "0,1,2,3", node=1), "all"),
    "a GPU of its own": (slurm(4, 3, "0", SLURM_GPUS_PER_TASK="1"), "all"),
    "two GPUs of its own": (slurm(2, 1, "0,1", SLURM_TRES_PER_TASK="cpu=8,gres/gpu=2"), "all"),
    "bound to its own": (slurm(2, 1, "2,3", SLURM_TRES_BIND="gres/gpu:per_task:2"), "all"),
    "binding turned off": (slurm(2, 1, "0,1", SLURM_GPUS_PER_TASK="1", SLURM_GPU_BIND="none"), "1"),
    "as many tasks as GPUs": (slurm(4, 2, "4,5,6,7"), "2"),
    "fewer tasks than GPUs": (slurm(2, 1, "GPU-a,GPU-b,GPU-c,GPU-d"), "1,3"),
    "more tasks than GPUs": (slurm(4, 3, "0,1"), "1"),
    "a full node of an uneven job": (slurm("2(x3),1", 0, "0,1,2,3", node=2), "0,2"),
    "the last node of an uneven job": (slurm("2(x3),1", 0, "0,1,2,3", node=3), "all"),
    "the user's choice": (slurm(2, 1, "0,1,2,3", JAX_LOCAL_DEVICE_IDS="0,3"), "0,3"),
    "one MPI process a node": (open_mpi(1, 0, "0,1"), "all"),
    "MPI inside Slurm": (slurm(1, 0, "", SLURM_GPUS_PER_TASK="4") | open_mpi(2, 0, "0,1,2,3"), "0,2"),
    "MPI with a GPU each": (open_mpi(4, 3, "3"), "0"),
}


@pytest.mark.parametrize(("environment", "expected"), LAUNCHES.values(), ids=LAUNCHES)
def test_a_process_takes_the_gpus_that_are_meant_for_it(settings, monkeypatch, environment, expected):
    """The arguments go on to JAX's own reading of them, with its network and its cluster detection taken out."""
    os.environ.update(environment)
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(distributed, "_jax", mock.Mock())
    monkeypatch.setattr(distributed, "clusters", None)
    monkeypatch.setattr(distributed, "config", jax.config)
    cluster._join("127.0.0.1:1", cluster.ClusterKeys(2, 1), "auto")
    distributed.State().initialize(*initialize.call_args.args, **initialize.call_args.kwargs)
    assert settings[xla_bridge.CUDA_VISIBLE_DEVICES._name] == expected


def test_a_cluster_on_warp_leaves_it_memory_before_jax_starts(settings, monkeypatch):
    def initialize(*_, **__):
        raise InterruptedError(os.environ["XLA_CLIENT_MEM_FRACTION"])

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(InterruptedError, match=r"0\.5"):
        cluster.run_on_cluster(print, {"task": "ant", "physics": "warp", "cluster": "auto"})
