"""How JAX is set up for a run, where the user has not set it up otherwise."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
from typing import Any

import jax
import platformdirs
from jax._src import hardware_utils  # JAX has no public way to look for a GPU without starting on it

from farl_jax.errors import UserError
from farl_jax.runs.ledger import Ledger
from farl_jax.tasks.dynamics import PRECISION, Mujoco
from farl_jax.tasks.native import usable_cores
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

CACHE_BYTES = 2 * 2**30
CACHE_MIN_COMPILE_SECONDS = 0.1  # a function that compiles faster is not kept on disk
WARP_MEMORY_FRACTION = 0.5  # JAX's share of a GPU's memory when Warp needs the rest
_JAX_MIN_COMPILE_SECONDS = 1.0  # JAX's own default
_PACKAGES = ("farl-jax", "jax", "jaxlib", "numpy", "mujoco", "brax", "gymnasium", "gymnax", "flax", "optax", "optuna")


def configure_jax(physics: str | None = None) -> None:
    """Set JAX up as the commands do, wherever you have not set it up otherwise. Call it before JAX computes anything.

    It makes each CPU core a device, keeps compiled steps in your cache folder, and adds the CPU to `JAX_PLATFORMS`.

    Args:
        physics: The engine that you will use. With `warp`, JAX leaves half of a GPU's memory to Warp.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("farl-jax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        threshold = "jax_persistent_cache_min_compile_time_secs"
        if threshold.upper() not in os.environ and jax.config.values[threshold] == _JAX_MIN_COMPILE_SECONDS:
            jax.config.update(threshold, CACHE_MIN_COMPILE_SECONDS)
    configure_devices(physics)


def configure_devices(physics: str | None = None) -> None:
    """Do the part of `configure_jax` that chooses devices and their memory, for a command that wants no cache."""
    _keep_cpu_backend()
    if physics == "warp":
        _leave_memory_for_warp()
    use_every_core()


def _keep_cpu_backend() -> None:
    """Add the CPU to `JAX_PLATFORMS`, since native MuJoCo's callbacks need it. The first one stays the default."""
    platforms = jax.config.values["jax_platforms"]
    if not platforms or "cpu" in platforms.split(","):
        return
    # JAX skips CUDA silently where there is no GPU, and the whole run would then fall to the CPU that is added here.
    if platforms == "cuda" and not hardware_utils.has_visible_nvidia_gpu():
        raise UserError("JAX_PLATFORMS is cuda, but this machine shows no NVIDIA GPU; unset it to run on the CPU")
    jax.config.update("jax_platforms", f"{platforms},cpu")


def _leave_memory_for_warp() -> None:
    """Lower JAX's share of the GPU from 75%, unless the user has set up JAX's allocator. Warp allocates outside it."""
    if not any(name.startswith(("XLA_PYTHON_CLIENT_", "XLA_CLIENT_MEM_FRACTION")) for name in os.environ):
        os.environ["XLA_CLIENT_MEM_FRACTION"] = str(WARP_MEMORY_FRACTION)


def task_line(task: LoadedTask) -> str:
    access: str = task.interface.access
    if access == "withheld" and not task.fully_withheld:
        access += ", but not fully: the outcome restates the native return"
    several = f" x {jax.device_count()}" if jax.device_count() > 1 else ""
    return (
        f"task {task.name} (access {access}) | device {jax.devices()[0].device_kind}{several} | engine {task.physics}"
    )


def unused_gpu() -> str | None:
    """The name of an NVIDIA card that is present while JAX runs on the CPU."""
    if jax.default_backend() != "cpu" or not (tool := shutil.which("nvidia-smi")):
        return None
    try:
        query = [tool, "--query-gpu=name", "--format=csv,noheader"]
        return (
            subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.split("\n")[0] or None
        )
    except (OSError, subprocess.SubprocessError):
        return None


def require_cpu_backend(task: LoadedTask) -> None:
    """Refuse a task that calls the host, as native MuJoCo does, if the caller has switched JAX's CPU backend off."""
    platforms = jax.config.values["jax_platforms"]
    calls_host = task.physics in HOST_ENGINES or isinstance(task.definition.dynamics, Mujoco)
    if calls_host and platforms and "cpu" not in platforms.split(","):
        raise UserError(
            f"this task needs JAX's CPU backend too; set JAX_PLATFORMS={platforms},cpu, or call "
            "farl_jax.configure_jax() before JAX computes anything"
        )


def runtime_row(physics: str) -> dict[str, Any]:
    """What the run was last worked on with."""
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
        "physics_matmul_precision": None if physics in ("native", "host") else PRECISION,
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}},
    }


def record_runtime(ledger: Ledger, physics: str) -> None:
    """A run that is moved or upgraded keeps all that it has been worked on with, in order."""
    if [now := runtime_row(physics)] != (earlier := ledger.metadata("runtimes", []))[-1:]:
        ledger.set_metadata("runtimes", [*earlier, now])


def _version(package: str) -> str | None:
    """None for a checkout that is only on the path."""
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def use_every_core() -> None:
    """Make each core a device: XLA's own threads do little for small matrices."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in os.environ.get(
        "XLA_FLAGS", ""
    ):
        with contextlib.suppress(RuntimeError):  # JAX has begun to compute, and its devices are fixed
            jax.config.update("jax_num_cpu_devices", usable_cores())
