"""The same as `farl report`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("report", sys.argv[1:]))
