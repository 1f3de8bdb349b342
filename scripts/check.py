"""The same as `farl check`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("check", sys.argv[1:]))
