"""More devices, more processes and sweeps, each as a user starts them."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import farl_jax
from farl_jax.bundled import bundled
from farl_jax.cli.main import run
from farl_jax.runs.ledger import read_ledger
from farl_jax.runs.policies import policies_of

SCRIPTS = bundled("envs").parent / "scripts"
RUNGS = "[{steps:512,promoted:0,proposed:2,seeds:2,episodes:8},{steps:1024,promoted:2,proposed:0,seeds:2,episodes:8}]"


def started(command, arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    line = [sys.executable, SCRIPTS / f"{command}.py", *map(str, arguments)]
    return subprocess.Popen(line, env=os.environ | environment, **pipes)


def ended(process):
    try:
        return process.communicate(timeout=600)[0], process.returncode
    finally:
        process.kill()


def pair(command, leader, follower=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [f"cluster=127.0.0.1:{free.getsockname()[1]}", "cluster.processes=2"]
    keys = (leader, follower or leader)
    processes = [
        started(command, [*keys[i], *cluster, f"cluster.process={i}"], JAX_NUM_CPU_DEVICES="1") for i in (0, 1)
    ]
    return list(map(ended, processes))


def record(folder):
    with read_ledger(folder) as ledger:
        entries = ledger.entries()
    weights = [np.concatenate([x.ravel() for x in jax.tree.leaves(policies_of(folder, e.lanes))]) for e in entries]
    return json.loads((folder / "result.json").read_text()), np.stack(weights)


def test_four_devices_and_two_processes_give_the_result_of_one_device(probe_tasks, tmp_path):
    keys = [f"task={probe_tasks['discrete']}", "budget=smoke", f"budget.rungs={RUNGS}", "budget.steps=6144"]
    keys += ["budget.final=null"]
    keys += ["learners=[ppo]", "budget.sensing.chunks=0"]
    alone = [started("search", [*keys, f"out={tmp_path / n}"], JAX_NUM_CPU_DEVICES=n) for n in "14"]
    outputs = [
        *map(ended, alone),
        *pair("search", [*keys, f"out={tmp_path / 'pair'}"], [*keys, f"out={tmp_path / 'no'}"]),
    ]
    assert [status for _, status in outputs] == [0] * 4, outputs
    (one, weights), *others = (record(tmp_path / name) for name in ("1", "4", "pair"))
    assert [row["reused_steps"] for row in one["designs"]] == [0, 0, 1024, 1024]
    for (result, theirs), runtime in zip(others, [(4, 1), (2, 2)], strict=True):
        assert (result["runtime"]["devices"], result["runtime"]["processes"]) == runtime
        assert (result["designs"], result["outcome"]) == (one["designs"], one["outcome"])
        np.testing.assert_allclose(theirs, weights, atol=1e-4)
    assert "training 2 PPO lanes" in outputs[2][0] and not (tmp_path / "no").exists()


@pytest.mark.long
def test_a_process_with_another_task_stops_the_run_and_both_end(probe_tasks, tmp_path):
    keys = ["steps=512", "seeds=2", f"out={tmp_path}"]
    (text, status), (_, other) = pair("train", *([f"task={probe_tasks[name]}", *keys] for name in ("box", "discrete")))
    assert (status, other) == (2, 0) and "process 1 failed: its task differs" in text


@pytest.mark.long
@pytest.mark.parametrize("task", [["task=cartpole", "physics=mjx"], ["task=cartpole"], ["task=brax:inverted_pendulum"]])
def test_two_processes_train_on_each_engine(task, tmp_path):
    outputs = pair("train", [*task, "steps=512", "seeds=2", f"out={tmp_path}"])
    assert [status for _, status in outputs] == [0, 0], outputs
    assert record(tmp_path)[0]["designs"][0]["status"] == "ok"


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_a_sweep_makes_a_run_of_each_value(probe_tasks, tmp_path, launcher):
    out, keys = tmp_path / "l'été, 1", ["steps=512", "learner.gamma=0.5,0.25", "learner.hidden=[4,4]", "goal=a, b"]
    assert run("train", ["-m", f"task={probe_tasks['box']}", *keys, f"hydra/launcher={launcher}", f"out={out}"]) == 0
    settings = [record(out / number)[0]["settings"] for number in "01"]
    assert [(s["learner"]["gamma"], s["learner"]["hidden"], s["goal"]) for s in settings] == [
        (0.5, [4, 4], "a, b"),
        (0.25, [4, 4], "a, b"),
    ]


@pytest.mark.long
def test_a_second_run_reads_its_steps_from_the_cache(probe_tasks, tmp_path):
    environment = {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": "true"}
    keys, environment["JAX_LOG_COMPILES"] = [f"task={probe_tasks['box']}", "steps=512", "seeds=2"], "true"
    texts = [ended(started("train", [*keys, f"out={tmp_path / name}"], **environment))[0] for name in "ab"]
    assert ["cache hit for 'jit_learn'" in text for text in texts] == [False, True]
    np.testing.assert_array_equal(record(tmp_path / "a")[1], record(tmp_path / "b")[1])


@pytest.mark.long
def test_a_rung_with_more_environments_is_recorded_and_its_champion_reproduces(probe_tasks, tmp_path):
    rung = {"steps": 1024, "promoted": 0, "proposed": 1, "seeds": 1, "episodes": 8, "envs_factor": 2}
    budget = {"budget.rungs": [rung, rung | {"steps": 4096}], "budget.steps": 1024, "budget.sensing.chunks": 0}
    task = probe_tasks["discrete"]
    found = farl_jax.search(task=task, budget="smoke", learners=["ppo"], out=tmp_path / "a", **budget)
    settings = found.champion["hyperparameters"]
    assert (found.designs[0]["envs"], settings["envs"], settings["learning_rate_decay"]) == (16, 16, 0.225)
    again = farl_jax.train(task=task, design=found.out, out=tmp_path / "b")
    np.testing.assert_array_equal(record(again.out)[1], record(found.out)[1])
