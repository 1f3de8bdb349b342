"""Execution under a backbone that is the demonstrators themselves, which also shows that the interface is enough."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import lane_world
import numpy as np
import pytest

from farl_jax.learners.networks import init_mlp
from farl_jax.skills.audit import solved, stages_reached
from farl_jax.skills.execution import Executor, rows_of
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.policy import FrozenBackbone
from farl_jax.skills.state_backbones import SmallBackbone
from farl_jax.tasks.observation import Observation

KEY = jax.random.key(0)
FEATURES = 2


@dataclass(frozen=True)
class Demonstrators:
    atomics: tuple
    fields: tuple

    def apply(self, weights, lora, obs, instruction):
        advice = [jax.vmap(atomic.demonstrate)(Observation(obs, self.fields)) for atomic in self.atomics]
        action, finished = (jnp.stack(x)[instruction, jnp.arange(len(obs))] for x in zip(*advice, strict=True))
        return action, jax.nn.one_hot(finished.astype(int), FEATURES)


def adapter(sureness):
    """Its head gives a finished stage the logit `sureness`, and any other about the opposite."""
    head = [
        {"w": jnp.array([[0.0], [5]]), "b": jnp.zeros(1)},
        {"w": jnp.array([[0.4 * sureness, 0]]), "b": jnp.array([-sureness, 0.0])},
    ]
    return {"lora": {}, "termination": head, "value": init_mlp(KEY, (FEATURES, 1), 2, 1.0), "log_sd": jnp.zeros(4)}


@pytest.fixture(scope="module", params=["native", pytest.param("mjx", marks=pytest.mark.long)])
def table(request):
    """Press a button, pick up a block and put it on the mat: the last stage begins in contact, with a lamp lit."""
    benchmark = load_benchmark("tabletop", request.param)
    definition = benchmark.definition
    stages = [definition.instructions.index(stage) for stage in definition.composites[1].stages]
    backbone = Demonstrators(tuple(definition.atomics[i] for i in stages), definition.fields)
    executor = Executor(benchmark.env, FrozenBackbone(backbone, {}, np.arange(3)), 3, 2)

    def run(plan, starts=None, sureness=3.0):
        starts = starts or executor.fresh_starts(KEY, 2)
        return executor.run([adapter(sureness)], np.zeros(3, np.int32), np.array([plan] * 2), starts, KEY)

    return run, lambda obs: solved(definition, obs)[..., stages]


def test_the_demonstrators_solve_a_composite_task_by_contact(table):
    run, flags = table
    whole = run([0, 1, 2])
    assert whole.completed.tolist() == stages_reached(flags(whole.obs), whole.length).tolist() == [3, 3]
    np.testing.assert_array_equal(whole.first[:, 1:], whole.last[:, :2])


def test_a_restored_state_continues_exactly_as_the_original_did(table):
    run, _ = table
    whole = run([0, 1, 2])
    rest = run([2], rows_of(whole.before, (slice(None), 2)))
    for i, n in enumerate(rest.length):
        assert 5 < n < whole.length[i]
        np.testing.assert_array_equal(rest.obs[i, :n], whole.obs[i, whole.length[i] - n : whole.length[i]])


def test_a_solved_stage_does_not_end_unless_the_head_is_sure_of_it(table):
    run, flags = table
    unsure = run([0, 1, 2], sureness=2.9)  # a probability of 0.948
    assert unsure.completed.tolist() == [0, 0] and unsure.length.tolist() == [45, 45]
    assert flags(unsure.last[:, 0])[:, 0].all()


@dataclass(frozen=True)
class ThereAndBack:
    """Its chunk is two steps right and one left. Told wording 1, it says at once that it has finished."""

    def apply(self, weights, lora, obs, instruction):
        chunk = jax.nn.one_hot(jnp.array([lane_world.RIGHT, lane_world.RIGHT, lane_world.LEFT]), 4)
        return jnp.tile(chunk, (len(obs), 1, 1)), jax.nn.one_hot((instruction == 1).astype(int), FEATURES)


def test_a_chunk_is_carried_out_in_order_and_each_episode_draws_a_wording():
    frozen = FrozenBackbone(ThereAndBack(), {}, np.zeros(1), np.array([[0, 1]]))
    executor = Executor(load_benchmark(lane_world.__file__).env, frozen, 1, 16)
    starts = executor.fresh_starts(KEY, 16)._replace(state=np.full((16, 3), 9, np.float32))
    run = executor.run([adapter(3.0)], np.zeros(1, np.int32), np.zeros((16, 1), int), starts, KEY)
    assert set(run.length) == {2, 12} and run.obs[run.length.argmax(), :6, 0].tolist() == [8, 7, 8, 7, 6, 7]


@pytest.mark.parametrize("architecture", ["pointer", "mlp", "transformer"])
def test_a_new_lora_changes_nothing_and_a_trained_one_does(architecture):
    benchmark = load_benchmark("rooms")
    backbone = SmallBackbone.of(architecture, benchmark.env.interface, benchmark.definition.instructions)
    obs, told = np.random.default_rng(0).normal(size=(4, 26)), backbone.encode(benchmark.definition.instructions[:4])

    @jax.jit
    def outputs():
        weights, lora = backbone.init(KEY, benchmark.env.interface.actions, obs, told)
        trained = jax.tree.map(lambda x: x + 0.01, lora)
        return [backbone.apply(weights, each, obs, told)[0] for each in ({}, lora, trained)]

    bare, new, trained = outputs()
    # Merging a LoRA into the kernels changes how XLA rounds the products.
    np.testing.assert_allclose(bare, new, rtol=0, atol=1e-6 if architecture == "pointer" else 0)
    assert np.abs(trained - bare).max() > 1e-3
