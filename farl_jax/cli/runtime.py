"""How JAX is set up for a run, where the user has not set it up otherwise."""

import contextlib
import importlib.metadata
import os
import platform
from typing import Any

import jax
import platformdirs

from farl_jax.runs.ledger import Ledger
from farl_jax.tasks.dynamics import PRECISION
from farl_jax.tasks.native import usable_cores

CACHE_BYTES = 2 * 2**30
_PACKAGES = ("farl-jax", "jax", "jaxlib", "numpy", "mujoco", "brax", "gymnasium", "gymnax", "flax", "optax", "optuna")


def set_up_jax() -> None:
    """Keep compiled steps on disk, and use every core."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("farl-jax"))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    use_every_core()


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
    if [now := runtime_row(physics)] != (earlier := ledger.fact("runtimes", []))[-1:]:
        ledger.set_fact("runtimes", [*earlier, now])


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
