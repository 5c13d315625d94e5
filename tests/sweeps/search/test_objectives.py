"""These tests cover searches with several objectives, and their Pareto front."""

import dataclasses

import optuna
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.errors import BadInput
from sweeps.problems import Objective
from sweeps.report.next_steps import export_command
from sweeps.search.pareto import pareto_front
from sweeps.search.pruners import unlikely_to_win
from sweeps.storage.old_formats import with_curve
from sweeps.storage.records import COMPLETE, TrialRecord
from tests.helpers.fake_sweep import FakeSweep, run_trial

BOTH = "scenario.objective=[delay_s,arrived] ppo.gamma=interval(0,1) ppo.lambda_=interval(0,1)"


def measures(config):
    """A higher gamma trades delay for arrivals, and a higher lambda harms both."""
    gamma, harm = config.ppo.gamma, config.ppo.lambda_
    return {"delay_s": 10 + 10 * gamma + 20 * harm, "arrived": 50 + 40 * gamma - 40 * harm}


def front_of(sweep):
    state = sweep.sweep_state
    return pareto_front(state.settings, state.trials, sweep.protocol.objective)


def brute_force(trials):
    points = {
        t.number: (t.measures["delay_s"], -t.measures["arrived"])
        for t in trials
        if t.state == COMPLETE and not t.disqualified
    }
    return {
        number
        for number, (a, b) in points.items()
        if not any(c <= a and d <= b and (c, d) != (a, b) for c, d in points.values())
    }


@pytest.mark.parametrize("more", ["", "scenario.limits.delay_s=20", "search.sampler=random"])
def test_the_front_is_that_of_brute_force_also_after_a_resume(tmp_path, more):
    sweep = FakeSweep(tmp_path)
    for trials in (7, 24):
        queue = sweep.open(f"{BOTH} budget.trials={trials} {more}").search()
        while queue.remaining:
            run_trial(queue, measures, every=300)
        front, records = front_of(sweep), sweep.sweep_state.trials
        assert {point.trial for point in front} == brute_force(records)
    assert 2 < len(front) < 24 and front[0].trial == sweep.sweep_state.best.trial
    assert all(records[p.trial].measures.items() >= p.values.items() for p in front)
    assert front_of(sweep.open(f"{BOTH} budget.trials=24 {more}")) == front
    assert {trial.number for trial in sweep.study().best_trials} == brute_force(records)
    directions = optuna.study.StudyDirection
    assert sweep.study().directions == [directions.MINIMIZE, directions.MAXIMIZE]


@pytest.mark.parametrize(("sampler", "trials"), [("tpe", 30), ("gp", 8)])
def test_the_sampler_learns_from_both_objectives(tmp_path, sampler, trials):
    sweep = FakeSweep(tmp_path).open(f"{BOTH} budget.trials={trials} search.sampler={sampler}")
    sweep.train(sweep.search(), measures)
    later = [trial.params for trial in sweep.sweep_state.trials[trials // 2 :]]
    assert sum(params["ppo.lambda_"] for params in later) / len(later) < 0.3
    assert max(params["ppo.gamma"] for params in later) > 0.6


def test_replicates_stand_on_the_front_with_their_mean(tmp_path):
    sweep = FakeSweep(tmp_path).open("scenario.objective=[delay_s,arrived] ppo.gamma=0,1 seed=0,1")
    sweep.train(sweep.search(), lambda c: measures(c) | {"arrived": 9 * c.ppo.gamma + c.seed})
    assert [point.values["arrived"] for point in front_of(sweep)] == [0.5, 9.5]


def test_every_objectives_curve_can_be_rebuilt_for_a_sweep_that_extends(tmp_path):
    sweep = FakeSweep(tmp_path).open(f"{BOTH} budget.trials=1")
    record, protocol = run_trial(sweep.search(), measures), sweep.protocol
    bare = dataclasses.replace(record, curve=[], other_curves={})
    assert len(record.other_curves["arrived"]) == 6
    assert with_curve(bare, protocol.definition, sweep.folder.history, protocol.objective) == record


def test_only_a_trial_that_is_beaten_on_every_objective_is_pruned():
    objective = Objective("a", "min", others=(Objective("b", "min"),))
    leaders = [(10, 100)] * 4 + [(100, 10)] * 4
    running = [(10, 500), (500, 10), (60, 60), (500, 500)]
    records = [
        TrialRecord(n, {}, state=state, curve=[a] * points, other_curves={"b": [b] * points})
        for n, ((a, b), state, points) in enumerate(
            [*((each, COMPLETE, 2) for each in leaders), *((e, "unfinished", 1) for e in running)]
        )
    ]
    assert [record.number for record in unlikely_to_win(records, objective)] == [11]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scenario.objective=[delay_s,delay_s]", "Name each measure once"),
        (f"{BOTH} search.sampler=cmaes", "use tpe or gp"),
        (f"{BOTH} search.pruner=median", "use unlikely or none"),
        ("scenario=gym scenario.env=a scenario.objective=[a,b] scenario.direction=min", "min,max"),
    ],
)
def test_what_takes_one_objective_is_refused(line, message):
    with pytest.raises(BadInput, match=message):
        compose_sweeps(line.split(), True)


def test_the_command_that_exports_a_trial_of_the_front_names_the_sweeps_own_folder():
    (definition,) = compose_sweeps(["output_dir=my runs"])
    assert export_command("s", 3, definition) == "sweeps export 'my runs/s/trials/3'"


def test_a_list_of_one_objective_is_that_objective():
    listed, plain = (compose_sweeps([f"scenario.objective={v}"]) for v in ("[stops]", "stops"))
    assert listed == plain
