"""Reads the state from which `train init=RUN` goes on, and checks that it fits the designs."""

from pathlib import Path

import jax

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.methods.callbacks import Callback
from farl_jax.population.snapshot import Snapshot
from farl_jax.runs.champion import find_champion_folder, read_design, read_interface, require_same_inputs, seed_policy
from farl_jax.runs.learner_states import starting_state
from farl_jax.tasks.digests import value_digest
from farl_jax.tasks.task import LoadedTask

# The hyperparameters on which the meaning of a network's weights depends.
_NETWORK_SETTINGS = ("hidden", "activation", "network", "layer_norm", "normalize_observations")


def initial_state(run: Path, task: LoadedTask, designs: list[Design], callback: Callback) -> tuple[Snapshot, str]:
    """Return the state of a run's delivered policy, and a digest by which a resumed training recognises it."""
    folder = find_champion_folder(run)
    source, settings = read_design(folder, ("observation",))
    require_same_inputs(folder, read_interface(folder)[0], task.interface)
    for design in designs:
        if type(design.learner) is not type(source.learner):
            raise UserError(f"the policy in {run} is {source.learner.name}'s, so `init` needs that learner")
        if design.observation != source.observation:
            raise UserError(f"`init` needs the observation program of {run}, since its policy reads those features")
        for name in _NETWORK_SETTINGS:
            if (own := getattr(source.learner, name, None)) != getattr(design.learner, name, None):
                raise UserError(f"the policy in {run} has learner.{name}={own}, which `init` cannot change")
    policy, _ = seed_policy(folder, settings)
    snapshot, has_critics = starting_state(folder, policy)
    if not has_critics:
        callback.on_message(f"{run} has no stored critic, so its policy may get worse before it gets better", "warning")
    return snapshot, value_digest(jax.tree.leaves(policy))
