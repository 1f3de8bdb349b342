"""Ctrl-C and SIGTERM end a command promptly, even inside a long compile."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

GRACE_SECONDS = 6.0
FAREWELL = "interrupted; the same command with the same `out` resumes"
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = "\x1b[?25h"


@contextlib.contextmanager
def prompt_exit() -> Iterator[None]:
    """A signal unwinds the command and then ends the process outright, which a run is made to survive.

    Python's own exit would wait for a compile that goes on behind it, or crash in it. And since Python acts on a
    signal only between bytecodes, a thread that hears of it at once ends the process after a grace in any case.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard: list[int] = []

    def unwind(number: int, frame: Any) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    handlers = {number: signal.signal(number, unwind) for number in _STOPS}
    before = signal.set_wakeup_fd(theirs.fileno())
    threading.Thread(target=_watch, args=(ours,), daemon=True).start()
    try:
        yield
    finally:
        if heard:
            _leave(heard[0])
        signal.set_wakeup_fd(before)
        theirs.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _watch(wakeups: socket.socket) -> None:
    with wakeups:
        while heard := wakeups.recv(1):
            if heard[0] in _STOPS:
                time.sleep(GRACE_SECONDS)
                _leave(heard[0])


def _leave(number: int) -> NoReturn:
    with contextlib.suppress(OSError):  # the reader of a pipe may have had the same signal
        os.write(2, f"{_SHOW_CURSOR * sys.stderr.isatty()}{FAREWELL}\n".encode())
    os._exit(128 + number)
