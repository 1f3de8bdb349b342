"""rejax's PPO, vmapped over seeds as its manual shows, for `bench`. Prints its steps a second.

It runs by path, in any Python that has rejax, and imports nothing of ours.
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
    """rejax unpacks five values from a step. It also copies its environment, on which gymnax's wrapper recurses."""

    def __deepcopy__(self, memo: Any) -> "FiveValues":
        return self


def main(job: dict[str, Any]) -> None:
    env, params = gymnax.make(job["task"].removeprefix("gymnax:"))
    gathered = job["envs"] * job["rollout"]
    learner = rejax.PPO.create(
        env=FiveValues(env),
        env_params=params,
        agent_kwargs={"activation": job["activation"], "hidden_layer_sizes": job["hidden"]},
        num_envs=job["envs"],
        num_steps=job["rollout"],
        num_epochs=job["epochs"],
        num_minibatches=gathered // job["batch_size"],
        max_grad_norm=job["max_gradient_norm"],
    )

    def train(key: jax.Array) -> Any:
        """Its own iterations, without the evaluations that `train` adds."""
        first = learner.init_state(key)
        return jax.lax.fori_loop(0, job["steps"] // gathered, lambda _, state: learner.train_iteration(state), first)

    keys, began = jax.random.split(jax.random.PRNGKey(0), job["lanes"]), time.perf_counter()
    run = jax.jit(jax.vmap(train)).lower(keys).compile()
    print(f"ready {importlib.metadata.version('rejax')} {time.perf_counter() - began}", flush=True)
    sys.stdin.readline()
    began = time.perf_counter()
    jax.block_until_ready(run(keys))
    print(job["lanes"] * job["steps"] / (time.perf_counter() - began))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
