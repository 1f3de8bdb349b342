"""The `Backbone` interface for the policy that SEES adapts, and the choice among the built-in backbones.

A backbone is a policy that is conditioned on an instruction, and whose layers accept a low-rank adapter (LoRA).
"""

from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any, Literal, Protocol, get_args

import jax
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.references import from_json, instantiate, is_reference, reference_to, to_json
from farl_jax.skills.benchmark import Benchmark
from farl_jax.skills.state_backbones import SmallBackbone
from farl_jax.skills.vla import Vla
from farl_jax.tasks.interface import Actions, Interface

Architecture = Literal["pointer", "vla", "mlp", "transformer"]


class Backbone(Protocol):
    """An instruction-conditioned policy that SEES adapts. It must be a frozen dataclass, which a run can store.

    Its `obs` is the benchmark's observation, of shape [batch, features]. If its class sets `reads_images = True`, `obs`
    is a batch of `Sensors` instead, and the backbone never sees the state.
    """

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        """Encode instructions as the arrays that `init` and `apply` take.

        Args:
            instructions: The instructions of all of the benchmark's atomic tasks, in order, and then their other
                wordings. If the user gives `load_skills` a wording of their own, it comes last.

        Returns:
            An array of shape [instructions, ...].
        """

    def init(self, key: jax.Array, actions: Actions, obs: Any, instruction: jax.Array) -> tuple[Any, Any]:
        """Return the backbone's weights, and the parameters of an adapter that changes nothing.

        Args:
            key: A random key.
            actions: The benchmark's action space.
            obs: The demonstrations' observations. A backbone that reads images gets at most 1,024 of them.
            instruction: The encoded instruction of each frame, of shape [frames, ...].

        Returns:
            Two trees of dicts and lists of arrays. The weights are a dict. If it has an entry `params`, that entry is
            trained on the demonstrations; a backbone that is already pretrained keeps its weights under other names.
        """

    def apply(self, weights: Any, lora: Any, obs: Any, instruction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Run the policy on a batch of observations.

        Args:
            weights: The backbone's weights, in the form in which `init` returns them.
            lora: The adapter's parameters. During behaviour cloning it is an empty dict.
            obs: The observations.
            instruction: The encoded instruction of each observation, of shape [batch, ...].

        Returns:
            The logits of discrete actions or the means of continuous ones, and the features that the termination and
            value heads read, of shape [batch, width] for any width. The former have shape [batch, actions], or else
            [batch, chunk, actions] for a chunk of actions, which are all taken before the next chunk is chosen.
        """


def reads_images(backbone: Any) -> bool:
    """Tell whether a backbone takes `Sensors` in place of the observation."""
    return bool(getattr(backbone, "reads_images", False))


def choose_backbone(choice: Any, benchmark: Benchmark) -> tuple[str, Any]:
    """Return a backbone's name, and the JSON from which `build_backbone` makes it.

    `choice` is `auto`, an `Architecture`, a `Backbone`, or the `package.module:Name` of one.
    """
    if choice == "auto":
        choice = "vla" if benchmark.render else "pointer"
    if isinstance(choice, str) and not is_reference(choice):
        if choice not in get_args(Architecture):
            raise UserError(f"{unknown('backbone', choice, get_args(Architecture))} Or give package.module:Name.")
        name, stored, needs_images = choice, choice, choice == "vla"
    else:
        backbone = instantiate(choice, {}, "backbone", ("encode", "init", "apply"))
        if not (is_dataclass(backbone) and backbone.__hash__):
            raise UserError(f"the backbone {reference_to(type(backbone))} must be a frozen dataclass")
        name, stored, needs_images = reference_to(type(backbone)), to_json(backbone), reads_images(backbone)
    if needs_images and not benchmark.render:
        raise UserError(f"the backbone {name} reads images, and this benchmark has no `render`; rooms_pixels has one")
    return name, stored


def build_backbone(stored: Any, interface: Interface, instructions: Sequence[str]) -> Backbone:
    """Return the backbone that `choose_backbone` described."""
    if stored == "vla":
        return Vla(interface.actions.size)
    return SmallBackbone.of(stored, interface, instructions) if isinstance(stored, str) else from_json(stored)
