"""How a wave is split, padded and compiled, and what memory that takes."""

import jax
import pytest

from farl_jax import UserError, load_task
from farl_jax.api.budgets import automatic_budget, load_budget
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.learners import PPO, SAC, TD3, learners_for
from farl_jax.methods.forecast import PlannedWave, largest_waves
from farl_jax.population import footprint
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings, iteration_count
from farl_jax.population.planning import plan_populations, settings_for_run


def planned(learners, steps, settings, task="ant", physics="native"):
    lanes = [Lane(Design(RAW_OBSERVATION, "reward", learner), 0) for learner in learners]
    return plan_populations(load_task(task, physics=physics), lanes, steps, lambda source: None, settings)


def test_learners_of_two_classes_never_share_compiled_code(checker):
    task, reward = load_task("cartpole"), "reward = lambda step: 1.0"
    lanes = [Lane(Design(RAW_OBSERVATION, reward, learner), 0) for learner in (SAC(), TD3())]
    sac, td3 = build_population(task, lanes, 1000, checker("cartpole").check).data.groups
    assert jax.tree.structure(sac) != jax.tree.structure(td3)


def test_a_wave_is_one_population_unless_its_environments_differ_or_memory_is_short(monkeypatch):
    learners = [PPO(), SAC(), PPO(gamma=0.5), PPO(hidden=(8,)), SAC(), SAC(updates=2), PPO(envs=4)]

    def split(steps, gibibytes):
        monkeypatch.setattr(footprint, "host_bytes", lambda: gibibytes * 2**30)
        return [part.members for part in planned(learners, steps, EngineSettings("serial", {8: 6}))]

    assert split(1000, 1) == [[0, 2, 1, 4, 5, 3], [6]]
    assert split(10**6, 2) == [[0, 2, 1], [4, 5, 3], [6]]  # 60% of it holds two replays of 424 MB
    assert split(10**6, 1) == [[0, 2], [1], [4], [5], [3], [6]]
    with pytest.raises(UserError, match=r"one lane needs 0\.4 GiB, and a device has 0\.3 for it"):
        split(10**6, 0.5)


@pytest.mark.parametrize(
    ("lanes", "steps", "physics", "fusions"),
    [
        (4, 40_000, "native", ["none"]),
        (4, 280_000, "native", ["rollout"]),
        (4, 10**6, "native", ["whole"]),
        (4, 280_000, "mjx", ["none"]),
        (12, 10_000, "native", ["none"] * 3),
        (400, 10_000, "native", ["whole"]),
    ],
)
def test_more_is_compiled_together_where_the_hosts_calls_would_outlast_the_compile(lanes, steps, physics, fusions):
    found = planned([PPO()] * lanes, steps, EngineSettings("serial", {8: 4}), "cartpole", physics)
    assert [part.settings.fusion for part in found] == fusions


def test_a_run_reserves_its_largest_wave_but_a_cpu_takes_a_far_larger_one_in_turns():
    task, waves = load_task("cartpole"), [(200, PPO()), (6, SAC()), (3, SAC(envs=32))]
    assert settings_for_run(task, waves, "parallel") == EngineSettings("parallel", {8: 200, 32: 3}, 64)
    assert settings_for_run(task, waves, "serial").capacity == {8: 32, 32: 3}
    assert settings_for_run(task, waves[:1], "serial").capacity == {8: 200}


def test_the_gpu_budget_has_one_physics_shape_and_at_most_10_000_sequential_steps_on_ant():
    task = load_task("ant")
    budget = load_budget("gpu", {}, task.interface)
    learners = [budget.learner(name) for name in learners_for(task.interface.actions)]
    rungs, final = [rung for rung in budget.rungs for _ in range(rung.generations)], budget.final
    waves = [PlannedWave(r.steps, r.promoted + r.proposed + r.tests, r.seeds, 0, 0, r.envs_factor) for r in rungs]
    waves.append(PlannedWave(final.steps, 1, final.seeds, 0, 0, rungs[-1].envs_factor))
    assert sum(wave.cost for wave in waves) == budget.steps and final.checkpoints == 1  # so it climbs once
    assert {learner.envs for _, learner in largest_waves(waves, learners)} == {512}
    longest = [
        max(iteration_count(own, w.steps) * own.rollout for _, own in largest_waves([w], learners)) for w in waves
    ]
    assert max(budget.held_out_episodes, *(rung.episodes for rung in budget.rungs)) <= 512  # so each takes one round
    assert sum(longest) + (len(waves) + 1) * task.definition.horizon <= 10_000


@pytest.mark.parametrize(
    ("backend", "physics", "budget"),
    [
        ("gpu", "mjx", "gpu"),
        ("tpu", "jax", "gpu"),
        ("gpu", "host", "cpu"),
        ("gpu", "native", "cpu"),
        ("cpu", "mjx", "cpu"),
    ],
)
def test_the_automatic_budget_is_large_only_for_physics_on_an_accelerator(monkeypatch, backend, physics, budget):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert automatic_budget(physics) == budget


@pytest.mark.parametrize(
    ("own", "files", "limit"),
    [
        ("0::/job/step", {"job/step/memory.max": "max\n", "job/memory.max": "5000\n"}, 5000),
        ("0::/", {"memory.max": "7000\n"}, 7000),
        ("3:cpu:/a\n2:memory:/docker/b", {"memory/memory.limit_in_bytes": "9000", "a/memory.max": "1"}, 9000),
    ],
)
def test_a_cgroups_limit_replaces_the_machines_memory(monkeypatch, tmp_path, own, files, limit):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(footprint, "_CGROUPS", tmp_path)
    monkeypatch.setattr(footprint, "_OWN_CGROUPS", tmp_path / "own")
    assert footprint.host_bytes() == limit


@pytest.mark.parametrize(
    ("name", "physics"),
    [("cartpole", "native"), ("cartpole", "mjx"), ("doorkey", "auto"), ("gymnasium:InvertedPendulum-v5", "auto")],
)
def test_every_engine_counts_at_least_the_state_of_a_world(name, physics):
    task = load_task(name, physics=physics)
    state = jax.eval_shape(
        lambda: task.simulator.reset(jax.random.split(jax.random.key(0), 1), jax.numpy.ones(1, bool))
    )
    assert task.simulator.bytes_per_env >= sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) > 0
