import os
import shutil
import tempfile

import jax
import probes
import pytest

from farl_jax import load_task
from farl_jax.programs.checker import Checker
from farl_jax.tasks.rollouts import random_rollouts


def pytest_configure(config):
    """The default tests spend most of their time compiling steps that run for a second or two."""
    # On any machine, and whichever test comes first: two devices, and nothing compiled by an earlier run.
    os.environ |= {"JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp()  # nor a backbone that an earlier run pretrained
    config.add_cleanup(lambda: shutil.rmtree(cache))
    os.environ["MUJOCO_GL"] = "disable"  # one test films
    os.environ["FARL_JAX_ONNX"] = "disable"  # and a few export, which takes ten seconds
    if config.option.markexpr == "not long":
        # XLA aborts on a flag that it lacks, so the second is given only where it is known to exist.
        plain_code = " --xla_cpu_use_fusion_emitters=false" * jax.__version__.startswith("0.10.")
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + plain_code)


@pytest.fixture(scope="session")
def checker():
    """`checker(task, access)`: one worker each for the whole test run."""
    made = {}

    def get(task, access="withheld"):
        if (task, access) not in made:
            loaded = load_task(task, access, "native")
            made[task, access] = Checker.from_probe(loaded.interface, random_rollouts(loaded, 0, 16))
        return made[task, access]

    yield get
    for each in made.values():
        each.__exit__()


@pytest.fixture(scope="session")
def probe_tasks(tmp_path_factory):
    """Made once, since a compiled step is kept for one task file."""
    folder = tmp_path_factory.mktemp("tasks")
    return {"discrete": probes.task_file(folder, True), "box": probes.task_file(folder, False)}


@pytest.fixture
def compiles():
    """The names of the functions that XLA compiles during the test."""
    names = []

    def hear(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(hear)
    yield names
    jax.monitoring.unregister_event_duration_listener(hear)
