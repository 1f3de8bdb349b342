"""Draws the PNG images that go with an LLM's prompt: a strip of an episode's frames, and a design's learning curves."""

import io
import math

from PIL import Image, ImageSequence

from farl_jax.programs.contract import is_summed
from farl_jax.runs.entries import Entry

STRIP_FRAMES = 8
_COLUMNS, _FRAME = 4, (360, 240)
_MAX_TERMS = 10


def frame_strip(film: bytes) -> bytes:
    """Lay out the frames of an animated image in rows, in reading order."""
    frames = [frame.convert("RGB").resize(_FRAME) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(film)))]
    strip = Image.new("RGB", (_COLUMNS * _FRAME[0], math.ceil(len(frames) / _COLUMNS) * _FRAME[1]))
    for i, frame in enumerate(frames):
        strip.paste(frame, (i % _COLUMNS * _FRAME[0], i // _COLUMNS * _FRAME[1]))
    strip.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def curves_picture(entry: Entry) -> bytes:
    """Plot the outcome and the length of each seed's training episodes, and the first seed's largest weighted terms."""
    from matplotlib.figure import Figure  # It is slow to import.

    figure = Figure((11, 3.2), dpi=100, layout="constrained")
    outcomes, lengths, terms = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))
    for result in entry.results[:8]:
        points = [point for point in result.curve if point.episodes]
        outcomes.plot([point.steps for point in points], [point.outcome for point in points], marker=".")
        lengths.plot([point.steps for point in points], [point.length for point in points], marker=".")
    curve, weights = entry.results[0].curve, entry.design.weights
    paid = {name: [weights.get(name, 1) * p.terms[name] for p in curve] for name in curve[-1].terms if is_summed(name)}
    for name in sorted(paid, key=lambda name: -max(map(abs, paid[name])))[:_MAX_TERMS]:
        terms.plot([point.steps for point in curve], paid[name], label=name[:36].replace("$", ""))
    terms.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    for axes, title in ((outcomes, "outcome, by seed"), (lengths, "episode length"), (terms, "terms, mean per step")):
        axes.set(title=title, xlabel="training steps")
        axes.locator_params("x", nbins=3)
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()
