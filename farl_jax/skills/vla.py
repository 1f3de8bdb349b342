"""The built-in vision-language-action backbone, which reads an image, proprioception and a sentence in free wording.

The sentence goes through a frozen pretrained encoder. Everything else is cloned from the demonstrations: the image
becomes keypoints by a spatial softmax (Levine et al., 2016), and the sentence points at those that matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.skills.benchmark import Sensors
from farl_jax.skills.lora import init_lora, merge_lora
from farl_jax.skills.pointer import ADAPTED_LAYERS, PointerPolicy
from farl_jax.skills.sentences import embed
from farl_jax.tasks.interface import Actions


class Keypoints(nn.Module):
    """Finds `count` points in an image, which it reads in squares of `patch` pixels a side."""

    count: int = 16
    patch: int = 5
    width: int = 32

    @nn.compact
    def __call__(self, image: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the points' places, in patches from the centre, and their looks, both [batch, count, 2]."""
        image = jnp.pad(image, ((0, 0), (0, -image.shape[1] % self.patch), (0, -image.shape[2] % self.patch), (0, 0)))
        batch, rows, columns = len(image), image.shape[1] // self.patch, image.shape[2] // self.patch
        patches = image.reshape(batch, rows, self.patch, columns, -1).swapaxes(2, 3).reshape(batch, rows * columns, -1)
        hidden = nn.relu(nn.Dense(self.width)(patches))
        attention = nn.softmax(nn.Dense(self.count)(hidden), axis=1)
        grid = np.mgrid[:rows, :columns].reshape(2, -1).T - (np.array([[rows, columns]]) - 1) / 2
        looks = jnp.einsum("bpk,bpd->bkd", attention, nn.Dense(2)(hidden))
        return jnp.einsum("bpk,pd->bkd", attention, grid), looks


class VlaNetwork(nn.Module):
    """A `PointerPolicy` whose items are an image's keypoints, each as an offset from where the robot is."""

    actions: int

    @nn.compact
    def __call__(self, obs: Sensors, sentence: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map standardised sensors and embeddings [batch, 384] to action outputs and features."""
        places, looks = Keypoints()(obs.image)
        offsets = places - nn.Dense(2)(obs.proprioception)[:, None]
        items = jnp.concatenate([offsets / 4, jnp.tanh(offsets), looks], axis=-1)
        scene = jnp.concatenate([items.reshape(len(items), -1), obs.proprioception], axis=1)
        instruction = nn.relu(nn.Dense(32)(sentence))
        outputs, features = PointerPolicy(self.actions)(items, scene, instruction)
        return outputs, jnp.concatenate([jax.nn.standardize(features), scene], axis=1)


@dataclass(frozen=True)
class Vla:
    """The `Backbone` that is named `vla`. `actions` is the number of action outputs."""

    actions: int
    reads_images: ClassVar[bool] = True

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        return embed(instructions)

    def init(self, key: jax.Array, actions: Actions, obs: Sensors, instruction: jax.Array) -> tuple[Any, Any]:
        """Return untrained weights, with the statistics of the inputs, and a LoRA that changes nothing."""
        inputs = {"proprioception": obs.proprioception, "sentence": instruction}
        weights = {name: {"mean": x.mean(axis=0), "sd": x.std(axis=0) + 1e-2} for name, x in inputs.items()}
        params_key, lora_key = jax.random.split(key)
        params = VlaNetwork(self.actions).init(params_key, *_standardised(weights, obs, instruction))["params"]
        return weights | {"params": params}, init_lora(lora_key, params, ADAPTED_LAYERS)

    def apply(self, weights: Any, lora: Any, obs: Sensors, instruction: jax.Array) -> Any:
        variables = {"params": merge_lora(weights["params"], lora)}
        return VlaNetwork(self.actions).apply(variables, *_standardised(weights, obs, instruction))


def _standardised(weights: Any, obs: Sensors, sentence: jax.Array) -> tuple[Sensors, jax.Array]:
    def standardised(name: str, x: jax.Array) -> Any:
        return (x - weights[name]["mean"][None]) / weights[name]["sd"][None]

    return Sensors(obs.image, standardised("proprioception", obs.proprioception)), standardised("sentence", sentence)
