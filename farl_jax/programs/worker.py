"""The process in which programs run. It reads pickled jobs and answers each with a line of JSON."""

import json
import os
import pickle
import signal
import sys
import traceback
from typing import Any

import jax

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.sandbox import FILENAME, Forbidden, guard_process
from farl_jax.programs.tracing import trace

# Programs are checked in float32. By default, a GPU or TPU would round the inputs of their matrix products.
TRACING_CONFIG = {"jax_check_static_indices": True, "jax_default_matmul_precision": "highest"}
_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "Python's if, and, or, not, min, max and assert cannot act on a traced value; "
        "use jnp.where, &, |, ~, jnp.minimum or jnp.maximum"
    ),
    jax.errors.TracerArrayConversionError: (
        "NumPy cannot take a traced value, as an argument or as an index; use jax.numpy (jnp) and jnp.asarray"
    ),
    jax.errors.TracerIntegerConversionError: (
        "a traced value cannot index a Python list or bound a range; index a jnp array"
    ),
    jax.errors.NonConcreteBooleanIndexError: "a traced mask would make the shape vary; use jnp.where",
    jax.errors.ConcretizationTypeError: (
        "a traced value has no concrete number for float(), int(), .item(), math or a shape; use jnp and .astype"
    ),
}


class OutOfTime(BaseException):
    """Not an `Exception`, so that a program's own handlers let it pass."""


def explain(error: BaseException) -> str:
    """The cause in one short paragraph, with the program's line where it is known."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    line = next((line for name, line in reversed(frames) if name == FILENAME), None)
    if isinstance(error, SyntaxError) and error.filename == FILENAME:
        return str(ProgramError(f"syntax error: {error.msg}", error.lineno))
    text = str(error).split("\n\n")[0].split("\n--")[0].replace(" (normalize_indices=True)", "")[:600]
    if advice := next((advice for kind, advice in _ADVICE.items() if isinstance(error, kind)), None):
        text = advice
    elif isinstance(error, MemoryError):
        text = "the program passed the memory limit"
    elif not isinstance(error, ProgramError | Forbidden | OutOfTime):
        text = f"{type(error).__name__}: {text}"
        if "Observation" in text:
            text += " An observation is not an array; use its .vector."
    return str(ProgramError(text, line))


def serve() -> None:
    # Slurm may send these to every process of a job that goes on running. Dying would count against a program.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for key, value in TRACING_CONFIG.items():
        jax.config.update(key, value)
    jax.numpy.zeros(1).block_until_ready()  # the backend starts while files can still be read
    seconds, interface, steps, valid = pickle.load(sys.stdin.buffer)

    def expire(*_: Any) -> None:
        raise OutOfTime(f"the program passed the time limit of {seconds:g} seconds; is a loop endless?")

    signal.signal(signal.SIGALRM, expire)
    guard_process()
    print("{}", file=replies, flush=True)
    while True:  # until it is killed, or its input closes and `load` raises
        source, role = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            reply = trace(source, role, interface, steps, valid)
        except BaseException as error:
            reply = {"error": explain(error), "spent": isinstance(error, OutOfTime | MemoryError)}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
