import dataclasses
import re
import time

import jax
import numpy as np
import psutil
import pytest

from farl_jax import UserError, load_task
from farl_jax.learners import PPO, SAC
from farl_jax.methods.course import Course
from farl_jax.population import planning, step, training, wave
from farl_jax.population.design import RAW_OBSERVATION, Design, Lane
from farl_jax.population.evaluation import Trial
from farl_jax.population.layout import bucket, lay_out
from farl_jax.population.step import compile_training, start, train_chunk
from farl_jax.population.wave import Wave, train_wave
from farl_jax.runs.snapshots import load_snapshots, save_snapshots
from farl_jax.tasks.rollouts import Stream

JNP = "import jax.numpy as jnp\n"
UPRIGHT = JNP + "def reward(step):\n    return {'alive': 1, 'tilt': -jnp.abs(step.next_obs.angle), '_t': step.t}"
COUNTING = """
MEMORY = {"n": 0}
reward = lambda step: {"n": step.memory["n"], "_t": step.t}
remember = lambda step: {"n": step.memory["n"] + 1}
"""
# Finite on the checker's random episodes, which are shorter; NaN once a policy has learned to last.
LATE_NAN = JNP + "def reward(step):\n    return {'alive': 1 + 0 * jnp.sqrt(70.0 - step.t)}"
WIDE = JNP + "def observe(obs):\n    return jnp.tile(obs.vector, 9)"
TRIAL = Trial(0, Stream.SELECTION, 2)


def lane(learner, reward=UPRIGHT, seed=0, observation=RAW_OBSERVATION, **weights):
    return Lane(Design(observation, reward, learner, weights), seed)


@pytest.fixture
def run(checker):
    def train(lanes, steps, progress=lambda *_: None, save=None, **rest):
        (trained,) = train_wave(
            load_task("cartpole"), Wave(lanes, steps, TRIAL, **rest), checker("cartpole").check, progress, save=save
        )
        return trained

    return train


def crowd(learner):
    """Five lanes, padded to six."""
    return [
        lane(dataclasses.replace(learner, gamma=0.9), COUNTING, 1, WIDE),
        lane(learner, LATE_NAN, 2),
        lane(learner, seed=7),
        lane(dataclasses.replace(learner, learning_rate=1e-4), seed=7),
        lane(learner, seed=7, tilt=3.0, alive=0.0),
    ]


@pytest.mark.parametrize(("learner", "steps"), [(PPO(), 1024), (SAC(warmup=200), 320)], ids=["ppo", "sac"])
def test_a_lane_gives_the_same_result_alone_and_among_others(run, learner, steps):
    alone, among = run([lane(learner, seed=7)], steps), run(crowd(learner), steps)

    def distance(row):
        pairs = zip(jax.tree.leaves(alone.policy), jax.tree.leaves(among.policy), strict=True)
        return max(np.abs(a[0] - b[row][tuple(map(slice, a.shape[1:]))]).max() for a, b in pairs)

    assert distance(2) < 1e-4 < 1e-3 < min(distance(3), distance(4))
    assert alone.results[0].score.outcomes == pytest.approx(among.results[2].score.outcomes)
    assert [point.episodes for point in alone.results[0].curve] == [point.episodes for point in among.results[2].curve]


def test_curves_hold_terms_weights_memory_and_optimiser_statistics(run):
    results = run(crowd(PPO()), 1024).results
    counting, plain, weighted = (results[i].curve[0] for i in (0, 2, 4))
    assert [point.steps for point in results[0].curve] == [512, 1024]
    assert counting.terms["n"] == counting.terms["_t"] > 1  # the memory is reset with each episode
    assert plain.terms == weighted.terms and plain.terms["alive"] == 1  # the same first rollout, logged unweighted
    assert weighted.episode_return == pytest.approx(3 * (plain.episode_return - plain.length), rel=1e-4)
    assert plain.outcome == pytest.approx((plain.length - 1) / 200, rel=1e-4)
    assert set(plain.optimiser) == set(PPO.statistics) and plain.optimiser["gradient_norm"] > 0


@pytest.mark.parametrize("learner", [PPO(), pytest.param(SAC(warmup=200), marks=pytest.mark.long)], ids=["ppo", "sac"])
def test_a_reward_that_turns_nan_fails_its_own_lane_only(run, learner):
    trained = run(crowd(learner), 12_288)
    assert [result.status for result in trained.results] == ["ok", "nonfinite_reward_program", "ok", "ok", "ok"]
    failed, neighbour = trained.results[1:3]
    assert 0 < failed.trained_steps < 12_288 == neighbour.trained_steps
    assert failed.score is None and neighbour.score.mean > 0.5
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(trained.policy))


def test_an_episode_limit_shortens_training_episodes_only(run):
    lanes = crowd(PPO())
    lanes[3] = lane(PPO(episode_limit=4))
    result = run(lanes, 512).results[3]
    assert (result.curve[0].length, result.curve[0].episodes) == (4, 128) and result.score.steps > 4 * TRIAL.episodes


def test_a_learner_that_diverges_is_told_from_its_program(run):
    lanes = crowd(PPO())
    lanes[3] = lane(PPO(normalize_rewards=False), alive=1e30)
    assert [result.status for result in run(lanes, 512).results] == ["ok", "ok", "ok", "nonfinite_learner", "ok"]


@pytest.mark.parametrize("learner", [PPO(), SAC(warmup=200)], ids=["ppo", "sac"])
def test_nothing_compiles_within_a_bucket(run, compiles, learner):
    run(crowd(learner), 512)
    assert compiles.count("jit(train_chunk)") <= 1
    compiles.clear()
    traces = train_chunk._cache_size()
    changes = {"epochs": 2, "clip_range": 1} if isinstance(learner, PPO) else {"n_step": 1, "tau": 1, "warmup": 0}
    other = dataclasses.replace(learner, learning_rate=3e-4, gamma=1, normalize_observations=False, **changes)
    lanes = [lane(other, seed=90, alive=2.0), lane(other, COUNTING, 91), lane(learner, LATE_NAN, 92, WIDE)] * 2
    assert run(lanes, 2048).results[0].trained_steps == 2048
    assert compiles == [] and train_chunk._cache_size() == traces
    jax.jit(lambda x: x + 1)(1)
    assert compiles  # the count does hear a compile


@pytest.mark.parametrize("learner", [PPO(), SAC()], ids=["ppo", "sac"])
@pytest.mark.parametrize(("physics", "platform"), [("native", "cpu"), ("mjx", "cuda"), ("mjx", "tpu")])
def test_the_step_lowers_with_no_traffic_and_only_native_physics_calls_the_host(
    checker, monkeypatch, learner, physics, platform
):
    task = dataclasses.replace(load_task("cartpole", physics=physics))  # a copy, which no other test has traced
    layout, data = lay_out(task, crowd(learner), 512, checker("cartpole").check)
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    traced = train_chunk.trace(layout, data, start.eval_shape(layout, data), 0, 1, 1)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("callback" in text) == (physics == "native") and ("lapack" in text) <= (platform == "cpu")
    assert "manual_computation" in text and not re.search("all_reduce|all_gather|all_to_all|collective", text)


def test_buckets():
    assert [bucket(n) for n in (1, 2, 3, 4, 5, 7, 9, 13, 100, 200, 256)] == [1, 2, 3, 4, 6, 8, 12, 16, 128, 256, 256]


@pytest.mark.parametrize(
    ("learner", "first", "last"), [(PPO(), 512, 1536), (SAC(warmup=200), 256, 416)], ids=["ppo", "sac"]
)
def test_a_lane_that_goes_on_ends_as_one_that_never_stopped(run, tmp_path, learner, first, last):
    """It leaves a narrow population of one, passes through a file, and joins a wide one on two devices."""
    whole, steps = run(crowd(learner), last), []
    early = lane(dataclasses.replace(learner, **Course(1, (last,)).changes(learner, first)), seed=7)
    save_snapshots(tmp_path, "wave0", [early], run([early], first, kept={0}, ahead=(last,)).snapshots)
    joined = run(
        crowd(learner),
        last,
        lambda count, _: steps.append(count),
        earlier={2: load_snapshots(tmp_path, "wave0", [early])[0]},
    )
    assert joined.members == [0, 1, 3, 4, 2] and sum(steps) == 5 * last - first
    assert [result.reused_steps for result in joined.results] == [0, 0, 0, 0, first]
    for ours, theirs in zip(jax.tree.leaves(joined.policy), jax.tree.leaves(whole.policy), strict=True):
        np.testing.assert_allclose(ours, theirs[joined.members], atol=1e-4)
    for ours, theirs in zip(joined.results[-1].curve, whole.results[2].curve, strict=True):
        assert (ours.steps, ours.episodes) == (theirs.steps, theirs.episodes) and ours.terms == pytest.approx(
            theirs.terms, abs=1e-4
        )
    assert joined.results[-1].drift == pytest.approx(whole.results[2].drift, rel=1e-3)


@pytest.mark.parametrize(("learner", "last"), [(PPO(), 12 * 512), (SAC(warmup=200), 416)], ids=["ppo", "sac"])
def test_a_wave_goes_on_from_any_save_to_the_very_same_end(run, tmp_path, monkeypatch, learner, last):
    """With more iterations than checkpoints, some saves fall between two."""
    monkeypatch.setattr(wave, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "_CHUNK_SECONDS", 0)
    lanes, saves = crowd(learner), []
    whole = run(lanes, last, save=saves.append)
    between = next(found for found in saves[4:] if found[0].done not in found[0].stops)
    for saved in (saves[0], between, saves[-1]):
        save_snapshots(tmp_path, "wave0", lanes, saved)
        steps = []
        again = run(
            lanes, last, lambda n, _, steps=steps: steps.append(n), saved=load_snapshots(tmp_path, "wave0", lanes)
        )
        assert sum(steps) == 5 * (last - saved[0].done * learner.envs * learner.rollout)
        assert again.results == whole.results
        jax.tree.map(np.testing.assert_array_equal, again.policy, whole.policy)
    monkeypatch.setattr(wave, "MOST_SAVED_BYTES", 1000)
    run(lanes, last, save=(saves := []).append)
    assert len(saves) == 1 and not any(name.startswith(".replay") for name in saves[0][0].arrays)


def test_lanes_of_one_population_make_their_own_numbers_of_updates(run):
    lanes = crowd(SAC(warmup=200))
    lanes[3] = lane(SAC(warmup=200, updates=2), seed=7)
    weights = [trained.policy.actor[1]["w"] for trained in (run(lanes, 320), run(lanes[3:4], 320))]
    assert np.abs(weights[0][3] - weights[1][0]).max() < 1e-4 < 1e-3 < np.abs(weights[0][3] - weights[0][2]).max()


def test_a_long_search_keeps_a_bounded_number_of_steps(run, monkeypatch):
    drops = []
    monkeypatch.setattr(jax, "clear_caches", lambda: drops.append(len(step._kept)))
    monkeypatch.setattr(step, "MOST_KEPT_STEPS", 1)
    monkeypatch.setattr(step, "_kept", set())
    for reward, expected in [(UPRIGHT, []), (UPRIGHT, []), (COUNTING, [1]), (COUNTING, [1]), (UPRIGHT, [1, 1])]:
        run([lane(PPO(), reward)], 512)
        assert drops == expected


def test_the_next_population_compiles_unasked_and_each_step_only_once(checker, compiles):
    lanes = [lane(PPO(hidden=(3,)), seed=seed) for seed in range(2)] + [lane(PPO(hidden=(5,)))]
    populations = train_wave(load_task("cartpole"), Wave(lanes, 512, TRIAL), checker("cartpole").check)
    assert next(populations).members == [0, 1]
    deadline = time.monotonic() + 300
    while compiles.count("jit(_episodes)") < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    before = [compiles.count(f"jit({name})") for name in ("start", "train_chunk", "_episodes")]
    assert next(populations).members == [2]
    assert before == [2, 2, 2] == [compiles.count(f"jit({name})") for name in ("start", "train_chunk", "_episodes")]


@pytest.mark.parametrize("learner", [PPO(), SAC(warmup=200)], ids=["ppo", "sac"])
def test_the_planned_memory_holds_the_compiled_step(checker, learner):
    task = load_task("cartpole")
    layout, data = lay_out(task, crowd(learner), 512, checker("cartpole").check)
    planned, compiled = 6 * planning.lane_bytes(task, learner, 512, layout.width), compile_training(layout, data).bytes
    assert compiled < planned < 20 * compiled


def test_populations_split_by_shape_and_by_memory(monkeypatch):
    lanes = [lane(PPO()), lane(SAC()), lane(PPO(gamma=0.5)), lane(PPO(hidden=(8,))), lane(SAC()), lane(SAC(updates=2))]

    def split(steps, gibibytes):
        memory = psutil.virtual_memory()._replace(total=gibibytes * 2**30)
        with monkeypatch.context() as patch:
            patch.setattr(psutil, "virtual_memory", lambda: memory)
            return planning.populations(load_task("ant"), lanes, steps, None)

    assert split(1000, 1) == [[0, 2], [1, 4, 5], [3]]
    assert split(10**6, 1) == [[0, 2], [1, 4], [5], [3]]  # a half holds two replays of 256 MB
    assert split(10**6, 0.6) == [[0, 2], [1], [4], [5], [3]]
    with pytest.raises(UserError, match=r"one lane needs 0\.2 GiB, on a device with 0\.4"):
        split(10**6, 0.4)
