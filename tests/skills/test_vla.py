"""Images, wordings and the built-in VLA. The tests of the sentence encoder download it from its hub."""

import dataclasses
import itertools
import runpy
import sys
from pathlib import Path

import jax
import lane_pixels
import lane_world
import numpy as np
import pytest

import farl_jax
from farl_jax import UserError
from farl_jax.skills import rounds, sentences
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.wordings import all_texts, encode_wordings

BUDGET = {"pretraining.updates": 500, "pretraining.batch_size": 64, "steps": 4096, "ppo.learning_rate": 0.003}
BUDGET |= {"ppo.envs": 16, "ppo.rollout": 16, "ppo.batch_size": 64}
KEYS = {"budget": "smoke", "rounds": 1, "verbose": False} | {f"budget.{key}": value for key, value in BUDGET.items()}


def test_the_sentence_encoder_agrees_with_the_models_onnx_export_whatever_the_padding():
    """The values are the first of each unit mean of `Xenova/all-MiniLM-L6-v2`'s outputs, under ONNX Runtime."""
    embedded = sentences.embed(["open the red door", "Could you put the Schlüssel into the chest, please?"])
    np.testing.assert_allclose(embedded[:, :3], [[0.05597, -0.01874, -0.06857], [0.03804, 0.07583, -0.0994]], atol=1e-4)
    with pytest.raises(UserError, match="202 tokens, and the sentence encoder takes at most 128"):
        sentences.embed(["key " * 200])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UserError, match=r'needs the package tokenizers; .* pip install -e "\.\[vla\]"'):
        sentences.embed(["go"])


def test_the_vla_practises_on_seen_wordings_is_scored_on_others_and_loads_without_its_encoder(tmp_path, monkeypatch):
    practised, executed, adapt, run = [], [], rounds.adapt, rounds.Executor.run
    monkeypatch.setattr(rounds, "adapt", lambda executor, *rest: practised.append(executor) or adapt(executor, *rest))
    monkeypatch.setattr(rounds.Executor, "run", lambda own, *rest: executed.append(own) or run(own, *rest))
    result = farl_jax.evolve(task=lane_pixels.__file__, out=tmp_path, **KEYS)
    before, after = result["rounds"]
    assert result["settings"]["backbone"] == "vla" and before["seen"] < 0.2 and after["seen"] > 0.7
    texts = sentences.embed([f"{word}{lane_world.POST}" for word in ("", "please ", "kindly ")])
    np.testing.assert_allclose(practised[0].frozen.wordings[1], texts[:2], atol=1e-5)
    np.testing.assert_allclose(executed[-1].frozen.wordings[1], texts[2:], atol=1e-5)
    post_behind = [x[0] for x in load_benchmark(lane_pixels.__file__).sense(np.array([[0.0, 2, 0, 1]]))]
    assert farl_jax.load_skills(tmp_path)(lane_world.POST, post_behind, "go to that post")[0] == lane_world.LEFT
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert farl_jax.load_skills(tmp_path)(lane_world.POST, post_behind)[0] == lane_world.LEFT


def test_each_task_gets_only_its_own_wordings():
    class Numbers:
        def encode(self, texts):
            return np.arange(len(texts))

    flag, post, _ = lane_world.benchmark().atomics
    atomics = [dataclasses.replace(flag, wordings=("a", flag.instruction, "b"), held_out_wordings=("c",)), post]
    assert all_texts(atomics) == [flag.instruction, post.instruction, "a", "b", "c"]
    assert [x.tolist() for x in encode_wordings(Numbers(), atomics)] == [[0, 1], [[0, 2, 3], [1, 1, 1]], [[4], [1]]]
    assert encode_wordings(Numbers(), [flag, post])[1:] == (None, None)


def test_the_picture_of_rooms_hides_nothing_and_its_held_out_verbs_are_new():
    pixels, rooms = load_benchmark("rooms_pixels"), load_benchmark("rooms").definition
    source = runpy.run_path(str(pixels.path))
    bits = {name: 2**i for i, name in enumerate(source["SPRITES"])}
    choices = [(0, bits[name]) for name in ("agent", "table", "book", "ball", "key")]
    places = [(0, bits[name], bits[name] + bits[f"{name}_shut"]) for name in ("chest", "red_door", "blue_door")]
    cells = {sum(chosen) for place in places for chosen in itertools.product(place, *choices)}
    shut = bits["red_door_shut"] | bits["blue_door_shut"]
    cells = {cell for cell in cells if not cell & shut or cell < bits["agent"]}  # Nothing stands in a shut door.
    assert len({source["TILES"][cell].tobytes() for cell in cells}) == len(cells)
    obs = rooms.observe(rooms.dynamics.reset(jax.random.key(0)))
    (image,), (proprioception,) = pixels.sense(obs[None])
    x, y = 5 * obs[:2].astype(int)
    assert image.shape == (30, 70, 3) and image[y + 2, x + 4].tolist() == [1, 1, 1]
    assert proprioception.tolist() == [*obs[:2], 0, 0, 0] and pixels.definition.composites == rooms.composites
    seen_words = set(" ".join(itertools.chain(*source["SENTENCES"].values())).split())
    assert all(set(text.split()) - seen_words for text in itertools.chain(*source["HELD_OUT_SENTENCES"].values()))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('("bell", "behind")', '("bel",)', "unknown proprioception field 'bel'. Did you mean bell"),
        ("8)[..., None]", "8)", r"`render` must return floats of shape \[height, width, channels\], not float32"),
        ("8)[..., None]", "8, dtype='uint8')[..., None]", "not uint8 of shape"),
        ("kindly", "please", "'please walk to the flag' cannot be held out"),
        ('(f"please {a.instruction}",)', '"please"', "must be a tuple of sentences"),
    ],
)
def test_a_mistake_in_a_benchmarks_images_or_wordings_is_named(old, new, cause, tmp_path):
    (path := tmp_path / "mine.py").write_text(Path(lane_pixels.__file__).read_text().replace(old, new))
    with pytest.raises(UserError, match=cause):
        load_benchmark(str(path))
