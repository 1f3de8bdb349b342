"""Makes Ctrl-C and SIGTERM end a command promptly, even during a long compile.

In a Slurm job that Submitit started, it also makes sure that the job is requeued in time.
"""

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

GRACE_SECONDS = 6.0  # How long a command may take to unwind after a signal, before the process is ended anyway.
INTERRUPTED_MESSAGE = "interrupted; the same command with the same `out` resumes"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = "\x1b[?25h"  # The terminal code that restores the cursor, which the progress display hides.


@contextlib.contextmanager
def exit_on_signal() -> Iterator[None]:
    """Within this context, make SIGINT and SIGTERM unwind the command and then end the process with `os._exit`.

    A run is designed to survive such an exit. Python's normal exit would wait for a compile that is still running in
    the background, or crash in it. Python also runs signal handlers only between bytecodes, so a watcher thread is
    woken by the signal at once, and ends the process after `GRACE_SECONDS` even if the main thread is still busy.

    In a job that Submitit started, SIGTERM is left to Submitit, which ignores it, because Slurm sends it before the
    signal on which Submitit requeues the job. The watcher thread calls Submitit's handler for that second signal, so
    that no compile delays the requeue.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def unwind(number: int, frame: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    requeue_handlers = _submitit_handlers("checkpoint_and_try_requeue")
    stop_signals = [
        int(number) for number in _STOP_SIGNALS if number not in {*requeue_handlers, *_submitit_handlers("bypass")}
    ]
    requeue_errors: list[Exception] = []

    def raise_requeue_error(number: int, frame: Any) -> None:
        if requeue_errors:
            raise RunError(f"{str(requeue_errors[0]).rstrip('.')}; the same command with the same `out` resumes")

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous_handlers = {number: signal.signal(number, unwind) for number in stop_signals}
    previous_handlers |= {number: signal.signal(number, raise_requeue_error) for number in requeue_handlers}
    previous_wakeup_fd = signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_watch, args=(reader, stop_signals, requeue_handlers, requeue_errors), daemon=True).start()
    try:
        yield
    finally:
        if received:
            _exit_now(received[0])
        signal.set_wakeup_fd(previous_wakeup_fd)
        writer.close()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _submitit_handlers(name: str) -> dict[int, Any]:
    """Return the signal handlers, by signal number, that are Submitit's method `name`."""
    handlers = {int(number): signal.getsignal(number) for number in signal.valid_signals()}
    return {
        number: handler
        for number, handler in handlers.items()
        if getattr(handler, "__name__", "") == name and handler.__module__.startswith("submitit.")
    }


def _watch(
    wakeups: socket.socket, stop_signals: list[int], requeue_handlers: dict[int, Any], requeue_errors: list[Exception]
) -> None:
    """Read signal numbers from the `wakeups` socket in a thread, and end the process or requeue the job."""
    with wakeups:
        while received := wakeups.recv(1):
            if (number := received[0]) in stop_signals:
                time.sleep(GRACE_SECONDS)
                _exit_now(number)
            elif number in requeue_handlers and not requeue_errors:
                try:
                    requeue_handlers[number](number, None)  # Returns only in tasks other than 0, which Slurm ends.
                except SystemExit as requeued:
                    # Unwinding could record a result, which Submitit would take for the end of the job.
                    os._exit(requeued.code if isinstance(requeued.code, int) else 1)
                except Exception as error:  # The job is not requeued, so the main thread must end it with the cause.
                    requeue_errors.append(error)
                    signal.pthread_kill(threading.main_thread().ident or 0, number)


def _exit_now(number: int) -> NoReturn:
    """Print how to resume, and end the process without clean-up, with the exit status for signal `number`."""
    with contextlib.suppress(OSError):  # If stderr is a pipe, the same signal may have ended its reader.
        os.write(2, f"{_SHOW_CURSOR * sys.stderr.isatty()}{INTERRUPTED_MESSAGE}\n".encode())
    os._exit(128 + number)
