import functools

import pytest

from farl_jax import load_task
from farl_jax.learners import PPO, SAC
from farl_jax.proposers.request import Brief, Evidence, Request
from farl_jax.runs.entries import Episodes
from farl_jax.tasks.rollouts import random_rollouts


@pytest.fixture(scope="session")
def ask():
    """`ask(task, operator, count, parents)`: a request whose evidence is a real probe."""

    @functools.cache
    def probe(task):
        return Episodes.public(random_rollouts(load_task(task), 0, {"doorkey": 192}.get(task, 48)))

    def request(task, operator="fresh", count=1, parents=(), seed=0):
        evidence = Evidence(Brief.of(load_task(task)), probe(task), [], list(parents))
        return Request(operator, count, evidence, (PPO(), SAC()), 1000, (seed,), tuple(parents))

    return request
