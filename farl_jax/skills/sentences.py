"""Embeds sentences with the pretrained encoder all-MiniLM-L6-v2 (Apache 2.0), which it gets from the Hugging Face Hub.

The model is a BERT of six layers, whose outputs are averaged over the tokens. It runs here in JAX, because the library
that was made for it needs PyTorch.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import RunError, UserError

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_LAYERS, _HEADS, _MAX_TOKENS, _BATCH = 6, 12, 128, 64


def embed(sentences: Sequence[str]) -> np.ndarray:
    """Return each sentence's embedding, which has unit length, as an array of shape [sentences, 384]."""
    tokenizer, weights = _download()
    tokens = [tokenizer.encode(sentence, padding=None, truncation=None).ids for sentence in sentences]
    if (length := max(map(len, tokens))) > _MAX_TOKENS:
        raise UserError(f"a wording has {length} tokens, and the sentence encoder takes at most {_MAX_TOKENS}")
    ids = np.full((-(-len(tokens) // _BATCH) * _BATCH, length), -1)
    for row, own in zip(ids, tokens, strict=False):
        row[: len(own)] = own
    return np.concatenate([_bert(weights, batch) for batch in ids.reshape(-1, _BATCH, length)])[: len(tokens)]


def _download() -> tuple[Any, dict[str, jax.Array]]:
    """Return the model's tokenizer and weights. The Hub's client keeps the files in its cache."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.flax import load_file
        from tokenizers import Tokenizer
    except ImportError as error:
        raise UserError(
            f'the backbone vla needs the package {error.name}; in the checkout, run: pip install -e ".[vla]"'
        ) from error
    try:
        tokenizer_file, weights_file = (
            hf_hub_download(MODEL, name) for name in ("tokenizer.json", "model.safetensors")
        )
    except OSError as error:
        raise RunError(f"cannot download {MODEL} from the Hugging Face Hub: {error}") from error
    return Tokenizer.from_file(tokenizer_file).compile(), load_file(weights_file)


@jax.jit
def _bert(weights: dict[str, jax.Array], ids: jax.Array) -> jax.Array:
    """Embed sentences of tokens [batch, length], which are padded with -1."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"][None, None]

    def norm(name: str, x: jax.Array) -> jax.Array:
        scale, bias = (weights[f"{name}.LayerNorm.{part}"][None, None] for part in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=1e-12) * scale + bias

    words, places, kinds = (weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type"))
    x, is_token = norm("embeddings", words[ids] + places[None, : ids.shape[1]] + kinds[None, :1]), ids >= 0
    for layer in (f"encoder.layer.{i}" for i in range(_LAYERS)):
        q, k, v = (
            dense(f"{layer}.attention.self.{name}", x).reshape(*ids.shape, _HEADS, -1)
            for name in ("query", "key", "value")
        )
        attended = jax.nn.dot_product_attention(q, k, v, mask=is_token[:, None, None]).reshape(x.shape)
        x = norm(f"{layer}.attention.output", x + dense(f"{layer}.attention.output.dense", attended))
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    total = jnp.sum(x, axis=1, where=is_token[..., None])
    return total / jnp.linalg.norm(total, axis=1, keepdims=True)
