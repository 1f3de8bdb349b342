"""The same as `farl compare`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("compare", sys.argv[1:]))
