"""Gymnasium environments as people write them: their spaces, their exceptions, and the processes that step them."""

import dataclasses
import inspect
import itertools
import json
import os
import runpy
import subprocess
import sys
import threading

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import farl_jax
from farl_jax import RunError, UserError, load_task
from farl_jax.flattening import as_raw_vector, flatten
from farl_jax.tasks.adapters import workers
from farl_jax.tasks.adapters.spaces import actions_of, fields_of
from farl_jax.tasks.episodes import init_envs, step_envs
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.rollouts import random_rollouts

NUMBERS = itertools.count()


def box(*shape):
    return spaces.Box(-9, 9, shape)


def registered(creator, **kwargs):
    gymnasium.register(name := f"Written{next(NUMBERS)}-v0", creator, max_episode_steps=16, kwargs=kwargs)
    return f"gymnasium:{name}"


def lock_class():
    """The class is local, as one in a task file is, so a worker process gets it by value."""

    class Lock(gymnasium.Env):
        """It pays for the action [the dial's value, 5], and gives its reward and flags as arrays."""

        observation_space = spaces.Dict(dial=spaces.Discrete(3, start=-1), arm=spaces.Tuple([box(2), box(2, 2)]))
        action_space = spaces.MultiDiscrete([3, 2], start=[-1, 4])

        def __init__(self, hook=lambda env, when: None):
            self.hook, self.steps, self.noise = hook, 0, 0.0
            hook(self, "init")

        def observation(self):
            self.dial = int(self.np_random.integers(-1, 2))
            return {"arm": (self.np_random.random(2) + self.noise, np.eye(2)), "dial": self.dial}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            assert type(seed) is int and 0 <= seed < 2**31
            self.t, self.first_seed = 0, seed
            self.hook(self, "reset")
            return self.observation(), {}

        def step(self, action):
            assert self.action_space.contains(action)
            self.t, self.steps, reward = self.t + 1, self.steps + 1, np.mean(action == [self.dial, 5], keepdims=True)
            self.hook(self, "step")
            ended = np.array([self.t > 13 and self.dial == 0])
            return self.observation(), reward, ended, np.zeros((1, 1)), {"pid": os.getpid()}

    return Lock


def probe(name, episodes=5):
    with raise_host_errors():
        return random_rollouts(load_task(name, "available"), 0, episodes)


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """No test gets workers only because the machine is busy."""
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)


@pytest.fixture
def three_workers(one_core, monkeypatch):
    """Any batch is worth three workers. They are closed after the test."""
    monkeypatch.setattr(workers, "usable_cores", lambda: 3)
    monkeypatch.setattr(workers, "MESSAGE_SECONDS", 1e-12)
    started, start = [], workers.Pool.__init__
    monkeypatch.setattr(workers.Pool, "__init__", lambda pool, *rest: start(pool, *rest) or started.append(pool))
    yield
    for pool in started:
        pool.close()


def test_nested_keys_become_fields_with_the_environments_own_values():
    space = spaces.Dict(
        arm=spaces.Dict(angle=box(), tips=spaces.Tuple([box(2, 2), spaces.MultiBinary(2)])),
        gear=spaces.Discrete(3, start=-1),
        cell=spaces.MultiDiscrete([2, 3], start=[1, 5]),
        count=spaces.Discrete(10_000),
    )
    own = {"count": 9000, "cell": [2, 5], "gear": -1, "arm": {"angle": 0.5, "tips": ([[1, 2], [3, 4]], [0, 1])}}
    fields = fields_of(space)
    obs = Observation(flatten([field.part for field in fields], own), fields)
    assert {field.name: getattr(obs, field.name).tolist() for field in fields} == {
        "arm_angle": 0.5,
        "arm_tips_0": [[1, 2], [3, 4]],
        "arm_tips_1": [0, 1],
        "gear": -1,
        "cell": [2, 5],
        "count": 9000,
        "gear_one_hot": [1, 0, 0],
        "cell_one_hot": [0, 1, 1, 0, 0],
    }
    assert obs.gear.dtype == obs.count.dtype == np.int32
    interface = Interface(len(obs), fields, actions_of(spaces.MultiBinary((2, 1))), "withheld")
    stored = Interface.from_json(json.loads(json.dumps(dataclasses.asdict(interface))))
    assert dataclasses.asdict(stored) == dataclasses.asdict(interface) and stored.actions == interface.actions
    for given in (own, obs.vector, obs.vector.tolist()):
        np.testing.assert_array_equal(as_raw_vector(stored.parts(stored.size), given), obs.vector)
    with pytest.raises(UserError, match=r"no observation\['arm'\]\['angle'\]"):
        flatten(stored.parts(stored.size), {"arm": {}})
    with pytest.raises(UserError, match=r"observation\['cell'\] must hold 2 numbers, but has shape \(\)"):
        flatten(stored.parts(stored.size), own | {"cell": 1})


def test_a_key_that_can_be_a_name_keeps_it_and_the_others_give_way():
    keys = ["a b", "a_b", "class", "vector", "_x", "3d", "größe", 7]
    space = spaces.Dict([("a", spaces.Dict(b=box(1))), *((key, box(1)) for key in keys)])
    names = ["a_b_2", "a_b_3", "a_b", "class_2", "vector_2", "x", "n3d", "größe", "item_7"]
    assert [field.name for field in fields_of(space)] == names
    assert [field.name for field in fields_of(spaces.Discrete(16))] == ["state", "state_one_hot"]


@pytest.mark.parametrize(
    "space, first, last",
    [
        (spaces.Discrete(3, start=-1), -1, 1),
        (spaces.MultiDiscrete([3, 2], start=[-1, 4]), [-1, 4], [1, 5]),
        (spaces.MultiDiscrete([[2, 1], [3, 2]], np.int8), [[0, 0], [0, 0]], [[1, 0], [2, 1]]),
        (spaces.MultiBinary(10), [0] * 10, [1] * 10),
    ],
)
def test_every_action_of_the_environment_has_one_index(space, first, last):
    actions = actions_of(space)
    assert (actions.values[0].tolist(), actions.values[-1].tolist()) == (first, last)
    assert all(map(space.contains, actions.values)) and len(set(actions.names)) == actions.size
    assert list(map(actions.index_of, actions.values)) == list(range(actions.size))


@pytest.mark.parametrize(
    "convert, space, message",
    [
        (actions_of, spaces.MultiBinary(11), "more than 1,024 combinations"),
        (actions_of, spaces.MultiDiscrete([2**16] * 4), "more than 1,024 combinations"),
        (actions_of, spaces.Tuple([box(1)]), "action space Tuple is not supported"),
        (fields_of, spaces.Dict(note=spaces.Text(5)), r"Text at observation\['note'\] is not supported"),
        (fields_of, spaces.Box(0, 255, (4, 4, 3), np.uint8), "not an image"),
    ],
)
def test_other_spaces_are_refused(convert, space, message):
    with pytest.raises(UserError, match=message):
        convert(space)


def test_a_run_learns_and_every_export_speaks_the_environments_language(tmp_path):
    name = registered(lock_class())
    (reward := tmp_path / "r.py").write_text("reward = lambda step: step.action == 2 * (step.obs.dial + 1) + 1")
    run = farl_jax.train(
        task=name, reward=reward, steps=6000, episodes=4, out=tmp_path / "run", **{"learner.gamma": 0.1}
    )
    policy, network = farl_jax.load_policy(run.out), runpy.run_path(str(run.out / "champion/network.py"))
    env, wrapped = (gymnasium.make(name.partition(":")[2], disable_env_checker=True) for _ in range(2))
    wrapped = farl_jax.DesignWrapper(wrapped, run.out)
    for seed in range(12):
        own, raw = env.reset(seed=seed)[0], wrapped.reset(seed=seed)[0]
        np.testing.assert_array_equal(network["raw_vector"](own), raw)
        for action in (policy(own), policy(raw), network["act"](own), network["act"](np.stack([raw, raw]))[1]):
            assert action.tolist() == [own["dial"], 5] and env.action_space.contains(action)
        _, paid, *flags, info = wrapped.step(np.array([own["dial"], 4 + seed % 2]))
        assert (paid, info["native_reward"]) == (seed % 2, 0.5 + seed % 2 / 2) and list(map(type, flags)) == [bool] * 2


@pytest.mark.parametrize("when, steps", [("init", 0), ("reset", 0), ("step", 3), ("step", 15)])
def test_an_exception_is_shown_with_the_users_line(when, steps):
    def hook(env, now):
        if now == when and getattr(env, "t", 0) == steps:
            np.concatenate(5)

    line = inspect.getsourcelines(hook)[1] + 2
    with pytest.raises(
        UserError, match=rf"test_gymnasium.py, line {line}, in hook, raised TypeError(.|\n)*concatenate\(5"
    ):
        probe(registered(lock_class(), hook=hook))


@pytest.mark.parametrize(
    "method, returned, message",
    [
        ("step", lambda obs: (obs, 0, False, {}), r"must return \(observation, reward, terminated, truncated, info\)"),
        ("step", lambda obs: (obs, [1, 2], False, False, {}), r"reward must hold 1 number, but has shape \(2,\)"),
        ("step", lambda obs: (obs, None, False, False, {}), "reward must hold 1 number, but is None"),
        ("reset", lambda obs: obs, r"must return \(observation, info\)"),
    ],
)
def test_a_result_of_the_wrong_form_is_named(method, returned, message):
    broken = type("Broken", (lock_class(),), {method: lambda env, *_, **__: returned(env.observation())})
    with pytest.raises(UserError, match=message):
        load_task(registered(broken))


def test_an_exception_late_in_training_stops_the_run_and_counts_against_no_design(tmp_path):
    def hook(env, now):
        if env.steps == 150 and broken:
            raise KeyError("sonar")

    broken = True
    keys = {"task": registered(lock_class(), hook=hook), "steps": 4096, "episodes": 2, "out": tmp_path}
    with pytest.raises(UserError, match="in hook, raised KeyError: 'sonar'"):
        farl_jax.train(**keys)
    assert not (tmp_path / "result.json").exists()
    broken = False
    assert [row["status"] for row in farl_jax.train(**keys).designs] == ["ok"]


def test_cheap_batches_stay_in_this_process_and_dear_ones_take_every_core():
    assert [workers.worker_count(envs, 1e-5, 8) for envs in (1, 64, 256, 4096)] == [1, 1, 3, 8]
    assert [workers.worker_count(envs, 1e-2, 8) for envs in (1, 3, 64)] == [1, 3, 8]


def test_workers_give_the_same_episodes_and_report_exceptions_and_crashes(request):
    def hook(env, now):
        if now == "reset" and env.first_seed == 99:
            raise OSError("no licence")

    alone = probe(registered(lock_class(), hook=hook))
    request.getfixturevalue("three_workers")
    spread = probe(name := registered(lock_class(), hook=hook))
    assert set(alone.steps.info.pop("pid")[:, 0]) == {os.getpid()}
    pids = set(spread.steps.info.pop("pid")[:, 0].astype(int).tolist())
    assert len(pids - {os.getpid()}) == 3 and len(set(alone.length)) > 1
    jax.tree.map(np.testing.assert_array_equal, alone, spread)

    pool = load_task(name, "available").simulator._pools.for_batch(5)
    with pytest.raises(UserError, match="in hook, raised OSError: no licence"):
        pool.run(True, np.array([1]), np.array([99]))
    psutil.Process(pids.pop()).kill()
    with pytest.raises(RunError, match="ended with status -9"):
        probe(name)
    assert not any(map(psutil.pid_exists, pids))


def seed_globally(env, now):
    np.random.seed(getattr(env, "first_seed", 0))


@pytest.mark.parametrize(
    "hook, reason",
    [
        (seed_globally, "global random generator"),
        (lambda env, now, lock=threading.Lock(): None, "cannot be sent"),  # noqa: B008
        (lambda env, now: setattr(env, "noise", env.steps), "another episode"),
    ],
)
def test_an_environment_that_workers_could_change_stays_in_this_process(three_workers, hook, reason):
    task = load_task(registered(lock_class(), hook=hook), "available")
    keys, active = jax.random.split(jax.random.key(0), 2), np.ones(2, bool)
    with pytest.warns(UserWarning, match=f"steps on one core, because .*{reason}"):
        step = jax.device_get(step_envs(task, init_envs(task, keys, active), np.zeros(2, int), keys, active)[1])
    assert step.info["pid"].tolist() == [os.getpid()] * 2


def test_workers_do_not_import_a_module_that_was_edited_after_the_task_was_loaded(three_workers, tmp_path, monkeypatch):
    (module := tmp_path / "lock_settings.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("lock_settings")
    pools = load_task(registered(lock_class())).simulator._pools
    os.utime(module, (0, 0))
    with pytest.warns(UserWarning, match="lock_settings.py, which has changed"):
        assert pools.for_batch(3).size == 1


SCRIPT = """
import os, sys, time, gymnasium, numpy as np, psutil, farl_jax
from farl_jax.tasks.adapters import workers
print("started", flush=True)
class Slow(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return 0, {}
    def step(self, action):
        time.sleep(0.002)
        return action, 0, False, False, {"has_jax": "jax" in sys.modules}
gymnasium.register("Slow-v0", Slow)
workers.usable_cores = lambda: 2
pool = farl_jax.load_task("gymnasium:Slow-v0").simulator._pools.for_batch(2)
pool.run(True, np.arange(2), np.arange(2))
print(pool.size, pool.run(False, np.arange(2), np.arange(2))[:, -1].tolist(), flush=True)
"""


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_script_needs_no_guard_and_leaves_no_process_and_no_message(tmp_path, ending):
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    # The pipes stay open, and so this waits, for as long as any of the script's processes lives.
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n2 [0.0, 0.0]\n", "")
