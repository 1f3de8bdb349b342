import functools

import pytest

from farl_jax import load_task
from farl_jax.learners import PPO, SAC
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import Evidence, Request, TaskDescription
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import open_ledger
from farl_jax.tasks.rollouts import random_rollouts


@functools.cache
def probe(task):
    return random_rollouts(load_task(task), 0, {"doorkey": 192}.get(task, 48))


@pytest.fixture(scope="session")
def ask():
    """`ask(task, operator, count, parents)`: a request whose evidence is a real probe."""

    def request(task, operator="fresh", count=1, parents=(), seed=0, hint="", lessons=()):
        description = TaskDescription.of(load_task(task), hint)
        evidence = Evidence(description, Episodes.from_rollouts(probe(task)), [], list(parents), lessons=list(lessons))
        return Request(operator, count, evidence, (PPO(), SAC()), 1000, (seed,), tuple(parents))

    return request


@pytest.fixture(scope="session")
def propose(checker):
    """`propose(task, request, proposer)`: the candidates and the refusals."""

    def run(task, request, proposer, known=()):
        checked_proposer = CheckedProposer(proposer, checker(task), probe(task), known)
        return checked_proposer.propose([request])[0], checked_proposer.refusals

    return run


@pytest.fixture
def ledger(tmp_path):
    with open_ledger(tmp_path / "run") as ledger:
        yield ledger
