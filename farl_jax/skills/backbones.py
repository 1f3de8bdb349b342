"""The `Backbone` interface for the policy that SEES adapts, and two small built-in backbones in Flax.

A backbone is a policy that is conditioned on an instruction, and whose layers accept a low-rank adapter (LoRA).
"""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, Protocol, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.learners.networks import matmul
from farl_jax.references import from_json, instantiate, is_reference, reference_to, to_json
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Actions, Interface

Architecture = Literal["mlp", "transformer"]
RANK, ALPHA = 16, 16  # A LoRA has rank RANK, and its output is scaled by ALPHA / RANK.


class Backbone(Protocol):
    """An instruction-conditioned policy that SEES adapts. It must be a frozen dataclass, which a run can store."""

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        """Encode instructions as the arrays that `init` and `apply` take.

        Args:
            instructions: The instructions of all of the benchmark's atomic tasks, in order. It is never a subset.

        Returns:
            An array of shape [instructions, ...].
        """

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array, instruction: jax.Array) -> tuple[Any, Any]:
        """Return the backbone's weights, and the parameters of an adapter that changes nothing.

        Args:
            key: A random key.
            actions: The benchmark's action space.
            obs: The demonstrations' observations, of shape [frames, features].
            instruction: The encoded instruction of each frame, of shape [frames, ...].

        Returns:
            Two trees of dicts and lists of arrays. The weights are a dict. If it has an entry `params`, that entry is
            trained on the demonstrations; a backbone that is already pretrained keeps its weights under other names.
        """

    def apply(self, weights: Any, lora: Any, obs: jax.Array, instruction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Run the policy on a batch of observations.

        Args:
            weights: The backbone's weights, in the form in which `init` returns them.
            lora: The adapter's parameters. During behaviour cloning it is an empty dict.
            obs: Raw observations, of shape [batch, features].
            instruction: The encoded instruction of each observation, of shape [batch, ...].

        Returns:
            The logits of discrete actions or the means of continuous ones, of shape [batch, actions], and the features
            that the termination and value heads read, of shape [batch, width] for any width.
        """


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
        # Shorter fields are padded with the index of a zero that is appended to the observation.
        longest = max(map(len, self.fields))
        index = np.array([indices + (values.shape[1],) * (longest - len(indices)) for indices in self.fields])
        field_values = jnp.pad(values, ((0, 0), (0, 1), (0, 0)))[:, index].reshape(len(values), len(index), -1)
        instruction = nn.Dense(self.width)(bag_of_words)[:, None]
        positions = self.param("places", nn.initializers.normal(1.0), (1, len(index), self.width))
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


@dataclass(frozen=True)
class SmallBackbone:
    """The built-in `Backbone`. It reads the raw observation, and an instruction as a bag of `vocabulary` words."""

    network: nn.Module
    vocabulary: tuple[str, ...]

    @classmethod
    def of(cls, architecture: Architecture, interface: Interface, instructions: Sequence[str]) -> "SmallBackbone":
        """Build a backbone for the task's `interface`, with the words of `instructions` as its vocabulary."""
        fields, actions = tuple(tuple(np.ravel(f.index).tolist()) for f in interface.fields), interface.actions.size
        network = Mlp(actions) if architecture == "mlp" else Transformer(actions, fields)
        return cls(network, tuple(sorted({word for text in instructions for word in words(text)})))

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array, instruction: jax.Array) -> tuple[Any, Any]:
        """Return untrained weights, with the mean and scale of `obs`, and a LoRA that changes nothing."""
        weights = {"centre": obs.mean(axis=0), "scale": 1 / jnp.maximum(obs.std(axis=0), 1e-3)}
        variables = self.network.init(key, _values(weights, obs[:1]), instruction[:1])
        return weights | {"params": variables["params"]}, variables["lora"]

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        return np.array([np.isin(self.vocabulary, words(text)) for text in instructions], np.float32)

    def apply(self, weights: Any, lora: Any, obs: jax.Array, instruction: jax.Array) -> Any:
        """Return the actions' logits or means, and the features for the heads.

        The features include the standardised observation, because a network that is trained only to clone actions loses
        the information that distinguishes a finished state from the step before it.
        """
        values = _values(weights, obs)
        out: Any = self.network.apply({"params": weights["params"], "lora": lora}, values, instruction)
        return out[0], jnp.concatenate([jax.nn.standardize(out[1]), values[..., 0]], axis=1)


def choose_backbone(choice: Any) -> tuple[str, Any]:
    """Return a backbone's name, and the JSON from which `build_backbone` makes it.

    `choice` is `mlp`, `transformer`, a `Backbone`, or the `package.module:Name` of one.
    """
    if isinstance(choice, str) and not is_reference(choice):
        if choice not in get_args(Architecture):
            raise UserError(f"{unknown('backbone', choice, get_args(Architecture))} Or give package.module:Name.")
        return choice, choice
    backbone = instantiate(choice, {}, "backbone", ("encode", "init", "apply"))
    if not (is_dataclass(backbone) and backbone.__hash__):
        raise UserError(f"the backbone {reference_to(type(backbone))} must be a frozen dataclass")
    return reference_to(type(backbone)), to_json(backbone)


def build_backbone(stored: Any, interface: Interface, instructions: Sequence[str]) -> Backbone:
    """Return the backbone that `choose_backbone` described."""
    return SmallBackbone.of(stored, interface, instructions) if isinstance(stored, str) else from_json(stored)  # type: ignore[arg-type]


def _values(weights: Any, obs: jax.Array) -> jax.Array:
    """Return the networks' input [batch, features, 2], which has two encodings of each observed value.

    The first is standardised. The second is magnified around zero, where the offset to an object matters most.
    """
    scale = weights["scale"][None]
    return jnp.stack([jnp.clip((obs - weights["centre"][None]) * scale, -5, 5), jnp.tanh(4 * obs * scale)], axis=-1)
