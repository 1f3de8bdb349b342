"""The same as `farl search`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("search", sys.argv[1:]))
