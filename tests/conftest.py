import jax
import pytest

from farl_jax import load_task
from farl_jax.programs.checker import Checker
from farl_jax.tasks.rollouts import random_rollouts


@pytest.fixture(scope="session")
def checker():
    """`checker(task, access)`: one worker each for the whole test run."""
    made = {}

    def get(task, access="withheld"):
        if (task, access) not in made:
            loaded = load_task(task, access, "native")
            made[task, access] = Checker.on(loaded.interface, random_rollouts(loaded, 0, 16))
        return made[task, access]

    yield get
    for each in made.values():
        each.__exit__()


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
