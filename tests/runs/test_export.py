"""A champion away from this package: its network in NumPy, and its programs around a Gymnasium environment."""

import dataclasses
import json
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest
import references

import farl_jax
from farl_jax.designs.design import RAW_OBSERVATION
from farl_jax.learners import LEARNERS, PPO, learners_for
from farl_jax.learners.normalization import RunningStatistics, normalize
from farl_jax.population.policy import Policy, policy_function
from farl_jax.runs import network
from farl_jax.runs.numpy_export import export_network
from farl_jax.tasks import Box, Discrete
from farl_jax.tasks.adapters.spaces import actions_of
from farl_jax.tasks.interface import Interface

SPACES = [Box(("a", "b"), (-2.0, 0.0), (2.0, 1.0)), Discrete(("a", "b", "c"))]
REWARD = """
MEMORY = {"n": 0}
def reward(step):
    return {"speed": step.next_obs.velocity[0], "push": step.action[0], "count": step.memory["n"], "_t": step.t}
def remember(step):
    return {"n": step.memory["n"] + 2}
"""
STAGES = """
MEMORY = {"key": False, "door": False}
def remember(step):
    after, before = step.next_obs, step.memory
    opened = (after.ahead == 4) & (after.ahead_state == 0)
    return {"key": before["key"] | (after.carried == 5), "door": before["door"] | opened}
def reward(step):
    firsts = {name: now & ~step.memory[name] for name, now in remember(step).items()}
    return {**firsts, "exit": (step.obs.ahead == 8) & (step.action == 2)}
"""


def exported(folder, name, actions):
    """Two seeds' random networks, padded from 5 inputs to 8. The second does not scale its input."""
    learner, rng = LEARNERS[name](hidden=(6, 7)), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: learner.init(jax.random.key(0), actions, np.arange(8) < 5).actor)
    actor = jax.tree.map(lambda x: rng.normal(0, 0.4, (2, *x.shape)).astype(np.float32), shapes)
    obs_statistics = RunningStatistics(np.array([9.0, 0]), *np.pad(rng.random((2, 2, 5)), ((0, 0), (0, 0), (0, 3))))
    policy = Policy(actor, obs_statistics._replace(mean=obs_statistics.mean * [[1], [0]]))
    export_network(folder, learner, policy, actions, 5)
    return learner, policy


@pytest.mark.parametrize("actions, name", [(space, name) for space in SPACES for name in learners_for(space)])
def test_the_numpy_network_acts_as_the_learner_does(tmp_path, actions, name):
    learner, policy = exported(tmp_path, name, actions)
    obs = np.random.default_rng(1).normal(0, 6, (50, 5)).astype(np.float32)

    @jax.jit
    @jax.vmap
    def theirs(policy):
        inputs = normalize(policy.obs_statistics, np.pad(obs, ((0, 0), (0, 3))))
        return actions.from_policy(learner.greedy_action(policy.actor, actions, inputs))

    ours = [network.act(obs, seed, tmp_path / "network.npz") for seed in (0, 1)]
    np.testing.assert_allclose(ours, theirs(policy), atol=1e-4)
    assert len(np.unique(ours)) > 1


def test_a_discrete_space_keeps_its_start_in_both_exported_policies(tmp_path):
    actions, obs = actions_of(gymnasium.spaces.Discrete(3, start=-7)), np.random.default_rng(1).normal(0, 6, (50, 5))
    for folder in ("plain", "shifted"):
        (tmp_path / folder).mkdir()
    exported(tmp_path / "plain", "ppo", SPACES[1])
    learner, policies = exported(tmp_path / "shifted", "ppo", actions)
    expected = (network.act(obs, 0, tmp_path / "plain/network.npz") - 7).tolist()
    assert network.act(obs, 0, tmp_path / "shifted/network.npz").tolist() == expected
    policy = policy_function(
        Interface(5, (), actions, "withheld"), learner, None, jax.tree.map(lambda x: x[0], policies)
    )
    assert list(map(policy, obs)) == expected and type(policy(obs[0])) is int


def test_the_network_imports_numpy_alone(tmp_path):
    exported(tmp_path, "sac", SPACES[0])
    code = "import network, sys; print(network.act([0] * 5).shape, {'jax', 'farl_jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "(2,) set()\n"


def champion(folder, task, observation, reward, access="withheld", **weights):
    interface = farl_jax.load_task(task, access, "native").interface
    design = {"format": 1, "learner": "ppo", "hyperparameters": dataclasses.asdict(PPO()), "weights": weights}
    stored = dataclasses.asdict(interface) | {"example": [0.5] * interface.size}
    files = {"observation.py": observation, "reward.py": reward, "design.json": json.dumps(design)}
    for name, text in (files | {"interface.json": json.dumps(stored)}).items():
        (folder / name).write_text(text)
    return folder


def test_the_wrapper_applies_both_programs_with_their_weights_and_memory(tmp_path):
    design = champion(tmp_path, "ant", "observe = lambda obs: 2 * obs[:3]", REWARD, speed=3.0)
    env, bare = farl_jax.DesignWrapper(references.ant(), design), references.ant()
    for _ in range(2):
        np.testing.assert_allclose(env.reset(seed=4)[0], 2 * bare.reset(seed=4)[0][:3], rtol=1e-6)
        for t in range(3):
            (obs, reward, *_, info), (raw, native, *_) = (each.step(np.full(8, 0.5)) for each in (env, bare))
            assert env.observation_space.contains(obs) and obs == pytest.approx(2 * raw[:3])
            assert reward == pytest.approx(3 * raw[13] + 0.5 + 2 * t, abs=1e-5)
            assert (info["native_reward"], info["reward_terms"]["_t"]) == (native, t)
    with pytest.raises(farl_jax.UserError, match="for 8 Box actions"):
        farl_jax.DesignWrapper(gymnasium.make("CartPole-v1"), design)
    env._raw = lambda obs: obs[:5]
    with pytest.raises(farl_jax.UserError, match="reads 27 values"):
        env.reset()


@pytest.mark.long
def test_the_wrapper_names_an_entry_of_info_that_the_environment_lacks(tmp_path):
    design = champion(tmp_path, "doorkey", RAW_OBSERVATION, "reward = lambda s: s.info['has_key']", "available")
    env = farl_jax.DesignWrapper(references.doorkey(), design, raw=lambda obs: np.zeros(83))
    env.reset()
    with pytest.raises(farl_jax.UserError, match="has_key"):
        env.step(0)


@pytest.mark.long
def test_stable_baselines3_learns_minigrid_through_the_wrapper(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    env = farl_jax.DesignWrapper(references.doorkey(), champion(tmp_path, "doorkey", RAW_OBSERVATION, STAGES))
    model = sb3.PPO("MlpPolicy", env, n_steps=512, learning_rate=1e-3, seed=0).learn(25_000)
    assert references.outcomes("doorkey", lambda obs: model.predict(obs)[0], 20).mean() > 0.8
