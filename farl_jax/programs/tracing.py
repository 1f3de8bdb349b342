"""Traces a program's functions and exports them with `jax.export`, making every check that needs them to run.

The worker process calls `trace` on a program's text. `functions.py` calls `trace_functions` on a user's own functions.
"""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.contract import ProgramError, ProgressNeeded, as_flag, as_step, as_terms
from farl_jax.programs.episode_memory import Memory, as_memory, initial_memory, pack, unpack
from farl_jax.programs.exporting import checked_steps, export
from farl_jax.programs.hooks import OBSERVATION_HOOKS, REWARD_HOOKS, argument_count, checked_signature, without_helpers
from farl_jax.programs.observation_tracing import declared_history, trace_observation
from farl_jax.programs.program import Role, flat_inputs
from farl_jax.programs.purity import forbid_clocks, forbid_memory_writes, require_pure, seeds_required
from farl_jax.programs.sandbox import run_in_sandbox
from farl_jax.programs.source import parse
from farl_jax.tasks.episodes import Transition, zero_transitions
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.observation import Observation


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
    with seeds_required() if pure else contextlib.nullcontext(), run_in_sandbox(source) as defined:
        definitions = without_helpers(defined, source)
        if role == "predicate":
            if "success" not in definitions:
                raise ProgramError("the program does not define `success(obs)`")
            success = checked_signature("success", definitions["success"])
            success = require_pure("success", success, trusted=False) if pure else success
            definitions, pure = {"observe": lambda obs: as_flag(success(obs))}, False
        elif role == "policy" and definitions.keys() & OBSERVATION_HOOKS:
            definitions = acting_definitions(definitions)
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
        definitions: The names that the program defines. Only those in `hooks.PROGRAM_NAMES` are read.
        interface: The task's fields, actions and access setting.
        episodes: Real transitions of shape [episode, time], and flags for those that are valid. The program must be
            finite on them. If this is None, the program is traced but not run.
        trusted: Whether the program is exempt from the limits on loops and cost.
        pure: Whether Python state, host randomness and clocks are refused.
    """
    result: dict[str, Any] = {"width": 0, "terms": {}, "memory": [], "observe": "", "reward": "", "sums": []}
    functions = {name: definitions[name] for name in (*OBSERVATION_HOOKS, *REWARD_HOOKS) if name in definitions}
    if functions.keys() & OBSERVATION_HOOKS:
        functions = {"observe": _raw_observation} | functions
    counts = {name: argument_count(name, function) for name, function in functions.items()}
    if not functions.keys() & {"observe", "reward"}:
        raise ProgramError("the program defines neither `observe(obs)` nor `reward(step)`")
    if "end_episode" in functions and "reward" not in functions:
        raise ProgramError("`end_episode` belongs in the reward program, beside `reward(step)`")
    if pure:
        functions = {name: require_pure(name, function, trusted) for name, function in functions.items()}
        if "reward" in functions:
            functions["reward"] = forbid_memory_writes(functions["reward"])
    if observing := {name: function for name, function in functions.items() if name in OBSERVATION_HOOKS}:
        history = declared_history(definitions) if any(counts[name] > 1 for name in observing) else 0
        result |= trace_observation(observing, counts, history, interface, episodes, trusted)
    if "reward" in functions:
        if "remember" in functions and "MEMORY" not in definitions:
            raise ProgramError("`remember` needs MEMORY, a dict of the memory's initial values")
        inputs = functions, definitions.get("MEMORY", {}), interface, episodes, trusted
        # Stored programs were exported without `step.progress`, so only a program that reads it gets that input.
        try:
            result |= _trace_reward(*inputs, progress=())
        except ProgressNeeded:
            result |= _trace_reward(*inputs, progress=(np.float32(0),)) | {"reads_progress": True}
    return result


def acting_definitions(definitions: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of an observation program's definitions that a trained policy needs."""
    needed = {name: definitions[name] for name in ("observe", "transform_action", "HISTORY") if name in definitions}
    return {"observe": _raw_observation} | needed


def _raw_observation(obs: Observation) -> jax.Array:
    return obs.vector


def _trace_reward(
    functions: Mapping[str, Any],
    declared_memory: Any,
    interface: Interface,
    episodes: Any,
    trusted: bool,
    progress: tuple[Any, ...],
) -> dict[str, Any]:
    """Export `reward` and `remember` as one function, check it on the episodes, and return its part of the JSON.

    The exported function maps the packed episode memory and a transition's arrays to the terms and the next packed
    memory. The JSON also holds each term's minimum, mean and maximum, and its sum over each episode.

    `end_episode` is exported with the same inputs. `progress` holds an example of that last input, or is empty.
    """
    reward, remember = functions["reward"], functions.get("remember", lambda step: step.memory)
    example = jax.eval_shape(lambda: zero_transitions(interface, ()))
    term_names: list[str] = []

    def next_memory(*inputs: Any) -> Memory:
        return as_memory(remember(as_step(interface, *inputs)), "the result of remember")

    initial = initial_memory(declared_memory, lambda memory: jax.eval_shape(next_memory, example, memory, *progress))

    def step_inputs(words: jax.Array, *arrays: jax.Array) -> tuple[Any, ...]:
        transition, share_done = jax.tree.unflatten(jax.tree.structure((example, progress)), arrays)
        return transition, unpack(words, initial), *share_done

    def flat_reward(*arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs = step_inputs(*arrays)
        terms = as_terms(reward(as_step(interface, *inputs)))
        term_names[:] = terms
        return jnp.stack(list(terms.values())), pack(next_memory(*inputs), initial)

    def flat_end(*arrays: jax.Array) -> jax.Array:
        return as_flag(functions["end_episode"](as_step(interface, *step_inputs(*arrays))), "end_episode")[0] > 0

    initial_words = np.asarray(pack(initial, initial))
    function, exported = export(flat_reward, trusted, initial_words, *flat_inputs(example), *progress)
    entries = [(key, entry.shape, entry.dtype.name) for key, entry in initial.items()]
    result = {"memory": initial_words.tolist(), "memory_entries": entries, "reward": exported}
    if "end_episode" in functions:
        result["end_episode"] = export(flat_end, trusted, initial_words, *flat_inputs(example), *progress)[1]
    if episodes is None:
        return result | {"terms": dict.fromkeys(term_names, (np.nan,) * 3)}
    steps, valid = episodes

    def step(words: Any, arrays: list[Any]) -> tuple[Any, Any]:
        return function(words, *arrays)[::-1]

    # The episodes are tried in turn at the end, the start and the middle of a training.
    shares = np.broadcast_to(np.resize(np.array([1, 0, 0.5], np.float32), len(valid))[:, None], valid.shape)
    by_time = [x.swapaxes(0, 1) for x in (*flat_inputs(steps), *[shares] * len(progress))]
    terms = np.asarray(jax.lax.scan(step, np.tile(initial_words, (len(valid), 1)), by_time)[1]).swapaxes(0, 1)
    sums, terms = np.where(valid[..., None], terms, 0).sum(axis=1).T, terms[checked_steps(valid)]
    ranges = {}
    for name, values in zip(term_names, terms.T.astype(float), strict=True):
        if share := np.mean(~np.isfinite(values)):
            raise ProgramError(f"the term {name!r} is non-finite (NaN or inf) on {share:.2%} of random-action steps")
        ranges[name] = (values.min(), values.mean(), values.max())
    return result | {"terms": ranges, "sums": sums.tolist()}
