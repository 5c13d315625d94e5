"""These tests cover the diagnosis of a sweep's bottleneck, and the forecast of its duration."""

import re

import pytest

from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.planner import make_plan
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.sweep_config import Budget
from sweeps.driver.deadline import estimate_pace
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import Objective
from sweeps.report.text import budget_line
from sweeps.report.timing import Forecast, diagnose, steps_left
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.training.messages import ACTIVITIES

DELAY = Objective("delay_s", "min")


def planned(nodes, overrides):
    """Return a sweep of 64 trials, and the summary of its plan on these nodes."""
    (definition,) = compose_sweeps(["sweep=lr_entropy", "budget.trials=64", *overrides])
    return definition, make_plan(assumed_nodes(nodes), definition.config.cluster, 64).summary()


@pytest.mark.parametrize(
    ("line", "bottleneck", "minibatches", "advice"),
    [
        ("1x8", "simulation", 1, "A GPU would not help: this runs on CPUs. More of them would"),
        ("1x8+1 cluster.runners=3", "simulation", 1, "cluster.runners=null to use the 4"),
        ("1x8", "inference", 1, "model.hidden"),
        ("1x8", "evaluation", 1, "evaluation.count=2"),
        ("1x8", "learning", 50_000, "A GPU would not help: a minibatch takes only 2.0 ms"),
        ("1x8", "learning", 1000, "A GPU would help"),
        ("1x8+1 cluster.gpus_per_trial=0", "learning", 1000, "cluster.gpus_per_trial=null"),
        ("4x14+1", "learning", 1000, "cluster.learners=2"),
        ("4x14+1 ppo.sample_ahead=false", "learning", 50_000, "ppo.sample_ahead=true"),
        ("4x14+1 ppo.sample_ahead=true cluster.gpus_per_trial=1", "learning", 50_000, "trial=null"),
        ("4x14+1", "waiting", 1, "ppo.train_batch_size=960"),
        ("4x14+1 cluster.learners=4", "waiting", 1, "ppo.decentralized=true"),
    ],
)
def test_it_names_the_bottleneck_and_overrides_that_work(line, bottleneck, minibatches, advice):
    nodes, *overrides = line.split()
    definition, plan = planned(nodes, overrides)
    seconds = dict.fromkeys(ACTIVITIES, 5.0) | {bottleneck: 100.0}
    seconds["gpu"] = seconds["learning"] * bool(plan.trial.gpus)
    trial = TrialRecord(0, {}, seconds=seconds, minibatches=minibatches)
    result = Result("s", "", DELAY, definition.budget, trials=(trial,), plan=plan)
    found = diagnose(result, definition.config, PPOTrainer())
    assert (found.bottleneck, found.shares[bottleneck]) == (bottleneck, 0.8)
    assert advice in found.advice
    for override in re.findall(r"\w+\.\w+=[\w.]*\w", found.advice):
        assert planned(nodes, [*overrides, override]) != (definition, plan)


def test_a_long_trial_gets_its_forecast_and_diagnosis_before_its_first_evaluation():
    definition, plan = planned("1x8", [])
    forecast, said = Forecast(), {}
    for now_s in range(130):
        batches = now_s // 45
        seconds = {"simulation": 45.0 * batches}
        trial = TrialRecord(0, {}, running=True, steps=30_000 * batches, seconds=seconds)
        result = Result("s", "", DELAY, Budget(1, 3_000_000, 0), trials=(trial,), plan=plan)
        left_s = forecast.time_left_s(result, now_s)
        said[now_s] = (
            left_s and left_s + now_s,
            bool(diagnose(result, definition.config, PPOTrainer())),
        )
    assert said[89] == (None, False) and said[90] == said[129] == (4500, True)


@pytest.mark.parametrize(
    ("line", "steps"),
    [
        ("budget.steps=1000,90000", "1,000 to 90,000"),
        ("budget.steps=int(interval(100,600)) ppo.lr=0.1,0.2", "100 to 600"),
        ("ppo.train_batch_size=60,120 budget.steps=${ppo.train_batch_size}", "60 to 120"),
        ("ppo.lr=0.1,0.2", "18,000"),
    ],
)
def test_the_budget_tells_the_steps_that_are_searched(line, steps):
    (definition,) = compose_sweeps(line.split(), multirun=True)
    assert f"trials of {steps} steps" in budget_line(definition.budget)


def test_the_forecast_and_the_deadline_count_each_trials_own_steps():
    (definition,) = compose_sweeps(
        ["budget.steps=1000,90000", "finals.enabled=false"], multirun=True
    )
    trials = tuple(
        TrialRecord(number, {"budget.steps": steps}, steps=500, curve=[1], seconds={"learning": 5})
        for number, steps in enumerate([1000, 90_000])
    )
    assert steps_left(Result("s", "", DELAY, definition.budget, trials=trials)) == 500 + 89_500
    pace = estimate_pace(trials, definition, slots=1, cpus=1)
    assert pace.unfinished_s(trials, definition.budget) == pytest.approx(900, rel=0.15)
