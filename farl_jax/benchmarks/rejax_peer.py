"""Times rejax's PPO, vmapped over seeds as its manual shows, and prints its steps per second.

`benchmarks.peers` runs this file as a script, in any Python that has rejax, so it imports nothing from farl_jax.
"""

import importlib.metadata
import json
import sys
import time
from typing import Any

import gymnax
import jax
import rejax
from gymnax.wrappers.compat import LegacyStepAPIWrapper


class FiveValues(LegacyStepAPIWrapper):
    """Makes a gymnax environment's `step` return the five values that rejax unpacks.

    rejax also deep-copies its environment, which recurses endlessly in gymnax's wrapper, so a copy is the same object.
    """

    def __deepcopy__(self, memo: Any) -> "FiveValues":
        return self


def main(job: dict[str, Any]) -> None:
    """Compile the training that `job` describes, report being ready, wait for standard input, and time it."""
    env, params = gymnax.make(job["task"].removeprefix("gymnax:"))
    steps_per_iteration = job["envs"] * job["rollout"]
    learner = rejax.PPO.create(
        env=FiveValues(env),
        env_params=params,
        agent_kwargs={"activation": job["activation"], "hidden_layer_sizes": job["hidden"]},
        num_envs=job["envs"],
        num_steps=job["rollout"],
        num_epochs=job["epochs"],
        num_minibatches=steps_per_iteration // job["batch_size"],
        max_grad_norm=job["max_gradient_norm"],
    )

    def train(key: jax.Array) -> Any:
        """Run rejax's training iterations, without the evaluations that its own `train` adds."""
        initial_state = learner.init_state(key)
        return jax.lax.fori_loop(
            0, job["steps"] // steps_per_iteration, lambda _, state: learner.train_iteration(state), initial_state
        )

    keys, began = jax.random.split(jax.random.PRNGKey(0), job["lanes"]), time.perf_counter()
    run = jax.jit(jax.vmap(train)).lower(keys).compile()
    print(f"ready {importlib.metadata.version('rejax')} {time.perf_counter() - began}", flush=True)
    sys.stdin.readline()
    began = time.perf_counter()
    jax.block_until_ready(run(keys))
    print(job["lanes"] * job["steps"] / (time.perf_counter() - began))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
