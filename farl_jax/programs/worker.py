"""The worker process, which runs untrusted programs in order to trace them.

`Checker` starts it. It reads pickled jobs from its standard input, and answers each with one line of JSON.
"""

import json
import os
import pickle
import signal
import sys
import traceback
from typing import Any

import jax

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.purity import USE_MEMORY
from farl_jax.programs.sandbox import FILENAME, Forbidden, guard_process
from farl_jax.programs.tracing import trace

# Programs are checked in float32. By default, a GPU or TPU would round the inputs of their matrix products.
TRACING_CONFIG = {"jax_check_static_indices": True, "jax_default_matmul_precision": "highest"}
# These messages replace those of JAX's tracing errors, and tell the program's author what to write instead.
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
    jax.errors.UnexpectedTracerError: f"a traced value was kept in Python state from an earlier call. {USE_MEMORY}",
    jax.errors.NonConcreteBooleanIndexError: "a traced mask would make the shape vary; use jnp.where",
    jax.errors.ConcretizationTypeError: (
        "a traced value has no concrete number for float(), int(), .item(), math or a shape; use jnp and .astype"
    ),
}


class OutOfTime(BaseException):
    """Raised at a program's time limit. It is not an `Exception`, so a program's `except Exception` cannot catch it."""


def explain_error(error: BaseException) -> str:
    """Describe an error in one short paragraph, with the program's line number if that is known."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    line = next((line for name, line in reversed(frames) if name == FILENAME), None)
    if isinstance(error, SyntaxError) and error.filename == FILENAME:
        return str(ProgramError(f"syntax error: {error.msg}", error.lineno))
    text = str(error).split("\n\n")[0].split("\n--")[0].replace(" (normalize_indices=True)", "")[:600]
    if advice := next((advice for kind, advice in _ADVICE.items() if isinstance(error, kind)), None):
        text = advice
    elif isinstance(error, MemoryError):
        text = "the program exceeded the memory limit"
    elif not isinstance(error, ProgramError | Forbidden | OutOfTime):
        text = f"{type(error).__name__}: {text}"
        if "Observation" in text:
            text += " An observation is not an array; use its .vector."
    return str(ProgramError(text, line))


def serve() -> None:
    """Read the setup from the standard input, then trace one program per job until the process ends.

    A failed job's reply has the keys `error` and `spent`. `spent` is true if the program ran out of time or RAM, and
    tells the `Checker` to replace this worker.
    """
    # Slurm may send these signals to every process of a job that then keeps running. If the worker died of one, the
    # program that it was tracing would be blamed.
    for signal_number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(signal_number, signal.SIG_IGN)
    # Keep the real standard output for replies, and send anything else that is printed to the standard error.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for key, value in TRACING_CONFIG.items():
        jax.config.update(key, value)
    jax.numpy.zeros(1).block_until_ready()  # Start JAX's backend before `guard_process` blocks access to files.
    seconds, interface, steps, valid = pickle.load(sys.stdin.buffer)

    def expire(*_: Any) -> None:
        raise OutOfTime(f"the program exceeded the time limit of {seconds:g} seconds; is a loop very long?")

    signal.signal(signal.SIGALRM, expire)
    guard_process()
    print("{}", file=replies, flush=True)  # An empty reply says that the worker is ready.
    while True:  # The loop ends when the worker is killed, or when its input closes and `pickle.load` raises.
        source, role, pure = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            reply = trace(source, role, pure, interface, steps, valid)
        except BaseException as error:
            reply = {"error": explain_error(error), "spent": isinstance(error, OutOfTime | MemoryError)}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
