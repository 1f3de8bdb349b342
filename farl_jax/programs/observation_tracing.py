"""Traces the functions of an observation program: `observe`, `observe_critic` and `transform_action`."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from farl_jax.programs.contract import CHECK_EPISODES, ProgramError, as_action, as_features
from farl_jax.programs.exporting import checked_steps, export
from farl_jax.programs.past import MAX_HISTORY, PastArrays, as_past, first_past, next_past, recorded_pasts
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.observation import Observation


def declared_history(definitions: Mapping[str, Any]) -> int:
    """Return a program's `HISTORY`, after checking it."""
    history = definitions.get("HISTORY", 0)
    if isinstance(history, bool) or not isinstance(history, numbers.Integral) or not 0 <= int(history) <= MAX_HISTORY:
        raise ProgramError(f"HISTORY must be a whole number from 0 to {MAX_HISTORY}, not {history!r:.50}")
    return int(history)


def on_arrays(name: str, function: Any, count: int, history: int, interface: Interface) -> Callable[..., jax.Array]:
    """Return a hook, which takes `count` arguments, as a function of plain arrays that checks its result.

    Its arguments are the policy's output if it is `transform_action`, the raw observation, and the arrays of a
    `PastArrays` if it takes a past.
    """

    def call(*arrays: jax.Array) -> jax.Array:
        *action, obs = arrays[:-3] if count > 1 else arrays
        past = [as_past(interface, PastArrays(*arrays[-3:]), history)] if count > 1 else []
        result = function(*action, Observation(obs, interface.fields), *past)
        return as_action(result, interface.actions) if action else as_features(result, name)

    return call


def trace_observation(
    functions: Mapping[str, Any],
    counts: Mapping[str, int],
    history: int,
    interface: Interface,
    episodes: Any,
    trusted: bool,
) -> dict[str, Any]:
    """Export the functions, check that they are finite on the episodes, and return their part of the program's JSON.

    `counts` has the number of arguments that each function takes.
    """
    rows, takes_past = max(1, history), [name for name in functions if counts[name] > 1]
    zero = np.zeros((1, interface.size), np.float32)
    example = interface.actions.zero()[None], zero, first_past(interface.actions, zero, rows)
    samples = example if episodes is None else _samples(interface, episodes[0], episodes[1], rows)
    result: dict[str, Any] = {"past_rows": rows, "takes_past": takes_past} if takes_past else {}
    for name, hook in functions.items():
        size = interface.size if name == "observe_critic" else interface.visible
        action, obs, past = samples
        arrays = [*[action] * (name == "transform_action"), obs[:, :size]]
        arrays += past._replace(obs=past.obs[..., :size]) if name in takes_past else ()
        call = on_arrays(name, hook, counts[name], history, interface)
        function, result[name] = export(call, trusted, *(np.zeros(x.shape[1:], x.dtype) for x in arrays))
        if episodes is None:
            shape = jax.eval_shape(function, *arrays).shape
        else:
            shape = (values := np.asarray(jax.jit(function)(*arrays))).shape
            if (nonfinite := np.flatnonzero(~np.isfinite(values).all(axis=0))).size:
                raise ProgramError(
                    f"{name} gives a non-finite value (NaN or inf) at position {nonfinite[0]} on random rollouts"
                )
        if name != "transform_action":
            result["width" if name == "observe" else "critic_width"] = shape[1]
    return result


def _samples(interface: Interface, steps: Any, valid: np.ndarray, rows: int) -> tuple[Any, np.ndarray, PastArrays]:
    """Return the policy's output, the observation and the past, both before and after each checked step."""
    steps, valid = jax.tree.map(lambda x: x[:CHECK_EPISODES], (steps, checked_steps(valid)))
    past = jax.tree.map(lambda x: np.asarray(x)[valid], recorded_pasts(interface.actions, steps, rows))
    action, obs = interface.actions.to_policy(steps.action[valid]), steps.obs[valid]
    later = action, steps.next_obs[valid], jax.jit(next_past)(past, obs, action)
    return jax.tree.map(lambda *x: np.concatenate(x), (action, obs, past), later)
