"""A script that reads a pickled policy from its standard input, and writes it as ONNX to its standard output.

`onnx_export.py` runs it. It runs the observation program's text, which may be untrusted.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax2onnx import to_onnx
from onnx.reference import ReferenceEvaluator

from farl_jax.learners import Learner
from farl_jax.population.policy import Actor, Policy
from farl_jax.programs.hooks import argument_count, without_helpers
from farl_jax.programs.observation_tracing import declared_history, on_arrays
from farl_jax.programs.past import within_range
from farl_jax.programs.sandbox import guard_process, run_in_sandbox
from farl_jax.programs.tracing import acting_definitions
from farl_jax.tasks.interface import Interface

_OPSET = 21
_TOLERANCE = 1e-3


def actor_from_python(interface: Interface, learner: Learner, definitions: Mapping[str, Any], policy: Policy) -> Actor:
    """Return the actor whose program runs from its Python functions, for a batch of one observation."""
    hooks = {name: hook for name, hook in acting_definitions(definitions).items() if name != "HISTORY"}
    counts = {name: argument_count(name, hook) for name, hook in hooks.items()}
    has_past = max(counts.values()) > 1
    history = declared_history(definitions) if has_past else 0

    def call(name: str, past: Any, *arrays: jax.Array) -> jax.Array:
        inputs = [x[0] for x in (*arrays, *(past if counts[name] > 1 else ()))]
        return on_arrays(name, hooks[name], counts[name], history, interface)(*inputs)[None]

    def transform(output: jax.Array, obs: jax.Array, past: Any) -> jax.Array:
        return call("transform_action", past, within_range(output), obs) if "transform_action" in hooks else output

    rows = max(1, history) * has_past
    return Actor(interface, learner, policy, lambda obs, past: call("observe", past, obs), transform, rows)


def convert(actor: Actor, examples: np.ndarray) -> bytes:
    """Return the actor as an ONNX model, after checking that the two act alike on consecutive observations."""
    names = ["obs", "state"] if actor.rows else ["obs"]
    state = np.zeros((1, actor.state_size), np.float32)

    def act(obs: jax.Array, state: Any = state) -> Any:
        return actor.act(obs, state)[: len(names)]

    # The converter gets JAX's primitives. Its own versions of `jax.numpy` accept fewer kinds of call.
    inputs = [examples[:1], state][: len(names)]
    traced = jax.make_jaxpr(act)(*inputs)
    model = to_onnx(
        lambda *arrays: tuple(jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arrays)),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs],
        model_name="policy",
        opset=_OPSET,
        input_names=names,
        output_names=["action", "next_state"][: len(names)],
    )
    evaluator, expected = ReferenceEvaluator(model), jax.jit(act)
    for obs in examples:
        wanted = jax.device_get(expected(*(inputs := [obs[None], *inputs[1:]])))
        found = evaluator.run(None, dict(zip(names, inputs, strict=True)))
        if not all(np.allclose(*pair, _TOLERANCE, _TOLERANCE) for pair in zip(found, wanted, strict=True)):
            raise ValueError("the converted model does not act as the policy does")
        inputs = [obs, *wanted[1:]]
    return bytes(model.SerializeToString())


def main() -> None:
    """Convert the policy on the standard input."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    interface, learner, program, policy, examples = pickle.load(sys.stdin.buffer)
    with contextlib.ExitStack() as stack:
        if isinstance(program, str):
            # The converter reads files when it is first used, which the guard would forbid.
            ReferenceEvaluator(to_onnx(lambda x: jax.lax.neg(x), [(1,)]))
            jax.numpy.zeros(1).block_until_ready()
            guard_process()
            program = without_helpers(stack.enter_context(run_in_sandbox(program)), program)
        output.write(convert(actor_from_python(interface, learner, program, policy), examples))
    output.close()


if __name__ == "__main__":
    main()
