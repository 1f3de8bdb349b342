"""Ctrl-C and SIGTERM end a command promptly, even inside a long compile. Under Submitit, a job is requeued."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from farl_jax.errors import RunError

GRACE_SECONDS = 6.0
FAREWELL = "interrupted; the same command with the same `out` resumes"
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = "\x1b[?25h"


@contextlib.contextmanager
def prompt_exit() -> Iterator[None]:
    """A signal unwinds the command and then ends the process outright, which a run is made to survive.

    Python's own exit would wait for a compile that goes on behind it, or crash in it. And since Python acts on a
    signal only between bytecodes, a thread that hears of it at once ends the process after a grace in any case.

    In a job that Submitit started, SIGTERM stays with Submitit, which ignores it: Slurm sends it ahead of the signal
    on which Submitit requeues the job. The thread runs Submitit's handler for that one, so no compile delays it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard: list[int] = []

    def unwind(number: int, frame: Any) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    requeues = _submitit_handlers("checkpoint_and_try_requeue")
    stops = [int(number) for number in _STOPS if number not in {*requeues, *_submitit_handlers("bypass")}]
    refusals: list[Exception] = []

    def stop_if_refused(number: int, frame: Any) -> None:
        if refusals:
            raise RunError(f"{str(refusals[0]).rstrip('.')}; the same command with the same `out` resumes")

    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    handlers = {number: signal.signal(number, unwind) for number in stops}
    handlers |= {number: signal.signal(number, stop_if_refused) for number in requeues}
    before = signal.set_wakeup_fd(theirs.fileno())
    threading.Thread(target=_watch, args=(ours, stops, requeues, refusals), daemon=True).start()
    try:
        yield
    finally:
        if heard:
            _leave(heard[0])
        signal.set_wakeup_fd(before)
        theirs.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _submitit_handlers(name: str) -> dict[int, Any]:
    """Return the signals that Submitit's method of this name handles in this process, each with that handler."""
    handlers = {int(number): signal.getsignal(number) for number in signal.valid_signals()}
    return {
        number: handler
        for number, handler in handlers.items()
        if getattr(handler, "__name__", "") == name and handler.__module__.startswith("submitit.")
    }


def _watch(wakeups: socket.socket, stops: list[int], requeues: dict[int, Any], refusals: list[Exception]) -> None:
    with wakeups:
        while heard := wakeups.recv(1):
            if (number := heard[0]) in stops:
                time.sleep(GRACE_SECONDS)
                _leave(number)
            elif number in requeues and not refusals:
                try:
                    requeues[number](number, None)  # It returns only in a job's other tasks, which Slurm ends.
                except SystemExit as requeued:
                    # Unwinding could record a result, which Submitit would take for the end of the job.
                    os._exit(requeued.code if isinstance(requeued.code, int) else 1)
                except Exception as error:  # The job is not requeued, so the main thread must end it with the cause.
                    refusals.append(error)
                    signal.pthread_kill(threading.main_thread().ident or 0, number)


def _leave(number: int) -> NoReturn:
    with contextlib.suppress(OSError):  # the reader of a pipe may have had the same signal
        os.write(2, f"{_SHOW_CURSOR * sys.stderr.isatty()}{FAREWELL}\n".encode())
    os._exit(128 + number)
