import dataclasses
import gc
import re

import jax
import numpy as np
import pytest

from farl_jax import load_task
from farl_jax.benchmarks.work import fused_bytes
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.learners import A2C, PPO, SAC
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.population import acting, stages, training, wave
from farl_jax.population.evaluation import EvaluationSpec, score_policies
from farl_jax.population.footprint import population_bytes
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings, round_up_to_bucket
from farl_jax.population.mesh import map_over_devices
from farl_jax.population.step import Step, train_chunk
from farl_jax.population.training import Training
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
TRIAL = EvaluationSpec(0, Stream.SELECTION, 2)


def lane(learner, reward=UPRIGHT, seed=0, observation=RAW_OBSERVATION, **weights):
    return Lane(Design(observation, reward, learner, weights), seed)


def engine(batching, **changes):
    return EngineSettings(batching, {8: 6}, 64, **changes)


@pytest.fixture(params=["serial", "parallel"])
def batching(request):
    return request.param


@pytest.fixture
def run_all(checker, batching):
    """Trains a wave with each batching strategy in turn, and returns its groups."""

    def train(lanes, steps, progress=lambda *_: None, save=None, settings=None, **rest):
        work = Wave(lanes, steps, TRIAL, settings=settings or engine(batching), **rest)
        return list(train_wave(load_task("cartpole"), work, checker("cartpole").check, progress, save=save))

    return train


@pytest.fixture
def run(run_all):
    def train(*given, **rest):
        (trained,) = run_all(*given, **rest)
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
    assert set(plain.learner_metrics) == set(PPO.metric_names) and plain.learner_metrics["gradient_norm"] > 0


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


def mixed():
    """Three learners, whose rollouts have 64, 4 and 24 steps, and which so end after 128, 100 and 120."""
    # With ReLU, a unit that rounds to the other side of zero would soon set two equal lanes apart.
    ppo, sac, a2c = PPO(), SAC(warmup=200, activation="tanh"), A2C(rollout=24)
    return [
        lane(ppo, seed=7),
        lane(sac, seed=7),
        lane(a2c, COUNTING, 1),
        lane(sac, LATE_NAN, 2),
        lane(ppo, COUNTING, 3),
    ]


def by_index(groups):
    return {
        i: (group.results[row], jax.tree.map(lambda x, row=row: x[row], group.policy))
        for group in groups
        for row, i in enumerate(group.members)
    }


def assert_alike(ours, theirs):
    assert [(p.steps, p.episodes) for p in ours[0].curve] == [(p.steps, p.episodes) for p in theirs[0].curve]
    assert ours[0].score.outcomes == pytest.approx(theirs[0].score.outcomes)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), ours[1], theirs[1])


def test_learners_share_one_physics_batch_and_train_as_they_would_alone(run_all, monkeypatch):
    batches, collect = [], Step.collect
    monkeypatch.setattr(Step, "collect", lambda *given: batches.append(1) or collect(*given))
    together = by_index(run_all(mixed(), 800))
    assert len(batches) == 1 + 128  # the first step only compiles
    assert [together[i][0].trained_steps for i in range(3)] == [1024, 800, 960]
    for i in range(3):
        assert_alike(together[i], by_index(run_all([mixed()[i]], 800))[0])


@pytest.mark.parametrize(("fusion", "name"), [("whole", "train_chunk"), ("rollout", "collect_steps")])
def test_a_fused_step_agrees_with_its_stages_and_with_the_other_batching(run_all, batching, compiles, fusion, name):
    fused = by_index(run_all(mixed(), 800, settings=engine(batching, fusion=fusion)))
    assert compiles.count(f"jit({name})") == 1
    staged = by_index(run_all(mixed(), 800, settings=engine("serial")))
    for i in range(5):
        assert_alike(fused[i], staged[i])


@pytest.mark.parametrize("learner", [PPO(), SAC(warmup=200)], ids=["ppo", "sac"])
def test_hyperparameters_seeds_and_depth_compile_nothing(run, compiles, learner):
    run(crowd(learner), 512)
    compiles.clear()
    changes = {"epochs": 2, "clip_range": 1} if isinstance(learner, PPO) else {"n_step": 1, "tau": 1, "warmup": 0}
    changes |= {"learning_rate": 3e-4, "gamma": 1, "normalize_observations": False}
    lanes = [Lane(design.with_hyperparameters(changes), seed + 90) for design, seed in crowd(learner)]
    assert run(lanes, 1024).results[0].trained_steps == 1024
    assert compiles == []
    jax.jit(lambda x: x + 1)(1)
    assert compiles  # the count does hear a compile


def test_new_programs_compile_neither_the_physics_nor_a_learner(run_all, compiles, batching):
    run_all(mixed(), 512)
    compiles.clear()
    lanes = mixed()[: 3 if batching == "serial" else None]  # a serial loop also takes any number of lanes
    for i, (design, seed) in enumerate(lanes):
        observation, reward = (
            f"observe = lambda obs: obs[:{i % 3 + 1}]",
            f"reward = lambda step: step.next_obs[1] * {i}",
        )
        lanes[i] = Lane(dataclasses.replace(design, observation=observation, reward=reward), seed)
    assert {result.status for group in run_all(lanes, 512) for result in group.results} == {"ok"}
    assert {"jit(run_programs)"} <= set(compiles) <= {"jit(run_programs)", "jit(observe)", "jit(empty_carry)"}


def test_a_score_does_not_depend_on_how_its_episodes_are_batched(run, checker, batching):
    lanes, evaluation = crowd(PPO())[2:4], EvaluationSpec(0, Stream.SELECTION, 28, recorded=9)
    policies = [policy for _, policy in by_index([run(lanes, 512)]).values()]
    given = load_task("cartpole"), lanes, policies, checker("cartpole").check, evaluation
    in_two_rounds, at_once = (score_policies(*given, own) for own in (engine(batching), EngineSettings(batching)))
    for (ours, episodes), (theirs, same) in zip(in_two_rounds, at_once, strict=True):
        assert ours == theirs and len(ours.outcomes) == 28 and len(set(ours.outcomes)) > 1
        assert len(episodes.length) == 9 and episodes.steps.t[8, episodes.length[8] - 1] == episodes.length[8] - 1
        np.testing.assert_allclose(episodes.steps.obs, same.steps.obs, atol=1e-5)


def abstract_step(population):
    """The fused step, traced without making its arrays."""
    layout, data, _ = population
    start = Step(layout, data.weights.shape[1], stages.inline).start
    carry = jax.eval_shape(lambda data: map_over_devices(layout.mesh, start, data), data)
    return train_chunk.jitted(layout.mesh, layout).trace(data, carry, np.zeros(layout.rows, np.int32))


@pytest.mark.parametrize(("physics", "platform"), [("native", "cpu"), ("mjx", "cuda"), ("mjx", "tpu")])
def test_the_step_lowers_with_no_traffic_and_only_native_physics_calls_the_host(
    checker, monkeypatch, physics, platform
):
    task = dataclasses.replace(load_task("cartpole", physics=physics))  # a copy, which no other test has traced
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    population = build_population(
        task, mixed(), 512, checker("cartpole").check, settings=EngineSettings(fusion="whole")
    )
    text = abstract_step(population).lower(lowering_platforms=(platform,)).as_text()
    assert ("callback" in text) == (physics == "native") and ("lapack" in text) <= (platform == "cpu")
    assert "manual_computation" in text and not re.search("all_reduce|all_gather|all_to_all|collective", text)


def test_buckets():
    assert [round_up_to_bucket(n) for n in (1, 2, 3, 4, 5, 7, 9, 13, 100, 200, 256)] == [
        1,
        2,
        3,
        4,
        6,
        8,
        12,
        16,
        128,
        256,
        256,
    ]


@pytest.mark.parametrize(
    ("learner", "first", "last"), [(PPO(), 512, 1536), (SAC(warmup=200), 256, 416)], ids=["ppo", "sac"]
)
def test_a_lane_that_goes_on_ends_as_one_that_never_stopped(run, tmp_path, learner, first, last):
    """It leaves a narrow population of one, passes through a file, and joins a wide one on two devices."""
    whole, steps = run(crowd(learner), last), []
    early = lane(dataclasses.replace(learner, **RungSettings(1, (last,)).changes(learner, first)), seed=7)
    save_snapshots(tmp_path, "wave0", [early], run([early], first, resumable={0}, later_steps=(last,)).snapshots)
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


def test_a_wave_goes_on_from_any_save_to_the_very_same_end(run_all, tmp_path, monkeypatch):
    """With more iterations than checkpoints, some saves fall between two. SAC has ended before the last."""
    monkeypatch.setattr(wave, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "_CHUNK_SECONDS", 0)
    lanes, saves, last = [lane(PPO(rollout=16), COUNTING, 1, WIDE), *crowd(SAC(warmup=200))[2:]], [], 12 * 128 + 32
    whole = by_index(run_all(lanes, last, save=saves.append))
    between = next(found for found in saves[4:] if found[0].done not in found[0].stops)
    for saved in (saves[0], between, saves[-1]):
        save_snapshots(tmp_path, "wave0", lanes, saved)
        steps, stored = [], load_snapshots(tmp_path, "wave0", lanes)
        again = by_index(run_all(lanes, last, lambda n, _, steps=steps: steps.append(n), saved=stored))
        assert sum(steps) == (13 - saved[0].done) * 128 + 3 * (last - saved[1].done * 32)
        for i, (result, policy) in whole.items():
            assert again[i][0] == result
            jax.tree.map(np.testing.assert_array_equal, again[i][1], policy)
    monkeypatch.setattr(wave, "MAX_SAVED_BYTES", 1000)
    run_all(lanes, last, save=(saves := []).append)
    assert len(saves) == 1 and not any(name.startswith(".replay") for name in saves[0][1].arrays)


def test_the_lanes_that_are_kept_are_those_with_the_best_scores(run, monkeypatch):
    lanes = crowd(SAC(warmup=200))
    lanes[:2] = lane(SAC(warmup=200), alive=-1.0, tilt=-9.0), lane(SAC(warmup=200), alive=0.0, tilt=-9.0)
    monkeypatch.setattr(Training, "snapshot_bytes", lambda *_: wave.MAX_KEPT_BYTES // 2)
    trained = run(lanes, 1024, resumable={0, 1, 2, 3, 4})
    scores = [result.score.mean for result in trained.results]
    assert set(trained.snapshots) == set(np.argsort(scores)[-2:]) != {0, 1}
    assert {own.arrays[".replay.obs"].shape[:3] for own in trained.snapshots.values()} == {(1, 128, 8)}


def test_lanes_of_one_population_make_their_own_numbers_of_updates(run):
    lanes = crowd(SAC(warmup=200))
    lanes[3] = lane(SAC(warmup=200, updates=2), seed=7)
    weights = [trained.policy.actor[1]["w"] for trained in (run(lanes, 320), run(lanes[3:4], 320))]
    assert np.abs(weights[0][3] - weights[1][0]).max() < 1e-4 < 1e-3 < np.abs(weights[0][3] - weights[0][2]).max()


def test_compiled_programs_are_released_as_new_ones_arrive(checker):
    def compile_one(number):
        lanes = [lane(PPO(), f"reward = lambda step: {number}.5")]
        Training(
            build_population(load_task("cartpole"), lanes, 512, checker("cartpole").check, settings=engine("serial"))
        )
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    counts = [compile_one(number) for number in range(stages.MAX_CACHED_VERSIONS + 3)]
    assert counts[-1] <= counts[-3] and acting.run_programs.jitted.cache_info().currsize == stages.MAX_CACHED_VERSIONS


@pytest.mark.parametrize("learner", [PPO(), SAC(warmup=200)], ids=["ppo", "sac"])
def test_the_planned_memory_holds_the_compiled_step(checker, learner, batching):
    given = load_task("cartpole"), crowd(learner), 512, checker("cartpole").check
    population = build_population(*given, settings=engine(batching, fusion="whole"))
    planned, compiled = population_bytes(population.layout, [learner]), fused_bytes(Training(population))
    assert compiled < planned < 20 * compiled
