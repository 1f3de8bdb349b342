"""With 64-bit JAX in the caller's process, the library gives the results that it gives without."""

import subprocess
import sys

SCRIPT = """
import sys, tempfile
import jax, jax.numpy as jnp, numpy as np

jax.config.update("jax_enable_x64", sys.argv[1] == "64")
import farl_jax
from farl_jax import testing
from farl_jax.learners import PPO

GAINS = jnp.array([1.0, 0.5])  # It is float64 in one of the two processes.
observe = lambda obs: jnp.tile(obs.vector, 2)
reward = lambda step: -jnp.sum(GAINS * step.next_obs.vector[:2] ** 2)
learner, out = PPO(hidden=(4,), rollout=8, batch_size=64), tempfile.mkdtemp(dir=sys.argv[2])

result = farl_jax.train(
    task="cartpole", observation=observe, reward=reward, learner=learner, steps=128, episodes=2, out=out, verbose=False
)
print(result.outcome, farl_jax.load_policy(out)(np.ones(4)))
print(jax.jit(lambda episodes: testing.run_program(reward, episodes).reward.sum())(testing.random_episodes("cartpole")))
trainer = farl_jax.PopulationTrainer("cartpole", [reward], learner=learner, steps=128)
print(jax.jit(lambda seed: trainer.evaluate(trainer.step(trainer.init(seed))[0], 2))(1))
assert jnp.ones(1).dtype == "float" + sys.argv[1]
"""


def test_training_policies_test_helpers_and_the_trainer_give_the_same_results_in_64_bits(tmp_path):
    runs = [
        subprocess.Popen([sys.executable, "-c", SCRIPT, bits, tmp_path], stdout=subprocess.PIPE, text=True)
        for bits in ("32", "64")
    ]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert outputs[0] == outputs[1] and len(outputs[0].splitlines()) == 3
