"""The same as `farl check`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("draft", sys.argv[1:]))
