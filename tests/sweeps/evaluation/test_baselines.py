"""These tests cover tuning the baselines, their place in the verdict, and `sweeps evaluate`."""

import json
from collections import Counter

import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.problems import load_problem
from tests.helpers import scenarios
from tests.helpers.fake_sweep import FakeSweep, protocol_of
from traffic_env.signals.baselines.retimed import retimed_programs

SWEEP = "ppo.lr=1e-3,1e-2 baselines.tuning_episodes=16"
UNTUNED = {"existing": 40.0, "actuated": 30.0, "max_pressure": 25.0, "retimed": 35.0}


def made_up(spec, seed):
    """Return a made-up delay. A longer gap helps actuated control; tuning harms max-pressure."""
    noise, tuned = seed % 7 / 10, spec.controller.tuned
    if spec.record:
        return (20 + noise + spec.record.number / 100) * spec.config.scenario.scale**2
    gain = {"actuated": 4 * tuned.get("gap_s", 0), "max_pressure": -len(tuned)}.get(spec.name, 0)
    return (UNTUNED[spec.name] - gain + noise) * spec.config.scenario.scale


def swept(tmp_path, line=SWEEP, measures=made_up):
    """Run a fake sweep to its end, and return it with its state."""
    fake_sweep = FakeSweep(tmp_path).open(line)
    return fake_sweep, fake_sweep.run(20.0, measures)


def test_each_baseline_gets_its_episodes_on_the_searchs_seeds_with_the_untuned_among_them(tmp_path):
    fake_sweep, sweep_state = swept(tmp_path)
    tuning = [
        (each, seed) for each, seed in fake_sweep.episodes if not each.record and seed < 2_000_000
    ]
    spent = Counter(spec.name for spec, _ in tuning)
    # The chosen one is also scored on the search's second seed.
    assert spent == {"existing": 2, "actuated": 17, "max_pressure": 17, "retimed": 17}
    assert {each.name for each, _ in tuning if not each.controller.tuned} == set(UNTUNED)
    assert sweep_state.baselines["actuated"].tuned["gap_s"] >= 3
    assert sweep_state.baselines["max_pressure"].tuned == {}
    in_finals = {
        each.controller
        for each, seed in fake_sweep.episodes
        if not each.record and seed >= 2_000_000
    }
    assert len(in_finals) == 4


@pytest.mark.parametrize(
    ("line", "episodes"), [("ppo.lr=1e-3,1e-2", 12), ("budget.steps=100,2000", 40)]
)
def test_by_default_a_baseline_is_tuned_for_as_long_as_the_longest_trial_trains(line, episodes):
    definition = protocol_of(line).definition
    problem = load_problem(definition.config.scenario)
    assert EvaluationProtocol(definition, problem, "", episode_steps=50).tuning_episodes == episodes


def test_a_baseline_that_wins_is_chosen_and_each_sides_effort_is_told(tmp_path):
    sweep_state = swept(tmp_path)[1]
    assert sweep_state.choice.chosen == "actuated"
    assert sweep_state.verdict.sentence.endswith(
        "The learned controller had 2 trials, while actuated control, max-pressure and the retimed "
        "plan had 16 episodes of tuning each."
    )


def test_tuning_resumes_from_any_moment_and_more_episodes_add_to_it(tmp_path):
    whole, sweep_state = swept(tmp_path / "whole")
    for kept in (3, 9, 30):
        fake_sweep = FakeSweep(tmp_path / str(kept)).open(SWEEP)
        fake_sweep.scores = dict(
            [each for each in whole.scores.items() if each[0].controller.baseline][:kept]
        )
        assert fake_sweep.run(20.0, made_up).baselines == sweep_state.baselines
    assert not whole.open(SWEEP).sweep_state.unscored()
    before = len(whole.episodes)
    whole.open(SWEEP.replace("16", "20")).score(made_up)
    assert 12 <= len(whole.episodes) - before < 12 + 3 * 10


def test_where_rules_are_searched_only_the_winners_are_tuned_for(tmp_path):
    def measures(spec, seed):
        return made_up(spec, seed) + (spec.config.scenario.yellow_s or 9)

    line = "scenario.yellow_s=4,2 baselines.tuning_episodes=4"
    fake_sweep, sweep_state = swept(tmp_path, line, measures)
    baselines = [
        each for each, _ in fake_sweep.episodes if not each.record and each.name != "existing"
    ]
    assert {each.config.scenario.yellow_s for each in baselines} == {2} and sweep_state.verdict
    assert not any("own_plan" in spec.controller.tuned for spec in baselines)


def test_a_skipped_baseline_is_never_run(tmp_path):
    fake_sweep, sweep_state = swept(tmp_path, f"{SWEEP} baselines.skip=[actuated,retimed]")
    assert list(sweep_state.baselines) == ["existing", "max_pressure"]
    assert not {"actuated", "retimed"} & {spec.name for spec, _ in fake_sweep.episodes}


def test_further_scales_score_the_same_controllers_with_paired_intervals(tmp_path):
    fake_sweep, sweep_state = swept(tmp_path, f"{SWEEP} finals.scales=[1,2]")
    usual, doubled = sweep_state.conditions
    assert (usual.values, doubled.values) == ({"scenario.scale": 1}, {"scenario.scale": 2})
    winner, existing = usual.controllers[:2]
    assert (winner.mean, winner.ci95) == (sweep_state.best.mean, sweep_state.best.ci95)
    gain = next(c for c in sweep_state.verdict.comparisons if c.against == "existing")
    assert existing.difference_ci95 == pytest.approx(gain.gain_ci95)
    assert doubled.controllers[0].mean == pytest.approx(4 * winner.mean)
    assert doubled.controllers[2].difference_ci95[1] < 0
    scaled = {each.controller for each, _ in fake_sweep.episodes if each.config.scenario.scale == 2}
    assert len(scaled) == 4 + len(sweep_state.winner.trainings)


def test_collisions_are_in_the_verdict(tmp_path):
    def measures(spec, seed):
        return {"delay_s": made_up(spec, seed), "collisions": spec.name == "max_pressure"}

    verdict = swept(tmp_path, "ppo.lr=1e-3,1e-2", measures)[1].verdict
    assert verdict.collisions == {"max_pressure": 5}
    assert "collisions in the finals: 5 under max-pressure" in verdict.sentence


def test_a_plan_that_is_scored_at_another_demand_is_not_timed_again(tiny):
    usual, doubled = (
        compose_sweeps([f"scenario.sumocfg={tiny}", f"scenario.scale={scale}"])[0].config.scenario
        for scale in (1, 3)
    )
    problem = load_problem(usual)
    plan = problem.export_baseline("retimed", {}).programs
    assert problem.configured(doubled).export_baseline("retimed", {}).programs == plan
    assert load_problem(doubled).export_baseline("retimed", {}).programs != plan


def test_the_scale_comes_on_top_of_the_scenarios_own(cli, tmp_path):
    buses = '<vType id="b" vClass="bus"/>'
    buses += '<flow id="f" type="b" from="Nin" to="Sout" number="10" end="500"/>'
    sumocfg = scenarios.crossroads(tmp_path, flows={}, more=buses)
    sumocfg.write_text(sumocfg.read_text().replace("<end", '<scale value="2"/><end'))
    words = ["--json", "--seeds", 1, f"scenario.sumocfg={sumocfg}", "scenario.scale=1.5"]
    (episode,) = json.loads(cli("evaluate", *words))["episodes"]
    assert episode["vehicles"] == 30 and episode["bus_delay_s"] == episode["delay_s"]


def test_evaluate_sets_controllers_against_conditions(cli, tmp_path):
    bus = '<vType id="b" vClass="bus"/><flow id="f" type="b" from="Ein" to="Wout" period="60"/>'
    sumocfg = scenarios.crossroads(tmp_path, more=bus)
    problem = load_problem(compose_sweeps([f"scenario.sumocfg={sumocfg}"])[0].config.scenario)
    (tmp_path / "plan é.xml").write_bytes(retimed_programs(problem.network, problem.config).xml)
    words = [
        "evaluate",
        "-m",
        f"scenario.sumocfg={sumocfg}",
        "scenario.scale=1,2",
        "--seeds",
        "1,2",
    ]
    words += ["--controller", "existing,retimed", "--controller", "plan é.xml"]
    usual, doubled = json.loads(cli(*words, "--json"))["conditions"]
    assert (usual["values"], doubled["values"]) == ({"scenario.scale": 1}, {"scenario.scale": 2})
    existing, computed, stored = usual["controllers"]
    assert existing["episodes"][1] == {"seed": 2, **problem.score("existing", 2)}
    assert computed["mean"] == stored["mean"] and existing["difference"] is None
    assert stored["difference"] == pytest.approx(stored["mean"] - existing["mean"])
    assert doubled["controllers"][1]["mean"] != doubled["controllers"][2]["mean"]
    printed = " ".join(cli(*words).split())
    assert printed.startswith("scale=1 against existing scale=2 against existing existing")
    assert f"· bus delay {existing['class_delay_s']['bus']:.1f} s" in printed
    printed = " ".join(cli(*words, "scenario.objective=bus_delay_s").split())
    assert "· passenger delay" in printed and "· bus delay" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate -m ppo.lr=0.1,0.2", "ppo.lr cannot be swept here"),
        ("evaluate -m scenario.yellow_s=interval(3,4)", "Only scenario keys can list values"),
        ("evaluate --controller existing,retimd", "Did you mean retimed"),
        ("evaluate --controller odd.json", "holds no settings that actuated can run with"),
        ("evaluate --controller empty.xml", "holds no tlLogic"),
        ("evaluate scenario.scale=0", "scenario.scale is 0, but must be above 0"),
        ("run finals.scales=[2]", "needs finals"),
        ("run sweep=highway finals.scales=[2]", "needs a scenario of signals"),
        ("run scenario.switching=uniform scenario.phase_order=cyclic", "Set switching=program"),
        ("run baselines.skip=[existing]", "one of actuated, max_pressure, retimed"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_way_out(words, message, cli, tmp_path):
    odd = {"format": 1, "controller": "actuated", "tuned": {"gap_s": "x"}, "rules": {}}
    (tmp_path / "odd.json").write_text(json.dumps(odd))
    (tmp_path / "empty.xml").write_text("<additional/>")
    assert message in cli(*words.split(), status=2)
