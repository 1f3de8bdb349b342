"""Stops MuJoCo from leaving a MUJOCO_LOG.TXT in the working folder."""

import mujoco

_DEFAULT_FILE = "MUJOCO_LOG.TXT"


def disable_default_log_file() -> None:
    """Turn off MuJoCo's default log file for this process. Its warnings still go to the terminal.

    A warning handler that the caller has installed, and a log file that the caller has chosen, stay as they are.
    Modules that use MuJoCo call this as they are imported, so that it also takes effect in worker processes.
    """
    config = mujoco.MjLogConfig.get()
    if config.logfile == _DEFAULT_FILE:
        config.logto_file = False
        config.set()
