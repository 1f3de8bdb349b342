"""Resets and steps a group of Gymnasium environments, one after another, and explains their exceptions.

Each member of a Gymnasium vector environment is such a group, so that one message to a process steps many
environments. This module lies outside `tasks` so that those processes do not import JAX.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from farl_jax.errors import UserError
from farl_jax.flattening import Part, as_number, flatten
from farl_jax.library_files import is_library

CLOSING_SECONDS = 2.0  # How long a worker process may take to close its environments, before it is ended anyway.


class Blueprint(NamedTuple):
    """What any process needs to make an environment and to read its results.

    The results of a reset or a step are one float32 vector: the raw observation, the reward, the flags `terminated`
    and `truncated`, and then the numbers in `info`.

    Attributes:
        spec: The environment's entry in Gymnasium's registry.
        parts: How its observation is flattened.
        info_keys: The keys of the numbers in `info`.
    """

    spec: EnvSpec
    parts: tuple[Part, ...]
    info_keys: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The length of the raw observation."""
        return sum(part.width for part in self.parts)

    @property
    def width(self) -> int:
        """The length of a vector of results."""
        return self.size + 3 + len(self.info_keys)

    def reset(self, env: Any, seed: int) -> np.ndarray:
        """Reset an environment, and return its raw observation."""
        returned = env.reset(seed=int(seed))
        if not (isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[1], Mapping | None)):
            raise UserError("`reset` must return (observation, info), as in Gymnasium's API")
        return flatten(self.parts, returned[0])

    def step(self, env: Any, action: Any) -> tuple[np.ndarray, list[float], Mapping[str, Any]]:
        """Step an environment, and return its raw observation, its reward and two flags as numbers, and `info`."""
        if isinstance(action, np.generic):  # A batch's row is a NumPy scalar if the space has no axes.
            action = int(action) if isinstance(action, np.integer) else np.asarray(action)
        obs, reward, terminated, truncated, info = env.step(action)
        numbers = [as_number(reward, "reward"), as_number(terminated, "flag `terminated`")]
        return flatten(self.parts, obs), [*numbers, as_number(truncated, "flag `truncated`")], info or {}


def make_env(spec: EnvSpec | str) -> Any:
    """Make an environment, without the warnings that Gymnasium would repeat for each one."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return gymnasium.make(spec, disable_env_checker=True)


@contextlib.contextmanager
def explain_errors(name: str) -> Iterator[None]:
    """Turn an exception from the environment `name` into a `UserError` that shows it with the user's own line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        # Gymnasium raises some exceptions again from its own code, and then only the cause has the user's line.
        for cause in (error, error.__cause__):
            if cause and (line := users_line(cause)):
                raised = f"{line.filename}, line {line.lineno}, in {line.name}, raised {type(cause).__name__}: {cause}"
                source = f"\n    {line.line}" if line.line else ""
                raise UserError(f"{raised}{source}\nFix the environment {name}, and try it with `check`.") from error
        if isinstance(error, UserError):
            raise UserError(f"in the environment {name}, {error}") from error
        advice = ""
        if "values to unpack (expected 5" in str(error):
            advice = ". Its `step` must return (observation, reward, terminated, truncated, info)"
        raise UserError(f"the environment {name} raised {type(error).__name__}: {error}{advice}") from error


def users_line(error: BaseException) -> traceback.FrameSummary | None:
    """Return the innermost line of a traceback that is in no library, or else in an installed environment's class."""
    own, installed = [], []
    lines = traceback.extract_tb(error.__traceback__)
    for line, (frame, _) in zip(lines, traceback.walk_tb(error.__traceback__), strict=True):
        module = frame.f_globals.get("__name__", "")
        if not is_in_library(line.filename):
            own.append(line)
        elif isinstance(frame.f_locals.get("self"), gymnasium.Env) and not module.startswith(
            ("farl_jax", "gymnasium.core", "gymnasium.wrappers")
        ):
            installed.append(line)
    return next(reversed(own or installed), None)


def is_in_library(filename: str) -> bool:
    """Tell whether a traceback's file is a library's. Frozen and Cython modules have no real path, and count too."""
    return is_library(filename) or filename.startswith("<frozen") or filename.endswith((".pyx", ".pxd"))


class EnvironmentGroup(gymnasium.Env):
    """The environments that serve the rows `index`, `index + stride` and so on of any batch.

    A vector environment reaches it through `call("run", ...)`. Its `step` would not do, because that steps every
    environment, whereas a batch steps only its active rows. An environment is made when its row is first reset.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(1)  # The vector classes need spaces, but none is used.

    def __init__(self, blueprint: Blueprint | None, index: int = 0, stride: int = 1) -> None:
        self.metadata = {"render_modes": []}  # The vector classes write to it, so it must not be the base class's.
        self._blueprint, self._index, self._stride = blueprint, index, stride
        self._envs: dict[int, Any] = {}

    def run(self, resetting: bool, rows: np.ndarray, inputs: np.ndarray) -> np.ndarray | UserError:
        """Reset or step this group's share of `rows`, with a seed or an action from `inputs` for each.

        Returns:
            The results, of shape [share, width]. An error is returned too, since raising it would end a worker process.
        """
        blueprint = self._blueprint
        assert blueprint, "a worker loads its blueprint first"
        share, size = rows % self._stride == self._index, blueprint.size
        results = np.zeros((share.sum(), blueprint.width), np.float32)
        try:
            with explain_errors(blueprint.spec.id):
                for result, row, value in zip(results, rows[share].tolist(), inputs[share], strict=True):
                    if resetting:
                        if row not in self._envs:
                            self._envs[row] = make_env(blueprint.spec)
                        result[:size] = blueprint.reset(self._envs[row], value)
                    else:
                        result[:size], numbers, info = blueprint.step(self._envs[row], value)
                        result[size:] = numbers + [
                            as_number(info.get(k, 0), f"info[{k!r}]") for k in blueprint.info_keys
                        ]
        except UserError as error:
            return error
        return results

    def close(self) -> None:
        """Close the environments."""
        while self._envs:
            with contextlib.suppress(Exception):  # Their results are already in, so nothing is left to fail.
                self._envs.popitem()[1].close()


class Episode(NamedTuple):
    """The start of an episode: its seed, its actions, and after each action the raw observation, reward and flags."""

    seed: int
    actions: np.ndarray
    results: np.ndarray


class WorkerGroup(EnvironmentGroup):
    """A group in a worker process, which ends when the process `owner` does, however that ends."""

    def __init__(self, owner: int, index: int, stride: int) -> None:
        super().__init__(None, index, stride)
        self._in_worker = os.getpid() != owner  # The vector class also makes one in the owner, to read its spaces.
        if self._in_worker:
            os.environ["JAX_PLATFORMS"] = "cpu"  # An environment that uses JAX must leave the accelerator alone.
            for number in (signal.SIGINT, signal.SIGTERM):  # These reach every process, and the owner acts on them.
                signal.signal(number, signal.SIG_IGN)
            threading.Thread(target=_exit_with_owner, daemon=True).start()

    def load(self, pickled_blueprint: bytes, import_path: list[str], episodes: Sequence[Episode]) -> str | None:
        """Load the blueprint, and check that new environments, which take turns, repeat the owner's `episodes`.

        Returns:
            Why this process cannot stand in for the owner, or None if it can.
        """
        sys.path[:] = import_path
        try:
            self._blueprint = pickle.loads(pickled_blueprint)
        except (Exception, SystemExit) as error:
            return f"another process cannot load it ({type(error).__name__}: {error})"
        with EnvironmentGroup(self._blueprint) as trial:
            found = trial.run(True, np.arange(len(episodes)), np.array([episode.seed for episode in episodes]))
            for t in range(max(len(episode.actions) for episode in episodes)):
                if isinstance(found, UserError):
                    break
                rows = [i for i, episode in enumerate(episodes) if t < len(episode.actions)]
                found = trial.run(False, np.array(rows), np.stack([episodes[i].actions[t] for i in rows]))
                expected = np.stack([episodes[i].results[t] for i in rows])
                if isinstance(found, np.ndarray) and not np.array_equal(found[:, : expected.shape[1]], expected, True):
                    return "the same seed and actions give another episode in another process"
        return f"it fails in another process ({str(found).splitlines()[0]})" if isinstance(found, UserError) else None

    def close(self) -> None:
        """Close the environments and end the process, before Gymnasium prints a traceback about the closed pipe."""
        super().close()
        if self._in_worker:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(0)


def _exit_with_owner() -> None:
    """End this process soon after its owner has ended, even if an environment is stuck in a step."""
    if owner := multiprocessing.parent_process():
        owner.join()
        time.sleep(CLOSING_SECONDS)
        os._exit(1)
