"""Ctrl-C and SIGTERM end a command promptly, even inside a long compile."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

GRACE_SECONDS = 6.0
FAREWELL = "interrupted; the same command with the same `out` resumes"
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = "\x1b[?25h"


class Terminated(KeyboardInterrupt):
    """SIGTERM."""


@contextlib.contextmanager
def prompt_exit() -> Iterator[None]:
    """Python acts on a signal only between bytecodes, and waits for compiling threads at exit.

    So a thread that hears of the signal at once ends the process after a grace. A run is made to survive that.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    handlers = {number: signal.signal(number, _raise) for number in _STOPS}
    before = signal.set_wakeup_fd(theirs.fileno())
    threading.Thread(target=_watch, args=(ours,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        theirs.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _raise(number: int, frame: Any) -> None:
    raise Terminated if number == signal.SIGTERM else KeyboardInterrupt


def _watch(wakeups: socket.socket) -> None:
    with wakeups:
        while heard := wakeups.recv(1):
            if heard[0] in _STOPS:
                time.sleep(GRACE_SECONDS)
                os.write(2, f"{_SHOW_CURSOR * sys.stderr.isatty()}{FAREWELL}\n".encode())
                os._exit(128 + heard[0])
