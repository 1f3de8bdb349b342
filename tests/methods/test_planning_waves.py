"""What FARL plans for the next wave, from ledgers of literal results. Nothing is trained."""

import dataclasses

import numpy as np
import pytest
from claude_mock import designs, hypotheses, proposer, serve
from entries import CONDITIONS, entry, hypothesis, learning, with_results

from farl_jax import UserError, load_task
from farl_jax.api.methods import load_method
from farl_jax.designs.results import Score
from farl_jax.learners import A2C, DQN, PPO, SAC
from farl_jax.learners.normalization import RunningStatistics
from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.farl.inheritance import read_inheritance
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.recombination import pools
from farl_jax.methods.farl.verdicts import changed_axes
from farl_jax.methods.plan import Plan
from farl_jax.methods.setup import Setup
from farl_jax.population.layout import static_signature
from farl_jax.population.policy import Policy
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.proposer import CheckedProposer
from farl_jax.proposers.request import TaskDescription
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.ledger import open_ledger
from farl_jax.runs.policies import load_relay_sources, save_policies
from farl_jax.tasks.rollouts import random_rollouts

STAGES = {"key": [1] * 4, "door": [0, 0.6, 0.7, 0.8], "exit": [0] * 4}
FIRST, TESTING = Rung(10, 0, 4, 2, 1), Rung(20_000, 2, 0, 2, 1, tests=3)
LEARNERS = (PPO(), DQN(), A2C(), SAC())
VIEW = "observe = lambda obs: obs.vector[:%d]"


def reward(i):
    return f"reward = lambda step: {i} * (step.next_obs.carried == 5)"


def stuck(i, outcome=0.0, **design):
    """A design that opens the door, and never leaves."""
    found = learning(reward(i), outcome, [0, 1, 2, 3], seeds=2, **STAGES)
    return dataclasses.replace(found, design=dataclasses.replace(found.design, **design))


@pytest.fixture
def ledger(tmp_path):
    with open_ledger(tmp_path / "run") as ledger:
        save_policies(ledger.folder / "policies/none", Policy(np.arange(2.0), RunningStatistics(*np.ones((3, 2)))))
        yield ledger


@pytest.fixture
def farl(checker, ledger):
    def make(*rungs, method="farl", llm=False, target=None, learners=LEARNERS, keys=(), **setup):
        task, budget = load_task("doorkey"), Budget(10**7, rungs, target=target)
        probe = random_rollouts(task, 0, 192)
        given = (TaskDescription.of(task), probe, budget, learners, 0, checker("doorkey"), CONDITIONS)
        strategy = load_method(method, dict(keys), budget)[1].start(Setup(*given, **setup))
        return Search(strategy, proposer(ledger) if llm else BuiltinProposer())

    return make


class Search:
    """A strategy with its proposer, joined as the host loop joins them."""

    def __init__(self, strategy, writer):
        self.strategy, self.writer, self.setup = strategy, writer, strategy.setup
        self.stop_reason, self.tell = strategy.stop_reason, strategy.tell

    def checked(self, ledger):
        known = [design for design, _ in ledger.candidates().values()]
        return CheckedProposer(self.writer, self.setup.checker, self.setup.probe, known)

    def ask(self, ledger):
        checked = self.checked(ledger)
        self.refusals = checked.refusals
        return self.strategy.ask(ledger, checked)


def purposes(plan):
    return list(plan.purposes.values())


def test_the_first_wave_has_controls_first_and_covers_within_three_populations(farl, ledger, checker):
    control = stuck(1).design
    plan = farl(Rung(20_000, 0, 13, 1, 1), starts=(checker("doorkey").check(control.reward),)).ask(ledger)
    chosen = [candidate.design for candidate in plan.candidates]
    assert chosen[0] == control and purposes(plan) == ["control", *["new"] * 9, *["coverage"] * 3]
    assert len({static_signature(design.learner) for design in chosen}) == 3
    assert len({design.exploration.profile for design in chosen}) == 4
    assert all(origin.operator == "recombine" and origin.parents for _, origin in plan.candidates[-3:])


def test_a_validity_rung_drops_no_design_for_its_score_and_a_still_learner_is_repaired(farl, ledger):
    still = with_results(stuck(3, 1.0, learner=PPO(learning_rate=1e-12, gamma=0.7)), drift=1e-9)
    broken = with_results(stuck(4), status="nonfinite_reward_program", score=None)
    ledger.add_wave(10, [stuck(1, 0.9), learning(reward(2), 0, [0] * 4), still, broken], [], None)
    method = farl(Rung(10, 0, 4, 2, 1, validity=True), Rung(20, 1, 0, 1, 1), target=0.5)
    plan = method.ask(ledger)
    assert purposes(plan) == ["valid", "valid", "repair", "new"] and method.stop_reason(ledger) is None
    design, origin = plan.candidates[2]
    assert (design.reward, design.learner, origin.parents) == (reward(3), PPO(gamma=0.7), (still.design.id,))


@pytest.mark.parametrize(("target", "reason"), [(0.9, "target"), (0.91, None)])
def test_a_reached_target_stops_the_search(farl, ledger, target, reason):
    ledger.add_wave(10, [stuck(1, 0.9)], [], None)
    assert farl(FIRST, TESTING, target=target).stop_reason(ledger) == reason


def test_the_built_in_rules_bind_one_axis_each_and_a_relay_to_the_frontier(farl, ledger):
    ledger.add_wave(10, [stuck(1), stuck(2)], [], None)
    plan = farl(FIRST, TESTING).ask(ledger)
    assert purposes(plan) == ["potential", *["treatment"] * 3, "potential"]
    assert {found.author for found in plan.hypotheses} == {"planner", "diagnosis", "critic"}
    for found in plan.hypotheses:
        assert changed_axes(found.reference, found.treatment, 20_000) == {found.explanation.axis}
        assert found.explanation.metric == f"milestone:{'exit' if found.explanation.axis == 'relay' else 'door'}"
    (relay,) = [design.relay for design, _ in plan.candidates if design.relay]
    assert relay.milestone == "door" and list(
        load_relay_sources(ledger.folder, [c.design for c in plan.candidates])
    ) == [relay.source]


def test_the_transport_comparison_of_table_a24_is_falsified_and_both_representations_stay(farl, ledger):
    """The paper gives the means, 60.11% and 38.44%, and that two seeds of three fell. These counts agree with that."""
    found = hypothesis(
        "observation",
        {"observation": VIEW % 104},
        reference=stuck(1, observation=VIEW % 111).design,
        metric="milestone:transport",
    )
    method = farl(Rung(10, 0, 2, 3, 300), Rung(20, 0, 1, 3, 300))

    def arm(design, transported, relocated):
        base = entry("", 10, [0] * 3, curve=sum(transported))
        scores = [
            Score([1.0] * r + [0.0] * (300 - r), {"transport": [i < t for i in range(300)]}, 1)
            for t, r in zip(transported, relocated, strict=True)
        ]
        lanes = [
            dataclasses.replace(lane, result=dataclasses.replace(lane.result, score=s))
            for lane, s in zip(base.lanes, scores, strict=True)
        ]
        return dataclasses.replace(base, design=design, lanes=lanes)

    arms = [arm(found.reference, (8, 296, 237), (2, 292, 224)), arm(found.treatment, (12, 284, 50), (4, 277, 37))]
    (judged,) = method.tell(ledger, Plan(10, (0, 1, 2), 300, [], hypotheses=[found]), arms)
    (test,) = judged.tests
    assert [round(100 * np.mean(rates), 2) for rates in (test.reference, test.treatment)] == [60.11, 38.44]
    assert judged.state == "falsified"
    ledger.add_wave(10, arms, [], None, hypotheses=[judged])
    kept = pools(Planner(method.setup, ledger, method.checked(ledger)))["observation"]
    assert [(component.source, component.status) for component in kept] == [
        (VIEW % 111, "active"),
        (VIEW % 104, "active"),
    ]


def test_memory_carries_a_supported_change_over_and_drops_a_falsified_explanation(farl, ledger):
    leader = stuck(1, 0.5)
    supported = hypothesis("hyperparameters", {"learner": PPO(epochs=9)}, "supported", stuck(2).design, min_steps=10**6)
    falsified = hypothesis(reference=leader.design, state="falsified", kind="rare practice")
    ledger.add_wave(10, [leader], [], None, hypotheses=[supported, falsified])
    treatments = [design for design, _ in farl(FIRST, TESTING).ask(ledger).candidates[1:4]]
    assert treatments[0] == dataclasses.replace(leader.design, learner=PPO(epochs=9))
    assert not any(design.relay for design in treatments)


def test_a_supported_relay_assists_every_other_new_design(farl, ledger):
    ledger.add_wave(10, [stuck(1)], [], None)
    (found,) = [found for found in farl(FIRST, TESTING).ask(ledger).hypotheses if found.treatment.relay]
    ledger.add_wave(20_000, [], [], None, hypotheses=[dataclasses.replace(found, state="supported")])
    plan = farl(Rung(10, 0, 8, 2, 1), TESTING).ask(ledger)
    new = [design for design, _ in plan.candidates if plan.purposes[design.id] == "new"]
    assert [design.relay for design in new] == [None, found.treatment.relay] * 2 and purposes(plan).count("tuning") == 2


def test_an_llms_hypotheses_are_checked_ranked_and_bound(farl, ledger, monkeypatch):
    subject = stuck(1)
    ledger.add_wave(10, [subject], [], None)

    def stated(axis, change="", value=1, **rest):
        return {
            "subject": subject.design.id,
            "axis": axis,
            "change": change,
            "value": value,
            "claim": f"on {axis}",
            **rest,
        }

    planner = [
        stated("observation", "observe = lambda obs: obs.veiw", 3),
        stated("relay", "reward = lambda step: step.next_obs.ahead_state == 0", 2),
        stated("network", "wide", 9, min_steps=10**6),
        stated("exploration", "native", 9),
    ]
    diagnosis = [
        stated("reward", subject="someone"),
        stated("learner", "dqn", 9, metric="joy"),
        stated("network", "deep", 0),
    ]
    critic = [stated("hyperparameters", value=5, settings=[{"name": "gamma", "value": 0.5}])]
    check_and_repair = designs(reward(7), gamma=0.1, extras={"observation": VIEW % 9})
    bodies = serve(monkeypatch, hypotheses(*planner), hypotheses(*diagnosis), hypotheses(*critic), check_and_repair)
    plan = (search := farl(FIRST, dataclasses.replace(TESTING, promoted=1), llm=True)).ask(ledger)
    first, second, third = (design for design, _ in plan.candidates[1:])
    assert first == dataclasses.replace(subject.design, learner=PPO(gamma=0.5))
    assert second == dataclasses.replace(
        subject.design, observation=VIEW % 9
    )  # the repair's other changes are left out
    assert third.relay.readiness == planner[1]["change"]
    causes = " | ".join(refusal.cause for refusal in search.refusals)
    assert all(cause in causes for cause in ("'veiw'", "differ in nothing", "unknown subject", "unknown metric"))
    prompts = [body["messages"][0]["content"] for body in bodies]
    assert "on relay" in prompts[2] and "on relay" not in prompts[1] and "milestone door: 0, 0.8 (rising)" in prompts[0]


def test_places_that_no_role_claims_go_to_open_questions_from_memory(farl, ledger, monkeypatch):
    subject = stuck(1).design
    stored = [
        hypothesis(change={"reward": reward(i)}, reference=subject, state=s)
        for i, s in enumerate(["falsified", "inconclusive", "suspected"], 2)
    ]
    ledger.add_wave(10, [stuck(1)], [], None, hypotheses=stored)
    serve(monkeypatch, lambda prompt: hypotheses())
    plan = farl(FIRST, Rung(20, 1, 0, 2, 1, tests=2), llm=True).ask(ledger)
    assert [design.reward for design, _ in plan.candidates] == [reward(1), reward(4), reward(3)]


def test_a1_changes_nothing_but_the_programs(farl, ledger):
    ledger.add_wave(10, [stuck(1), stuck(2)], [], None)
    plan = farl(FIRST, dataclasses.replace(TESTING, proposed=4), method="farl_a1", learners=(PPO(),)).ask(ledger)
    assert {(design.learner, design.exploration.profile, design.relay) for design, _ in plan.candidates} == {
        (PPO(), "native", None)
    }
    assert len(plan.candidates) == 9 and "treatment" in purposes(plan)


@pytest.mark.parametrize(("method", "shown"), [("farl", True), ("farl_a2", False)])
def test_a2_shows_final_scores_alone(farl, ledger, monkeypatch, method, shown):
    probe = Episodes.from_rollouts(random_rollouts(load_task("doorkey"), 0, 192))
    ledger.add_wave(10, [stuck(1, 0.125)], [], probe, hypotheses=[hypothesis(state="falsified", claim="a lesson")])
    bodies = serve(monkeypatch, lambda prompt: hypotheses() if "# Subject" in prompt else designs(reward(8)))
    farl(FIRST, Rung(20, 1, 0, 2, 1, tests=1), method=method, llm=True).ask(ledger)
    for body in bodies:
        prompt = body["messages"][0]["content"]
        rich = ("a lesson", "milestone door", "terms total")
        assert "0.125, 0.125" in prompt and [text in prompt for text in rich] == [shown] * 3
    assert len(bodies) == 3


def test_the_built_in_proposer_works_from_final_scores_alone(farl, ledger):
    ledger.add_wave(10, [stuck(1, 0.5), stuck(2, 0.4)], [], None)
    plan = farl(FIRST, dataclasses.replace(TESTING, proposed=10), method="farl_a2").ask(ledger)
    assert len(plan.candidates) == 15 and purposes(plan).count("treatment") == 3


def test_an_earlier_runs_bank_and_findings_start_a_search(farl, ledger, tmp_path):
    foreign = entry("reward = lambda step: step.obs.height", 10, [9])
    finding = hypothesis("hyperparameters", {"learner": PPO(epochs=9)}, "supported")
    with open_ledger(tmp_path / "earlier") as earlier:
        earlier.set_metadata("settings", {"access": "withheld"})
        earlier.add_wave(10, [stuck(1, 0.1), stuck(2, 0.9), stuck(3, 0.5), foreign], [], None, hypotheses=[finding])
    with pytest.raises(UserError, match="was made with access=withheld"):
        read_inheritance(tmp_path / "earlier", "available")
    plan = (search := farl(Rung(10, 0, 4, 1, 1), memory=tmp_path / "earlier", learners=(PPO(),))).ask(ledger)
    assert purposes(plan) == ["memory", "new", "new", "coverage"]
    assert [plan.candidates[i].design for i in (0, 3)] == [stuck(2).design, stuck(3).design]
    assert (
        stuck(1).design in [design for design, _ in plan.banked]
        and "unknown field 'height'" in search.refusals[0].cause
    )
    assert 9 in [design.learner.epochs for design, _ in plan.candidates[1:3]]
    assert plan.hypotheses == [dataclasses.replace(finding, inherited=True)]


def test_r2es_roles_can_write_farls_new_designs(farl, ledger):
    ledger.add_wave(10, [stuck(1, 0.5), stuck(2)], [], None)
    rungs = FIRST, Rung(20, 1, 12, 1, 1), Rung(30, 1, 0, 1, 1)
    plan = farl(*rungs, keys={"r2e_roles": True}).ask(ledger)
    written = [origin for design, origin in plan.candidates if plan.purposes[design.id] == "new"]
    assert [origin.operator for origin in written] == ["explore"] * 3 + ["guard"] + ["evolve"] * 2
    assert {origin.parents[0] for origin in written} == {stuck(1).design.id}


def scored(wave, steps, scores):
    """Entries on two seeds, for the designs with these numbers."""
    return [dataclasses.replace(stuck(i, score), wave=wave, steps=steps) for i, score in scores.items()]


def rewards_for(plan, *wanted):
    return [design.reward for design, _ in plan.candidates if plan.purposes[design.id] in wanted]


def test_a_later_generation_promotes_the_next_best_and_builds_on_its_own_rung(farl, ledger):
    method = farl(Rung(10, 0, 2, 2, 1, generations=2), Rung(20, 2, 1, 2, 1, generations=3))
    ledger.add_wave(10, scored(0, 10, {1: 0.1, 2: 0.9}), [], None)
    second = method.ask(ledger)
    assert (second.steps, purposes(second)) == (10, ["new", "new"])
    assert [origin.parents for _, origin in second.candidates] == [(stuck(2).design.id,), ()]
    ledger.add_wave(10, scored(1, 10, {3: 0.5}), [], None)
    assert rewards_for(method.ask(ledger), "competitive") == [reward(2), reward(3)]
    ledger.add_wave(20, scored(2, 20, {2: 0.2, 3: 0.6}), [], None)
    fourth = method.ask(ledger)
    assert purposes(fourth) == ["competitive", "new", "new"] and fourth.candidates[0].design.reward == reward(1)
    assert [origin.parents for _, origin in fourth.candidates[1:]] == [(stuck(3).design.id,), ()]


def test_a_hypothesis_gets_one_verdict_on_a_rung_whichever_generations_train_its_arms(farl, ledger):
    method, plan = farl(Rung(10, 0, 2, 2, 1, generations=3)), Plan(10, (0, 1), 1, [])
    claim = hypothesis(change={"reward": reward(2)}, reference=stuck(1).design)
    ledger.add_wave(10, scored(0, 10, {1: 0.1}), [], None, hypotheses=[claim])
    (tested,) = method.tell(ledger, plan, treatment := scored(1, 10, {2: 0.9}))
    assert (tested.state, [test.wave for test in tested.tests]) == ("supported", [1])
    ledger.add_wave(10, treatment, [], None, hypotheses=[tested])
    assert method.tell(ledger, plan, scored(2, 10, {3: 0.5})) == []


def test_only_the_snapshots_of_designs_that_can_be_promoted_are_kept(farl, ledger):
    strategy = farl(Rung(10, 0, 2, 2, 1, generations=3), Rung(20, 1, 0, 2, 1, generations=2)).strategy
    for wave, scores in enumerate([{1: 0.8, 2: 0.1}, {3: 0.2, 4: 0.9}, {5: 0.3}]):
        ledger.add_wave(10, scored(wave, 10, scores), [], None)
    assert [entry.design.reward for entry in strategy.resumable_entries(ledger)] == [reward(4), reward(1)]


class Recording(BuiltinProposer):
    def propose(self, requests):
        self.requests += requests
        return super().propose(requests)


def test_halving_asks_for_the_same_designs_whatever_the_results(farl, tmp_path):
    plans, asked = [], []
    for name, scores in (("a", {1: 0.1, 2: 0.9}), ("b", {1: 0.7, 2: 0.0})):
        method = farl(Rung(20_000, 0, 9, 2, 1, generations=2), method="halving", learners=(PPO(),))
        method.writer = Recording()
        method.writer.requests = []
        with open_ledger(tmp_path / name) as ledger:
            ledger.add_wave(20_000, scored(0, 20_000, scores), [], Episodes.from_rollouts(method.setup.probe))
            plans.append(method.ask(ledger))
        for request in method.writer.requests:
            evidence = request.evidence
            assert (evidence.recent, evidence.entries, evidence.sensed, evidence.lessons) == ([], [], None, [])
        asked.append([vars(request) | {"evidence": None} for request in method.writer.requests])
    assert asked[0] == asked[1] and plans[0] == plans[1] and purposes(plans[0]) == ["new"] * 9
    assert {(request["operator"], request["parents"]) for request in asked[0]} == {("fresh", ())}
    assert len({request["seed"] for request in asked[0]}) == len(asked[0]) > 1


def test_halving_gives_every_slot_of_a_higher_rung_to_the_best_below(farl, ledger):
    method = farl(FIRST, Rung(20, 1, 1, 2, 1, tests=1, generations=2), method="halving")
    ledger.add_wave(10, scored(0, 10, {1: 0.0, 2: 0.9, 3: 0.2, 4: 0.5}), [], None)
    assert rewards_for(method.ask(ledger), "competitive") == [reward(2), reward(4), reward(3)]
    ledger.add_wave(20, scored(1, 20, {2: 0.9, 4: 0.5, 3: 0.2}), [], None)
    plan = method.ask(ledger)
    assert purposes(plan) == ["competitive", "new", "new"] and plan.candidates[0].design.reward == reward(1)
