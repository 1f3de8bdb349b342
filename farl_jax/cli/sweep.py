"""Implements `--multirun`, which starts a run for each combination of values through one of Hydra's launchers."""

import importlib.util
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from farl_jax.cli.main import run
from farl_jax.cli.overrides import VERBATIM_KEYS
from farl_jax.errors import RunError, UserError

SLURM_TIMEOUTS = 10  # How many times a job that runs out of time is requeued. The launcher's own default is 0.


def sweep(command: str, arguments: Sequence[str]) -> None:
    """Run `command` once for each combination of the swept keys' values, each in a folder of its own.

    Hydra gets only its own `hydra.*` keys and the swept ones. All other keys reach each run exactly as they were typed.
    """
    hydra_arguments = [argument for argument in arguments if argument.lstrip("+").startswith(("hydra.", "hydra/"))]
    raw_keys = {
        key.lstrip("+"): text for key, _, text in (a.partition("=") for a in arguments if a not in hydra_arguments)
    }
    folder = Path(raw_keys.pop("out", "") or time.strftime("outputs/sweep-%Y%m%d-%H%M%S")).expanduser().resolve()
    # In Hydra's config, `budget.steps` would clash with `budget`, so swept keys get names without dots.
    swept = {key.replace(".", "__"): key for key, text in raw_keys.items() if _is_swept(key, text)}
    fixed = [f"{key}={text}" for key, text in raw_keys.items() if key not in swept.values()]
    if any("submitit" in argument for argument in hydra_arguments) and not importlib.util.find_spec("submitit"):
        raise UserError('this launcher needs Submitit; in the checkout, run: pip install -e ".[slurm]"')
    if "hydra/launcher=submitit_slurm" in hydra_arguments and not any(
        "launcher.max_num_timeout=" in argument for argument in hydra_arguments
    ):
        hydra_arguments.append(f"hydra.launcher.max_num_timeout={SLURM_TIMEOUTS}")

    def job(config: Any) -> None:
        values = [f"{key}={_as_argument(config[name])}" for name, key in swept.items()]
        out = HydraConfig.get().runtime.output_dir
        print(f"{command} {' '.join(values)} out={out}", flush=True)
        if status := run(command, [*fixed, *values, f"out={out}"]):
            raise {2: UserError, 130: KeyboardInterrupt}.get(status, RunError)(f"the run in {out} exited with {status}")

    ConfigStore.instance().store("sweep", {"hydra": {"sweep": {"dir": str(folder).replace("${", r"\${")}}})
    argv = [f"farl {command}", "--multirun", "hydra/job_logging=none", *hydra_arguments]
    argv += [f"+{name}={raw_keys[key]}" for name, key in swept.items()]
    try:  # Hydra reads `sys.argv`. Without HYDRA_FULL_ERROR, it would exit on an error instead of raising it.
        with mock.patch.object(sys, "argv", argv), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            hydra.main(config_path=None, config_name="sweep", version_base="1.3")(job)()
    except HydraException as error:
        raise UserError(str(error).split("\n\nConfig search path")[0]) from error


def _is_swept(key: str, text: str) -> bool:
    """Tell whether a key's text gives several values to sweep. Paths and free text never do, except for `task`."""
    try:
        return (key == "task" or key not in VERBATIM_KEYS) and OverridesParser.create().parse_override(
            f"key={text}"
        ).is_sweep_override()
    except HydraException:
        return False


def _as_argument(value: Any) -> str:
    return "null" if value is None else str(value)
