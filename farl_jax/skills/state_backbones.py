"""The built-in backbones `pointer`, `mlp` and `transformer`, which read the state vector and a bag of words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.learners.networks import matmul
from farl_jax.skills.lora import init_lora, merge_lora
from farl_jax.skills.pointer import ADAPTED_LAYERS, PointerPolicy
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Actions, Interface

RANK, ALPHA = 16, 16  # A LoRA has rank RANK, and its output is scaled by ALPHA / RANK.


class Linear(nn.Module):
    """A dense layer of `size` outputs with a LoRA: x (W + (ALPHA / RANK) A B) + b.

    A and B are in the Flax collection `lora`. If that is empty, the layer computes x W + b.
    """

    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, initialiser = x.reshape(-1, x.shape[-1]), nn.initializers.lecun_normal()
        y = matmul(rows, self.param("w", initialiser, (x.shape[-1], self.size)))
        if self.is_initializing() or self.has_variable("lora", "a"):
            a = self.variable("lora", "a", lambda: initialiser(self.make_rng("params"), (x.shape[-1], RANK)))
            b = self.variable("lora", "b", jnp.zeros, (RANK, self.size))
            y += ALPHA / RANK * matmul(matmul(rows, a.value), b.value)
        return (y + self.param("b", nn.initializers.zeros, (self.size,))[None]).reshape(*x.shape[:-1], self.size)


class Mlp(nn.Module):
    """A residual MLP policy whose input and first layer are modulated by the instruction (FiLM, Perez et al., 2018)."""

    actions: int
    width: int = 128

    @nn.compact
    def __call__(self, values: jax.Array, bag_of_words: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map `values` [batch, features, 2] and `bag_of_words` [batch, words] to action outputs and features."""
        x, instruction = values.reshape(len(values), -1), nn.relu(nn.Dense(32)(bag_of_words))
        x = Linear(self.width)(x * nn.sigmoid(nn.Dense(x.shape[-1])(instruction)) * 2)
        x = nn.relu(x * (1 + nn.Dense(self.width)(instruction)) + nn.Dense(self.width)(instruction))
        x += nn.relu(Linear(self.width)(x))
        x += nn.relu(Linear(self.width)(x))
        return Linear(self.actions)(x), x


class Transformer(nn.Module):
    """A transformer policy with one token for each observation field and one for the instruction.

    The outputs are read from the instruction's token, which attends to all tokens, so the last layer computes only that
    one. `fields` has each field's indices in the observation.
    """

    actions: int
    fields: tuple[tuple[int, ...], ...]
    width: int = 48
    heads: int = 4
    layers: int = 2

    @nn.compact
    def __call__(self, values: jax.Array, bag_of_words: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map `values` [batch, features, 2] and `bag_of_words` [batch, words] to action outputs and features."""
        field_values = _by_field(values, self.fields)
        instruction = nn.Dense(self.width)(bag_of_words)[:, None]
        positions = self.param("places", nn.initializers.normal(1.0), (1, len(self.fields), self.width))
        x = jnp.concatenate([instruction, Linear(self.width)(field_values) + positions], axis=1)
        for layer in range(self.layers):
            normed, query_count = nn.LayerNorm()(x), 1 if layer == self.layers - 1 else None
            x = x[:, :query_count] + Linear(self.width)(self._attention(normed[:, :query_count], normed))
            x += Linear(self.width)(nn.relu(Linear(2 * self.width)(nn.LayerNorm()(x))))
        features = nn.relu(Linear(2 * self.width)(nn.LayerNorm()(x[:, 0])))
        return Linear(self.actions)(features), features

    def _attention(self, queries: jax.Array, tokens: jax.Array) -> jax.Array:
        q, k, v = (Linear(self.width)(x).reshape(*x.shape[:2], self.heads, -1) for x in (queries, tokens, tokens))
        return nn.dot_product_attention(q, k, v).reshape(queries.shape)


class FieldPointer(nn.Module):
    """A `PointerPolicy` whose items are the observation's fields. `fields` has each one's indices."""

    actions: int
    fields: tuple[tuple[int, ...], ...]

    @nn.compact
    def __call__(self, values: jax.Array, bag_of_words: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map `values` [batch, features, 2] and `bag_of_words` [batch, words] to action outputs and features."""
        scene, instruction = values.reshape(len(values), -1), nn.relu(nn.Dense(32)(bag_of_words))
        return PointerPolicy(self.actions)(_by_field(values, self.fields), scene, instruction)


@dataclass(frozen=True)
class SmallBackbone:
    """A `Backbone` that reads the raw observation, and an instruction as a bag of `vocabulary` words."""

    network: nn.Module
    vocabulary: tuple[str, ...]

    @classmethod
    def of(cls, architecture: str, interface: Interface, instructions: Sequence[str]) -> "SmallBackbone":
        """Build a backbone for the task's `interface`, with the words of `instructions` as its vocabulary."""
        fields, actions = tuple(tuple(np.ravel(f.index).tolist()) for f in interface.fields), interface.actions.size
        networks = {
            "pointer": FieldPointer(actions, fields),
            "mlp": Mlp(actions),
            "transformer": Transformer(actions, fields),
        }
        return cls(networks[architecture], tuple(sorted({word for text in instructions for word in words(text)})))

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array, instruction: jax.Array) -> tuple[Any, Any]:
        """Return untrained weights, with the mean and scale of `obs`, and a LoRA that changes nothing."""
        weights = {"centre": obs.mean(axis=0), "scale": 1 / jnp.maximum(obs.std(axis=0), 1e-3)}
        variables = self.network.init(key, _values(weights, obs[:1]), instruction[:1])
        # The layers of the MLP and the transformer have their own LoRA, in the form in which runs have stored it.
        lora = variables.get("lora") or init_lora(jax.random.fold_in(key, 1), variables["params"], ADAPTED_LAYERS, RANK)
        return weights | {"params": variables["params"]}, lora

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        return np.array([np.isin(self.vocabulary, words(text)) for text in instructions], np.float32)

    def apply(self, weights: Any, lora: Any, obs: jax.Array, instruction: jax.Array) -> Any:
        """Return the actions' logits or means, and the features for the heads.

        The features include the standardised observation, because a network that is trained only to clone actions loses
        the information that distinguishes a finished state from the step before it.
        """
        values = _values(weights, obs)
        variables = {"params": weights["params"], "lora": lora}
        if isinstance(self.network, FieldPointer):
            variables = {"params": merge_lora(weights["params"], lora)}
        out: Any = self.network.apply(variables, values, instruction)
        return out[0], jnp.concatenate([jax.nn.standardize(out[1]), values[..., 0]], axis=1)


def _values(weights: Any, obs: jax.Array) -> jax.Array:
    """Return the networks' input [batch, features, 2], which has two encodings of each observed value.

    The first is standardised. The second is magnified around zero, where the offset to an object matters most.
    """
    scale = weights["scale"][None]
    return jnp.stack([jnp.clip((obs - weights["centre"][None]) * scale, -5, 5), jnp.tanh(4 * obs * scale)], axis=-1)


def _by_field(values: jax.Array, fields: tuple[tuple[int, ...], ...]) -> jax.Array:
    """Group `values` [batch, features, 2] as [batch, fields, width], with zeros after those of the shorter fields."""
    longest = max(map(len, fields))
    index = np.array([indices + (values.shape[1],) * (longest - len(indices)) for indices in fields])
    return jnp.pad(values, ((0, 0), (0, 1), (0, 0)))[:, index].reshape(len(values), len(index), -1)
