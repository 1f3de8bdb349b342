"""Configures JAX for a run, and describes the devices and package versions that the run uses.

Settings that the user has made are kept.
"""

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

CACHE_BYTES = 2 * 2**30  # The size limit of the compilation cache on disk.
CACHE_MIN_COMPILE_SECONDS = 0.1  # A function that compiles faster than this is not cached on disk.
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
    """Configure devices and device memory as `configure_jax` does, but leave the compilation cache alone."""
    _keep_cpu_backend()
    if physics == "warp":
        _leave_memory_for_warp()
    use_every_core()


def _keep_cpu_backend() -> None:
    """Append the CPU to `JAX_PLATFORMS`, since native MuJoCo's callbacks need it. The default platform is unchanged."""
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
    """Return one line for the user that names the task, its access setting, the device and the physics engine."""
    access: str = task.interface.access
    if access == "withheld" and not task.fully_withheld:
        access += ", but not fully: the outcome restates the native return"
    count = f" x {jax.device_count()}" if jax.device_count() > 1 else ""
    return f"task {task.name} (access {access}) | device {jax.devices()[0].device_kind}{count} | engine {task.physics}"


def unused_gpu() -> str | None:
    """Return the name of an NVIDIA GPU that is present although JAX runs on the CPU, or else None."""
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


def describe_runtime(physics: str) -> dict[str, Any]:
    """Describe this process's devices, platform and package versions, for the ledger and result.json."""
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
        "physics_matmul_precision": None if physics in ("native", "host") else PRECISION,
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}},
    }


def record_runtime(ledger: Ledger, physics: str) -> None:
    """Append the current runtime to the ledger's list of runtimes, unless it equals the last one.

    A run that is resumed on another machine or after an upgrade thus records every runtime that it has used.
    """
    if [current := describe_runtime(physics)] != (earlier := ledger.metadata("runtimes", []))[-1:]:
        ledger.set_metadata("runtimes", [*earlier, current])


def _version(package: str) -> str | None:
    """Return a package's version, or None if it is not installed, as for a checkout that is only on the path."""
    return next((installed.version for installed in importlib.metadata.distributions(name=package)), None)


def use_every_core() -> None:
    """Make each CPU core a JAX device, unless the user has set the number of CPU devices.

    XLA's own threads gain little on small matrices, so the lanes are spread over devices instead.
    """
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in os.environ.get(
        "XLA_FLAGS", ""
    ):
        with contextlib.suppress(RuntimeError):  # Once JAX has computed anything, its devices cannot change.
            jax.config.update("jax_num_cpu_devices", usable_cores())
