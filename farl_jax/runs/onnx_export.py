"""Exports a champion's whole policy as one ONNX file.

The converter needs the observation program as Python, and patches JAX while it works. So it runs in a process of its
own, `onnx_worker.py`, under the same restrictions as the worker that checks programs.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from farl_jax.learners import Learner
from farl_jax.population.policy import Policy
from farl_jax.programs.checker import worker_environment
from farl_jax.tasks.interface import Interface

FILE = "policy.onnx"
_TIME_LIMIT = 300.0
_LOG = logging.getLogger(__name__)


def export_onnx(
    folder: Path, interface: Interface, learner: Learner, program: Any, policy: Policy, examples: np.ndarray
) -> None:
    """Write policy.onnx in `folder`, or log a warning with the cause. `FARL_JAX_ONNX=disable` turns this off.

    Args:
        folder: The champion's folder.
        interface: The task's fields and actions.
        learner: The learner that trained the policy.
        program: The observation program's source, or its definitions by name. None stands for a program that was given
            as a function to an earlier process.
        policy: One seed's policy.
        examples: Consecutive raw observations, of shape [steps, size], on which the file must act as the policy does.
    """
    if os.environ.get("FARL_JAX_ONNX") == "disable":
        return
    try:
        if program is None:
            raise ValueError("its observation program was given as a function, and only its exported form is stored")
        job = cloudpickle.dumps((interface, learner, program, policy, examples[:, : interface.visible]))
        with tempfile.TemporaryDirectory() as empty:
            command = [sys.executable, "-B", "-m", "farl_jax.runs.onnx_worker"]
            done = subprocess.run(
                command, input=job, capture_output=True, env=worker_environment(), cwd=empty, timeout=_TIME_LIMIT
            )
        if done.returncode:
            raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300])
    except Exception as error:  # The run's result must not be lost over an export.
        _LOG.warning("The champion has no %s: %s", FILE, error)
        return
    (folder / FILE).write_bytes(done.stdout)
