"""`--multirun`: a run for each combination of values, through one of Hydra's launchers."""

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
from farl_jax.cli.overrides import AS_TYPED
from farl_jax.errors import RunError, UserError

SLURM_TIMEOUTS = 10  # how often a job that runs out of time is requeued; the launcher's own default is never


def sweep(command: str, arguments: Sequence[str]) -> None:
    """Hydra sees its own keys and the swept ones. The rest reach each run as they were typed."""
    own = [argument for argument in arguments if argument.lstrip("+").startswith(("hydra.", "hydra/"))]
    given = {key.lstrip("+"): text for key, _, text in (a.partition("=") for a in arguments if a not in own)}
    folder = Path(given.pop("out", "") or time.strftime("outputs/sweep-%Y%m%d-%H%M%S")).expanduser().resolve()
    # A dotted key would clash with its group's, as `budget.steps` does with `budget`.
    swept = {key.replace(".", "__"): key for key, text in given.items() if _is_swept(key, text)}
    fixed = [f"{key}={text}" for key, text in given.items() if key not in swept.values()]
    if any("submitit" in argument for argument in own) and not importlib.util.find_spec("submitit"):
        raise UserError('this launcher needs Submitit; in the checkout, run: pip install -e ".[slurm]"')
    if "hydra/launcher=submitit_slurm" in own and not any("launcher.max_num_timeout=" in argument for argument in own):
        own.append(f"hydra.launcher.max_num_timeout={SLURM_TIMEOUTS}")

    def job(config: Any) -> None:
        values = [f"{key}={_typed(config[name])}" for name, key in swept.items()]
        out = HydraConfig.get().runtime.output_dir
        print(f"{command} {' '.join(values)} out={out}", flush=True)
        if status := run(command, [*fixed, *values, f"out={out}"]):
            raise {2: UserError, 130: KeyboardInterrupt}.get(status, RunError)(f"the run in {out} exited with {status}")

    ConfigStore.instance().store("sweep", {"hydra": {"sweep": {"dir": str(folder).replace("${", r"\${")}}})
    line = [f"farl {command}", "--multirun", "hydra/job_logging=none", *own]
    line += [f"+{name}={given[key]}" for name, key in swept.items()]
    try:  # Hydra reads the process's own arguments, and without the variable it exits on any error
        with mock.patch.object(sys, "argv", line), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            hydra.main(config_path=None, config_name="sweep", version_base="1.3")(job)()
    except HydraException as error:
        raise UserError(str(error).split("\n\nConfig search path")[0]) from error


def _is_swept(key: str, text: str) -> bool:
    try:
        return (key == "task" or key not in AS_TYPED) and OverridesParser.create().parse_override(
            f"key={text}"
        ).is_sweep_override()
    except HydraException:
        return False


def _typed(value: Any) -> str:
    return "null" if value is None else str(value)
