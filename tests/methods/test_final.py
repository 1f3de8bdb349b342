"""The final training: its size, and its place in a whole search."""

import dataclasses
import json

import planted
import pytest
from entries import entry

import farl_jax
from farl_jax.methods.budget import Budget, FinalTraining, Rung
from farl_jax.methods.final import best_seeds, final_settings, fresh_seeds, set_aside_final
from farl_jax.methods.loop import HostLoop
from farl_jax.methods.plan import FinalSize
from farl_jax.population.layout import EngineSettings
from farl_jax.proposers import Proposer
from farl_jax.runs.ledger import open_ledger, read_ledger

RUNGS = (Rung(10, 0, 4), Rung(30, 2, 1, 2, episodes=7, envs_factor=4))  # waves of 40 and 180 steps


@pytest.mark.parametrize(
    ("steps", "left", "final_steps"),
    [(1000, 800, 100), (420, 220, 100), (210, 110, 50), (70, 40, 15), (60, 40, 10), (59, 59, None), (5, 5, None)],
)
def test_the_final_training_shrinks_with_the_budget_and_leaves_room_for_the_first_wave(steps, left, final_steps):
    budget, size = set_aside_final(Budget(steps, RUNGS, final=FinalTraining(steps=100)))
    assert (budget.steps, size) == (left, final_steps and FinalSize(final_steps, 2, 7, 4))


def test_the_final_seeds_skip_any_that_a_wave_used():
    champion = entry("a", 10, [1])
    other = dataclasses.replace(champion, lanes=[dataclasses.replace(champion.lanes[0], seed=3501)])
    assert fresh_seeds(3, [champion, other], 3) == (3500, 3502, 3503)


@pytest.mark.parametrize(
    ("task", "batching", "steps", "seeds", "padded"),
    [
        ("doorkey", "serial", 10**4, 2, True),
        ("doorkey", "serial", 10**6, 2, False),
        ("cartpole", "serial", 10**6, 2, True),
        ("doorkey", "parallel", 10**6, 2, True),
        ("doorkey", "parallel", 10**4, 20, False),
    ],
)
def test_the_final_training_keeps_the_waves_shapes_unless_that_is_slower(task, batching, steps, seeds, padded):
    settings, loaded = EngineSettings(batching, {8: 16}, 64), farl_jax.load_task(task, physics="native")
    assert final_settings(settings, loaded, 8, FinalSize(steps, seeds, 1)).capacity == ({8: 16} if padded else {})


class Progress(farl_jax.Callback):
    """Notes the progress and the warnings, and interrupts the run in the wave with the number `stop_in`."""

    def __init__(self, stop_in=None):
        self.waves, self.warnings, self.stop_in = [], [], stop_in

    def on_wave_start(self, wave, progress):
        self.waves.append((wave, *progress))

    def on_steps(self, steps, seconds):
        if self.waves[-1][0] == self.stop_in:
            raise KeyboardInterrupt

    def on_message(self, text, level="info"):
        self.warnings += [text] * (level == "warning")


@pytest.fixture
def keys(probe_tasks, tmp_path):
    rungs = [{"steps": 512, "proposed": 2, "generations": 2}, {"steps": 1024, "promoted": 2}]
    changes = {"budget.steps": 7168, "budget.final": {"steps": 1536, "seeds": 2}}
    return planted.search_keys(probe_tasks["discrete"], rungs, out=tmp_path, verbose=False, **changes)


def test_a_search_delivers_a_final_training_that_is_resumed_reused_and_hidden_from_the_method(keys, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        farl_jax.search(**keys, callbacks=[broken := Progress(stop_in=3)])
    assert broken.waves == [(0, 4, 7168), (1, 4, 6144), (2, 4, 5120), (3, 4, 3072)]
    result = farl_jax.search(**keys, callbacks=[resumed := Progress()], tensorboard=True)
    assert resumed.waves == [(3, 4, 3072)] and (result.champion["final_training"], result.champion["steps"]) == (
        True,
        1536,
    )
    *_, first, second, final = result.designs
    assert (final["purpose"], final["id"], final["reused_steps"]) == ("final", result.champion["id"], 0)
    assert first["id"] in [row["id"] for row in result.designs[:2]]  # It resumes from the wave before the last.
    assert (first["reused_steps"], second["reused_steps"], result.cost["training_steps"]) == (512, 512, 7168 - 1024)
    assert json.loads((tmp_path / "champion/design.json").read_text())["seeds"] == [500, 501]
    assert len(result.outcome["seeds"]) == 2 and not list(tmp_path.glob("states/*"))
    assert "in a final training" in (tmp_path / "report.html").read_text() and list(tmp_path.glob("tensorboard/final*"))

    longer = farl_jax.search(**keys | {"budget.steps": 8192}, callbacks=[raised := Progress()])
    assert raised.waves == [(3, 5, 4096)] and longer.outcome == result.outcome
    assert longer.designs[:7] == result.designs and [row["wave"] for row in longer.designs[7:]] == [3, 3]
    with read_ledger(tmp_path) as ledger:
        assert (ledger.waves(), len(ledger.entries()), len(ledger.finals())) == ([512, 512, 1024, 512], 8, 1)


def test_a_search_out_of_time_or_with_a_faulty_final_training_delivers_the_selected_policies(keys, monkeypatch):
    keys |= {"method": "halving"}
    late = farl_jax.search(**keys | {"budget.minutes": 1e-9})
    assert (late.stopped, late.champion["final_training"], len(late.designs)) == ("time", False, 2)
    train = HostLoop._train

    def faulty(loop, wave, plan, name, *others):
        if not name.startswith("final"):
            return train(loop, wave, plan, name, *others)
        failed = entry("", plan.steps, [None, None], wave=wave)
        return [dataclasses.replace(failed, design=plan.candidates[0].design)], None

    monkeypatch.setattr(HostLoop, "_train", faulty)
    result = farl_jax.search(**keys, callbacks=[progress := Progress()])
    assert (result.champion["final_training"], result.champion["steps"], len(result.outcome["seeds"])) == (
        False,
        1024,
        1,
    )
    assert (
        result.designs[-1]["status"] == "nonfinite_learner" and "policies that were selected" in progress.warnings[-1]
    )


def test_a_first_guess_is_one_proposal_with_the_final_training_of_a_search(keys):
    with pytest.raises(farl_jax.UserError, match="needs a budget with a final training"):
        farl_jax.search(**keys | {"budget.final": None}, method="first_guess")
    result = farl_jax.search(**keys, method="first_guess")
    sizes = [(row["purpose"], row["steps"], len(row["seeds"])) for row in result.designs]
    assert sizes == [("new", 512, 1), ("final", 1536, 2)] and result.designs[0]["id"] == result.champion["id"]


def test_a_first_guess_that_is_never_written_ends_with_the_cause(keys):
    class Silent(Proposer):
        def propose(self, requests):
            return [[] for _ in requests]

    with pytest.raises(farl_jax.RunError, match="no design that trained"):
        farl_jax.search(**keys, method="first_guess", proposer=Silent())


def test_a_control_trains_once_at_the_size_of_the_final_training(keys):
    result = farl_jax.search(**keys, method="native")
    assert [(row["purpose"], row["steps"], len(row["seeds"])) for row in result.designs] == [("control", 1536, 2)]


def test_a_stored_baseline_whose_last_wave_is_a_confirmation_trains_nothing_more(keys, tmp_path):
    keys |= {"method": "independent", "method.candidates": 2, "budget.final": None, "budget.steps": 2048}
    first = farl_jax.search(**keys)
    assert [(row["purpose"], row["steps"]) for row in first.designs] == [("new", 512), ("new", 512), ("final", 512)]
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(512, [dataclasses.replace(ledger.finals()[0], purpose="confirmation")], [], None)
        with ledger._db:
            ledger._db.execute("DELETE FROM finals")
    again = farl_jax.search(**keys, callbacks=[progress := Progress()])
    assert (again.champion, again.outcome, progress.waves) == (first.champion, first.outcome, [])
    assert again.designs[-1]["purpose"] == "confirmation"


def test_a_dry_run_counts_the_final_training(keys, capfd):
    farl_jax.search(**keys | {"verbose": True}, dry_run=True)
    assert "at most 7,168 of training, in 3 waves and the final training" in capfd.readouterr().out


def test_the_worse_half_of_the_seeds_stop_after_each_tenth():
    size = FinalSize(1000, 2, 1, starts=12)
    assert (size.rounds, size.cost) == ([(100, 12), (200, 6), (300, 3), (1000, 2)], 1200 + 600 + 300 + 1400)
    assert FinalSize(1000, 3, 1, starts=4).rounds == [(100, 4), (1000, 3)]
    assert FinalSize(1000, 3, 1, starts=2).rounds == [(1000, 3)]
    assert FinalSize(1000, 1, 1, starts=500).rounds[-2:] == [(900, 2), (1000, 1)]
    assert best_seeds(entry("a", 10, [1, None, 3, 2]), 2) == (2, 3)
    assert best_seeds(entry("a", 10, [None, None, 1]), 2) == (0, 2)


@pytest.mark.parametrize("steps", range(45, 600, 37))
def test_a_shrunk_final_training_with_rounds_leaves_room_for_the_first_wave(steps):
    budget, size = set_aside_final(Budget(steps, RUNGS, final=FinalTraining(steps=103, starts=7)))
    assert budget.steps >= 40 and budget.steps + (size.cost if size else 0) == steps


def test_the_best_seeds_go_on_from_their_states_also_after_an_interruption(keys, tmp_path):
    keys |= {
        "method": "halving",
        "budget.steps": 4096 + 13824,
        "budget.final": {"steps": 5120, "seeds": 2, "starts": 7},
    }
    with pytest.raises(KeyboardInterrupt):
        farl_jax.search(**keys, callbacks=[Progress(stop_in=4)])
    result = farl_jax.search(**keys, callbacks=[resumed := Progress()])
    assert resumed.waves == [(4, 6, 4096 + 8192), (5, 6, 10240)] and not resumed.warnings
    rows = [(row["steps"], len(row["seeds"]), row["reused_steps"]) for row in result.designs[-3:]]
    assert rows == [(512, 7, 0), (1024, 4, 2048), (5120, 2, 2048)]
    assert result.cost["training_steps"] == 4096 - 1024 + 13824 and result.champion["started_seeds"] == 7
    with read_ledger(tmp_path) as ledger:
        first, second, last = ledger.finals()
    assert tuple(lane.seed for lane in second.lanes) == best_seeds(first, 4)
    assert tuple(lane.seed for lane in last.lanes) == best_seeds(second, 2)
    assert "best 2 of the 7 seeds" in (tmp_path / "report.html").read_text() and not list(tmp_path.glob("states/*"))


@pytest.mark.parametrize(("learner", "seeds"), [("ppo", [1, 3, 2]), ("dqn", [1, 2])])
def test_a_control_chooses_among_seeds_as_a_search_does_if_its_lanes_can_resume(keys, learner, seeds):
    keys |= {"budget.steps": 20_000, "budget.final": {"steps": 5120, "seeds": 2, "starts": 3}, "learners": [learner]}
    result = farl_jax.search(**keys, method="native")
    assert [len(row["seeds"]) for row in result.designs] == seeds and result.champion["started_seeds"] == seeds[1]
