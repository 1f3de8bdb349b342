"""The estimate of the time left, on made-up runs with a made-up clock."""

import pytest

from farl_jax.console.time_left import TimeLeft
from farl_jax.learners import A2C, SAC
from farl_jax.methods.plan import RunProgress


def estimates(waves, speeds, overheads):
    """Return (wave, estimate, true seconds left) 20 times per wave. A wave is (steps, learners, starts)."""
    clock, rows = [0.0], []
    left = TimeLeft(lambda: clock[0])
    for number, (steps, learners, starts) in enumerate(waves):
        left.on_wave_start(number, RunProgress(len(waves), sum(wave[0] * len(wave[1]) for wave in waves[number:])))
        clock[0] += overheads[number]
        left.on_training_start(steps, learners, starts)
        for reached in range(0, steps, part := steps // 20):
            clock[0] += (seconds := part * len(starts) / speeds[number])
            left.on_steps(part * sum(start <= reached for start in starts), seconds)
            rows.append((number, left.seconds, clock[0]))
        left.on_wave_end([], [], [])
    return [(number, estimate, clock[0] - at) for number, estimate, at in rows]


def test_there_is_no_estimate_before_the_first_step():
    assert TimeLeft().seconds is None


def test_a_first_wave_that_is_all_compiling_does_not_set_the_pace():
    waves = [(steps, [SAC()] * lanes, [0] * lanes) for steps, lanes in ((2000, 16), (16000, 16), (280000, 6))]
    for wave, estimate, true in estimates(waves, [4000] * 3, [200, 5, 5]):
        assert not wave or estimate == pytest.approx(true, rel=0.25, abs=1e-6)


def test_the_steps_that_resumed_lanes_wait_for_count_as_time():
    waves = [(500, [SAC()] * 4, [0] * 4), (1000, [SAC()] * 4, [500, 500, 500, 0])]
    for _, estimate, true in estimates(waves, [100, 100], [3, 3]):
        assert estimate == pytest.approx(true, abs=1e-6)


def test_a_few_slow_lanes_are_not_expected_in_later_waves():
    mixed, alone = (1000, [A2C()] * 9 + [SAC()], [0] * 10), (20000, [A2C()] * 4, [0] * 4)
    for _, estimate, true in estimates([mixed, alone], [100, 200], [0, 0]):
        assert estimate == pytest.approx(true, rel=0.1, abs=1e-6)
