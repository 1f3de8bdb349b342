"""Stores, caches and loads pretrained backbones, for `pretrain`, `evolve` and `load_skills`."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import platformdirs

from farl_jax.runs.arrays import load_arrays, pack_arrays, stored_path, unpack_arrays
from farl_jax.runs.damage import reading
from farl_jax.runs.files import write_atomically
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.skills.backbones import build_backbone, reads_images
from farl_jax.skills.benchmark import Sensors
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.policy import FrozenBackbone
from farl_jax.skills.pretraining import Pretrained, pretrain
from farl_jax.skills.settings import Pretraining
from farl_jax.skills.wordings import all_texts
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.sources import digest_of

BACKBONE_FILE = "backbone.npz"  # The name of the backbone's file in a run's folder.
# The text of these files is part of the cache key, so a change to any of them invalidates the cache.
_PRETRAINING_SOURCES = (
    *("backbones.py", "demonstrations.py", "lora.py", "policy.py", "pretraining.py", "wordings.py"),
    *("pointer.py", "sentences.py", "state_backbones.py", "vla.py"),
)


class StoredBackbone(NamedTuple):
    """The contents of a backbone's file: the pretrained policy, and its benchmark's interface and atomic tasks.

    `texts` has all that the backbone was asked to encode, and `sensor_shapes` is None unless it reads images.
    """

    pretrained: Pretrained
    interface: Interface
    instructions: list[str]
    texts: list[str]
    sensor_shapes: Sensors | None


def pretrained_backbone(
    benchmark: LoadedBenchmark, backbone: Any, settings: Pretraining, say: Callable[[str], None]
) -> bytes:
    """Return the contents of a pretrained backbone's file, from the cache or else by pretraining it.

    `backbone` is the JSON from `choose_backbone`, and `say` is called with progress messages. Only built-in backbones
    are cached, because a change to the code of a user's backbone could not be detected.
    """
    env, instructions = benchmark.env, benchmark.definition.instructions
    path = cache_path(benchmark, backbone, settings) if isinstance(backbone, str) else None
    if path and path.is_file():
        with contextlib.suppress(zipfile.BadZipFile):
            unpack_arrays(contents := path.read_bytes())
            return contents
        say(f"the cached backbone {path} is damaged, and will be replaced")
    name = backbone if path else "backbone"
    say(f"pretraining the {name} on {settings.demonstrations} demonstrations of each atomic task")
    frozen, base, frames, random_obs, held_out = pretrain(
        benchmark, build_backbone(backbone, env.interface, instructions), settings
    )
    metadata = json.dumps([FORMAT, backbone, dataclasses.asdict(env.interface), instructions])
    arrays = {"weights": frozen.weights, "base": base, "frames": frames._asdict(), "wandering": random_obs}
    # With the encodings stored, loading a run needs no sentence encoder.
    arrays["encoded"] = {"instructions": frozen.instructions, "wordings": frozen.wordings, "held_out": held_out}
    shapes = [x.shape[1:] for x in jax.eval_shape(frozen.sense, frames.obs[:1])] if frozen.sense else None
    inputs = json.dumps([all_texts(benchmark.definition.atomics), shapes])
    contents = pack_arrays({"about": metadata, "inputs": inputs, **arrays})
    if path:
        write_atomically(path, contents)
    return contents


def cache_path(benchmark: LoadedBenchmark, architecture: str, settings: Pretraining) -> Path:
    """Return the file in the user's cache for this pretraining of a built-in backbone."""
    env, sources = (
        benchmark.env,
        [Path(__file__).with_name(name).read_text(encoding="utf-8") for name in _PRETRAINING_SOURCES],
    )
    digest = digest_of(repr([env.digest, env.physics, settings, sources]).encode())
    return Path(platformdirs.user_cache_dir("farl-jax"), "backbones", f"{env.name}-{architecture}-{digest}.npz")


def load_backbone(path: Path, benchmark: LoadedBenchmark | None = None) -> StoredBackbone:
    """Read a file whose contents came from `pretrained_backbone`, and rebuild the backbone.

    A backbone that reads images needs its `benchmark` to draw them. Without it, the caller must give it `Sensors`.
    """
    with reading(stored_path(path)):
        stored = load_arrays(path)
        version, *metadata = json.loads(str(stored["about"]))
        check_format(version, path)
        architecture, interface_json, instructions = metadata
        interface, weights = Interface.from_json(interface_json), stored["weights"]
        pretraining = stored["base"], Frames(**stored["frames"]), stored["wandering"]
        texts, shapes = json.loads(str(stored["inputs"])) if "inputs" in stored else (instructions, None)
    backbone = build_backbone(architecture, interface, instructions)
    encoded = stored.get("encoded") or {"instructions": backbone.encode(instructions)}  # Format 1 stores none.
    sense = benchmark.sense if benchmark and reads_images(backbone) else None
    frozen = FrozenBackbone(backbone, weights, encoded["instructions"], encoded.get("wordings"), sense)
    pretrained = Pretrained(frozen, *pretraining, encoded.get("held_out"))
    return StoredBackbone(pretrained, interface, instructions, texts, shapes and Sensors._make(map(tuple, shapes)))
