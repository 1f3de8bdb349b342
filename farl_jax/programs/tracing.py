"""Traces a program's functions and exports them with `jax.export`, making every check that needs them to run.

The worker process calls `trace` on a program's text. `functions.py` calls `trace_functions` on a user's own functions.
"""

import base64
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.contract import CHECK_EPISODES, ProgramError, as_features, as_flag, as_step, as_terms
from farl_jax.programs.episode_memory import Memory, as_memory, initial_memory, pack, unpack
from farl_jax.programs.graph import check_graph
from farl_jax.programs.program import Role, flat_inputs
from farl_jax.programs.purity import forbid_clocks, forbid_memory_writes, require_pure, seeds_required
from farl_jax.programs.sandbox import run_in_sandbox
from farl_jax.programs.source import parse
from farl_jax.tasks.episodes import Transition, zero_transitions
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.observation import Observation

PLATFORMS = ("cpu", "cuda", "tpu")
# The usual name of each function's argument, for error messages.
_ARGUMENT = {"observe": "obs", "reward": "step", "remember": "step", "success": "obs"}


def trace(
    source: str, role: Role, pure: bool, interface: Interface, steps: Transition, valid: np.ndarray
) -> dict[str, Any]:
    """Run a program's text in the sandbox, and return the result of `trace_functions` for what it defines.

    `steps` and `valid` have axes [episode, time], and are the episodes on which the program is tested. `pure` says
    whether Python state, host randomness and clocks are refused.
    """
    if pure:
        forbid_clocks(parse(source))
    if role == "control":
        interface = dataclasses.replace(interface, access="available")
    with seeds_required() if pure else contextlib.nullcontext(), run_in_sandbox(source) as definitions:
        if role == "predicate":
            if "success" not in definitions:
                raise ProgramError("the program does not define `success(obs)`")
            success = _check_signature("success", definitions["success"])
            success = require_pure("success", success, trusted=False) if pure else success
            definitions, pure = {"observe": lambda obs: as_flag(success(obs))}, False
        elif role == "policy" and "observe" in definitions:
            definitions = {"observe": definitions["observe"]}
        return trace_functions(definitions, interface, (steps, valid), trusted=False, pure=pure)


def trace_functions(
    definitions: Mapping[str, Any],
    interface: Interface,
    episodes: tuple[Transition, np.ndarray] | None,
    trusted: bool,
    pure: bool = True,
) -> dict[str, Any]:
    """Export a program's functions, and return them as the JSON that `program_from_json` reads.

    Args:
        definitions: The names that the program defines. Only `observe`, `reward`, `remember` and `MEMORY` are read.
        interface: The task's fields, actions and access setting.
        episodes: Real transitions of shape [episode, time], and flags for those that are valid. The program must be
            finite on them. If this is None, the program is traced but not run.
        trusted: Whether the program is exempt from the limits on loops and cost.
        pure: Whether Python state, host randomness and clocks are refused.
    """
    result: dict[str, Any] = {"width": 0, "terms": {}, "memory": [], "observe": "", "reward": "", "sums": []}
    functions = {
        name: _check_signature(name, definitions[name])
        for name in ("observe", "reward", "remember")
        if name in definitions
    }
    if not functions.keys() & {"observe", "reward"}:
        raise ProgramError("the program defines neither `observe(obs)` nor `reward(step)`")
    if pure:
        functions = {name: require_pure(name, function, trusted) for name, function in functions.items()}
        if "reward" in functions:
            functions["reward"] = forbid_memory_writes(functions["reward"])
    if "observe" in functions:
        result |= _trace_observe(functions["observe"], interface, episodes, trusted)
    if "reward" in functions:
        if "remember" in functions and "MEMORY" not in definitions:
            raise ProgramError("`remember` needs MEMORY, a dict of the memory's initial values")
        remember = functions.get("remember", lambda step: step.memory)
        result |= _trace_reward(
            functions["reward"], remember, definitions.get("MEMORY", {}), interface, episodes, trusted
        )
    return result


def _check_signature(name: str, function: Any) -> Callable[[Any], Any]:
    """Return `function`, or raise a `ProgramError` if it cannot be called with one argument."""
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        line = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_firstlineno", None)
        raise ProgramError(
            f"wrong signature: `{name}` must be a function of one argument, {name}({_ARGUMENT[name]})", line
        ) from None
    return function


def _trace_observe(observe: Any, interface: Interface, episodes: Any, trusted: bool) -> dict[str, Any]:
    """Export `observe`, check that it is finite on the episodes, and return its part of the JSON."""

    def features_of(obs: jax.Array) -> jax.Array:
        return as_features(observe(Observation(obs, interface.fields)))

    function, exported = _export(features_of, trusted, example := np.zeros(interface.visible, np.float32))
    if episodes is None:
        return {"width": jax.eval_shape(function, example[None]).shape[1], "observe": exported}
    steps, valid = episodes[0], _checked_steps(episodes[1])
    observations = np.concatenate([steps.obs[valid], steps.next_obs[valid]])[:, : interface.visible]
    features = np.asarray(jax.jit(function)(observations))
    if (nonfinite := np.flatnonzero(~np.isfinite(features).all(axis=0))).size:
        raise ProgramError(
            f"observe gives a non-finite value (NaN or inf) at position {nonfinite[0]} on random rollouts"
        )
    return {"width": features.shape[1], "observe": exported}


def _trace_reward(
    reward: Any, remember: Any, declared_memory: Any, interface: Interface, episodes: Any, trusted: bool
) -> dict[str, Any]:
    """Export `reward` and `remember` as one function, check it on the episodes, and return its part of the JSON.

    The exported function maps the packed episode memory and a transition's arrays to the terms and the next packed
    memory. The JSON also holds each term's minimum, mean and maximum, and its sum over each episode.
    """
    example = jax.eval_shape(lambda: zero_transitions(interface, ()))
    term_names: list[str] = []

    def next_memory(transition: Transition, memory: Memory) -> Memory:
        return as_memory(remember(as_step(interface, transition, memory)), "the result of remember")

    initial = initial_memory(declared_memory, lambda memory: jax.eval_shape(next_memory, example, memory))

    def flat_reward(words: jax.Array, *arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        transition, memory = jax.tree.unflatten(jax.tree.structure(example), arrays), unpack(words, initial)
        terms = as_terms(reward(as_step(interface, transition, memory)))
        term_names[:] = terms
        return jnp.stack(list(terms.values())), pack(next_memory(transition, memory), initial)

    initial_words = np.asarray(pack(initial, initial))
    function, exported = _export(flat_reward, trusted, initial_words, *flat_inputs(example))
    entries = [(key, entry.shape, entry.dtype.name) for key, entry in initial.items()]
    result = {"memory": initial_words.tolist(), "memory_entries": entries, "reward": exported}
    if episodes is None:
        return result | {"terms": dict.fromkeys(term_names, (np.nan,) * 3)}
    steps, valid = episodes

    def step(words: Any, arrays: list[Any]) -> tuple[Any, Any]:
        return function(words, *arrays)[::-1]

    by_time = [x.swapaxes(0, 1) for x in flat_inputs(steps)]
    terms = np.asarray(jax.lax.scan(step, np.tile(initial_words, (len(valid), 1)), by_time)[1]).swapaxes(0, 1)
    sums, terms = np.where(valid[..., None], terms, 0).sum(axis=1).T, terms[_checked_steps(valid)]
    ranges = {}
    for name, values in zip(term_names, terms.T.astype(float), strict=True):
        if share := np.mean(~np.isfinite(values)):
            raise ProgramError(f"the term {name!r} is non-finite (NaN or inf) on {share:.2%} of random-action steps")
        ranges[name] = (values.min(), values.mean(), values.max())
    return result | {"terms": ranges, "sums": sums.tolist()}


def _checked_steps(valid: np.ndarray) -> np.ndarray:
    """Return a mask [episode, time] of the steps on which a program's values must be finite.

    Only the first `CHECK_EPISODES` episodes count, so whether a program passes does not depend on the probe's size.
    """
    return valid & (np.arange(len(valid)) < CHECK_EPISODES)[:, None]


def _export(function: Callable[..., Any], trusted: bool, *example: Any) -> tuple[Callable[..., Any], str]:
    """Trace `function` once, check its jaxpr, and export it with a leading batch axis of any size.

    The results are the batched function and its serialised form in base64.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    check_graph(traced, trusted)

    def run(*arrays: jax.Array) -> Any:
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *arrays))

    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in example]
    exported = jax.export.export(jax.jit(jax.vmap(run)), platforms=PLATFORMS)(*specs)
    return exported.call, base64.b64encode(exported.serialize()).decode()
