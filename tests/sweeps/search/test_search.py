"""These tests cover samplers, pruners, search spaces and limits, in fake sweeps."""

import math

import numpy as np
import optuna
import pytest

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.search_space import read_dimension
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from sweeps.problems import load_problem
from sweeps.search.samplers import startup_trials_note
from sweeps.training.messages import Fault, TrialReport
from tests.helpers.fake_sweep import FakeSweep, latest_record, run_trial

RATE = "ppo.lr=tag(log,interval(1e-4,1e-2))"
TWO_KEYS = f"{RATE} ppo.gamma=interval(0.5,1.0) search.pruner=none"


@pytest.fixture
def fake_sweep(tmp_path):
    return FakeSweep(tmp_path)


def bowl(config):
    """Return a made-up delay with one minimum in the learning rate and gamma."""
    return 10 + (math.log10(config.ppo.lr) + 3.5) ** 2 + 20 * (config.ppo.gamma - 0.6) ** 2


def searched(fake_sweep, line, delay):
    """Run a whole search, and return its trials."""
    fake_sweep.train(fake_sweep.open(line).search(), delay)
    return fake_sweep.sweep_state.trials


def together(queue, curves):
    """Start a trial for each curve, evaluate them in turn at each point, and return the records."""
    records = [queue.take()[0] for _ in curves]
    for eval_point in range(6):
        for record, curve in zip(records, curves, strict=True):
            queue.evaluate(record, 100 * (eval_point + 1), float(curve[eval_point]))
    return [latest_record(queue, record) for record in records]


@pytest.mark.parametrize(("sampler", "trials"), [("tpe", 24), ("gp", 10), ("cmaes", 40)])
def test_samplers_that_learn_close_in_on_the_best_and_store_no_state(fake_sweep, sampler, trials):
    tried = searched(fake_sweep, f"{TWO_KEYS} search={sampler} budget.trials={trials}", bowl)
    quarter = trials // 4 + 1
    first, last = (np.median([t.objective for t in part]) for part in (tried[:8], tried[-quarter:]))
    assert last - 10 < (first - 10) / 2
    assert not any(trial.system_attrs for trial in fake_sweep.study().trials)


def test_qmc_puts_one_of_eight_trials_in_each_eighth_though_none_has_ended(fake_sweep):
    queue = fake_sweep.open(f"{TWO_KEYS} search=qmc budget.trials=9").search()
    gammas = [queue.take()[0].params["ppo.gamma"] for _ in range(9)][1:]
    assert sorted(int(16 * (gamma - 0.5)) for gamma in gammas) == list(range(8))


def test_a_region_that_diverges_counts_as_bad(fake_sweep):
    queue = fake_sweep.open(f"{RATE} search.pruner=none budget.trials=30").search()
    while taken := queue.take():
        if (rate := taken[1].config.ppo.lr) > 2e-3:
            queue.on_report(taken[0], TrialReport(fault=Fault("Diverged")))
        else:
            queue.evaluate(taken[0], 600, 10 + abs(math.log10(rate) + 3.3))
    assert sum(trial.state == "failed" for trial in fake_sweep.sweep_state.trials[10:]) <= 2


def test_a_default_outside_the_space_drops_no_key(fake_sweep):
    line = f"{RATE} ppo.gamma=interval(0.5,0.8) search.pruner=none budget.trials=6"
    assert searched(fake_sweep, line, bowl)[0].state == "complete"
    common = optuna.search_space.intersection_search_space(fake_sweep.study().trials)
    assert common.keys() == {"ppo.lr", "ppo.gamma"}


def test_the_sweep_says_when_its_sampler_cannot_learn():
    (definition,) = compose_sweeps(["sweep=lr_entropy", "budget.trials=32"])
    assert startup_trials_note(definition, 8) is None
    assert "32 of the 32 settings are chosen before tpe" in startup_trials_note(definition, 32)


def test_trials_that_start_together_are_pruned_but_not_for_noise(fake_sweep):
    curves = 15 * np.exp(np.random.default_rng(0).normal(0, 0.03, (16, 6)))
    curves[[1, 7, 12]] *= 2
    records = together(fake_sweep.open(f"{RATE} budget.trials=16").search(), curves)
    pruned = {record.number: record.steps for record in records if record.state == "pruned"}
    assert [pruned.pop(number) for number in (1, 7, 12)] == [100] * 3 and len(pruned) <= 2


def test_a_slow_start_is_allowed_for_once_a_slow_starter_has_won(fake_sweep, tmp_path):
    def last_trial(fake_sweep, second):
        queue = fake_sweep.open(f"{RATE} budget.trials=4").search()
        together(queue, [[20] * 6]), together(queue, [second]), together(queue, [[21] * 6])
        return together(queue, [[30, 26, 22, 20, 18, 17]])[0].state

    assert last_trial(fake_sweep, [30, 27, 24, 21, 19, 18]) == "complete"
    assert last_trial(FakeSweep(tmp_path / "other"), [20.5] * 6) == "pruned"


@pytest.mark.parametrize("pruner", ["median", "halving", "hyperband"])
def test_optunas_pruners_stop_the_worse_trials(fake_sweep, pruner):
    queue = fake_sweep.open(f"{RATE} search.pruner={pruner} budget.trials=12").search()
    states = [run_trial(queue, 10.0 + number).state for number in range(11)]
    assert states.count("pruned") >= 8 and run_trial(queue, 1.0).state == "complete"


def in_a_file(tmp_path, space, *words):
    """Write a sweep file with this search space, and return the sweep that it defines."""
    (tmp_path / "sweep").mkdir(exist_ok=True)
    entries = "".join(f"    {entry}\n" for entry in space)
    (tmp_path / "sweep/mine.yaml").write_text(f"search:\n  space:\n{entries}")
    return compose_sweeps(["sweep=mine", *words], True, ConfigSources(config_dir=str(tmp_path)))[0]


CONDITIONAL = [
    "ppo.kl_target: choice(0.01, 0.02) if ppo.use_kl_loss=true",
    "ppo.use_kl_loss: choice(true, false)",
]


def test_a_conditional_key_is_searched_only_where_it_applies(fake_sweep, tmp_path):
    space = '{ppo.kl_target:"interval(0.005,0.03)\tif\tppo.use_kl_loss=true"}'
    line = f"+search.space={space} ppo.use_kl_loss=true,false budget.trials=12"
    tried = searched(fake_sweep, line, lambda config: 10 + config.ppo.kl_target)
    kinds = {(trial.params["ppo.use_kl_loss"], "ppo.kl_target" in trial.params) for trial in tried}
    assert kinds == {(True, True), (False, False)}
    definition = in_a_file(tmp_path, CONDITIONAL, "search=grid")
    assert definition.trials == 3 and SweepConfig.from_json(definition.to_json()) == definition
    dimension = definition.space["ppo.kl_target"]
    assert read_dimension("ppo.kl_target", dimension.written()) == dimension


def test_pinning_the_key_of_a_condition_settles_it(tmp_path):
    assert not in_a_file(tmp_path, CONDITIONAL, "ppo.use_kl_loss=false").space
    assert (
        str(*in_a_file(tmp_path, CONDITIONAL, "ppo.use_kl_loss=true").space.values())
        == "0.01, 0.02"
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (["ppo.lr: choice(0.1, 0.2) if ppo.use_kl=true"], "no key ppo.use_kl"),
        (
            ["ppo.lr: choice(0.1, 0.2) if ppo.gamma=0.9", "ppo.gamma: interval(0.5, 1.0)"],
            "a choice",
        ),
        (["ppo.lr: choice(0.1, 0.2) if ppo.gamma=0.9", "ppo.gamma: [0.5, 0.6]"], "never happens"),
        (["seed: choice(1, 2) if ppo.gamma=0.5", "ppo.gamma: [0.5, 0.6]"], "takes no condition"),
    ],
)
def test_a_condition_that_cannot_work_is_refused(tmp_path, space, message):
    with pytest.raises(BadInput, match=message):
        in_a_file(tmp_path, space)


def test_a_sampler_knows_the_order_of_a_stepped_range(fake_sweep):
    line = "ppo.train_batch_size=range(20,2001,20) search=tpe search.pruner=none budget.trials=25"
    tried = searched(
        fake_sweep, line, lambda config: 10.0 + abs(config.ppo.train_batch_size - 1500)
    )
    sizes = [trial.params["ppo.train_batch_size"] for trial in tried]
    assert str(*fake_sweep.protocol.definition.space.values()) == "20 to 2000 in steps of 20"
    assert not any(size % 20 for size in sizes) and abs(np.median(sizes[-10:]) - 1500) < 200


def test_a_limit_is_a_constraint_and_may_come_from_the_existing_plan(fake_sweep):
    def measures(config):
        return {"delay_p95_s": 100 - 1000 * config.ppo.lr, "co2_kg": 1000 * config.ppo.lr}

    def scored(spec, seed):
        found = measures(spec.config) if spec.record else {"delay_p95_s": 200, "co2_kg": 5}
        return {key: value + seed % 2 / 100 for key, value in found.items()}

    goal = "scenario.objective=delay_p95_s scenario.limits.co2_kg=existing"
    fake_sweep.open(f"{goal} ppo.lr=0.002,0.004,0.008").score(scored)
    sweep_state = fake_sweep.run(measures, scored)
    assert [trial.disqualified for trial in sweep_state.trials] == [None, None, "too much co2_kg"]
    excesses = [trial.constraints["co2_kg"] for trial in fake_sweep.study().trials]
    assert excesses == pytest.approx([-3, -1, 3], abs=0.01)
    assert (
        sweep_state.best.params == {"ppo.lr": 0.004}
        and "95th-percentile delay of 96" in sweep_state.verdict.sentence
    )


def test_a_limit_on_emissions_has_them_measured(tiny):
    words = [f"scenario.sumocfg={tiny}", "scenario.limits.co2_kg=3", "scenario.objective=arrived"]
    problem = load_problem(compose_sweeps(words)[0].config.scenario)
    scores = problem.score("max_pressure", 1)
    assert problem.objective.direction == "max" and scores["co2_kg"] > 3
    assert scores["longest_wait_s"] > scores["waiting_s"] > 0
    assert problem.objective.violation(scores) == "too much co2_kg"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scenario.objective=delay_p95", "Did you mean delay_p95_s?"),
        ("scenario.limits.throughput_per_hour=3", "no measure of this scenario"),
        ("scenario=highway scenario.limits.co2_kg=today", "a number of at least 0, or existing"),
        ("budget.deadline=morning", "a time of day such as 07:30"),
        ("budget.deadline=25:00", "a time of day such as 07:30"),
        ("tracking.tags.kind=mine", "a tag of the sweep's own"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(cli, line, message):
    assert message in cli("run", *line.split(), status=2)
