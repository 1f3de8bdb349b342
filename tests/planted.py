"""Small tasks in which to plant a case for the search.

The corridor has cells 0 to LENGTH, and starts at 0. In each cell one of three actions leads on, and the others lead
back to the start. The last cell is worth 1. A fourth action digs, which does nothing; a fifth quits, for QUITTING.
"""

from pathlib import Path

import jax
import jax.numpy as jnp

from farl_jax.bundled import bundled
from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

DIG, QUIT = 3, 4
QUITTING = 0.3


def corridor(length, quitting, native=lambda after: 0.0, late_labels=False):
    """With `late_labels`, the gate's flag is raised only at an episode's last step. No episode's labels change."""
    horizon = 4 * length

    def step(state, action, key):
        cell, furthest, t = state
        cell = jnp.where(action >= DIG, cell, jnp.where(action == cell % 3, cell + 1, 0))
        return cell, jnp.maximum(cell, furthest), t + 1

    def feedback(before, action, after):
        arrived, quits = after[0] == length, (action == QUIT) & (before[0] == 0) & quitting
        last = arrived | quits | (after[2] == horizon)
        flags = {"gate": (after[1] >= 2) & (last | (not late_labels)), "end": arrived}
        return Feedback(jnp.float32(native(after)), arrived | quits, arrived + QUITTING * quits, flags, flags)

    return Task(
        goal="Walk to the far end.",
        outcome="worth of the ending",
        horizon=horizon,
        fields=(Field("cell", 0, "the cell's number"), Field("place", range(1, length + 2), "the same, one-hot")),
        actions=Discrete(("a", "b", "c", "dig", "quit")),
        dynamics=Functions(lambda key: (jnp.int32(0),) * 3, step),
        observe=lambda state: jnp.append(state[0], jax.nn.one_hot(state[0], length + 1)),
        feedback=feedback,
        milestones={"gate": "reached cell 2", "end": "reached the last cell"},
    )


def corridor_file(folder, arguments, name="corridor"):
    path = Path(folder) / f"{name}.py"
    path.write_text(f"import planted\n\n\ndef task(access):\n    return planted.corridor({arguments})\n")
    return path


def long_doorkey(folder):
    path = Path(folder) / "long_doorkey.py"
    loaded = f"runpy.run_path({str(bundled('envs') / 'doorkey.py')!r})"
    path.write_text(f"import runpy\n\n\ndef task(access):\n    return {loaded}['task'](access, size=8)\n")
    return path


def search_keys(task, rungs, **keys):
    """One climb of `rungs` with PPO alone, and without sensing or a final training."""
    rungs = [{"promoted": 0, "proposed": 0, "seeds": 1, "episodes": 4} | rung for rung in rungs]
    steps = sum(r["steps"] * r["seeds"] * (r["promoted"] + r["proposed"] + r.get("tests", 0)) for r in rungs)
    budget = {"budget": "smoke", "budget.rungs": rungs, "budget.steps": steps, "budget.sensing.chunks": 0}
    return {"task": task, "learners": ["ppo"], **budget, "budget.final": None, **keys}


def program_files(folder, **sources):
    for name, source in sources.items():
        (Path(folder) / f"{name}.py").write_text(source)
    return [Path(folder) / f"{name}.py" for name in sources]
