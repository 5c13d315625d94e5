"""The search's bookkeeping, on a real ledger, with reports written by the test."""

import numpy as np
import optuna
import pytest

from sweeps.config.command_line import define
from sweeps.errors import SweepFailed
from sweeps.problems import Objective
from sweeps.problems.highway import HighwayProblem
from sweeps.search.ledger import Ledger, open_storage
from sweeps.search.stage import Stage, search_entries
from sweeps.store.result import Result
from sweeps.store.run_folder import RunFolder
from sweeps.store.trial_files import Checkpoint, Row
from sweeps.training.messages import Report

DELAY = Objective("delay_s", "min")


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "a ?%20 b").mkdir()
    return RunFolder(path)


def open_stage(folder, line="", notes=None, objective=DELAY):
    words = f"ppo.lr=tag(log,interval(1e-4,1e-2)) budget.steps=600 budget.trials=8 {line}".split()
    (definition,) = define(words, multirun=True)
    ledger = Ledger(open_storage(folder.ledger), "trials", definition, objective)
    entries = search_entries(definition, len(ledger.records))
    tell = (notes if notes is not None else []).append
    return Stage(
        ledger, list(ledger.records), entries, definition, objective, folder, lambda _: None, tell
    )


def evaluated(steps, value, collisions=0):
    checkpoint = Checkpoint(steps, {"weights/w": np.full(3, float(steps))})
    scores = {"delay_s": value, "collisions": collisions}
    return Report(checkpoint, [Row(steps, 0.0, {"eval/delay_s": value})], scores)


def play(stage, value, until=600, collisions=0):
    record, _ = stage.take()
    for steps in range(record.steps + 100, until + 1, 100):
        if not stage.on_report(record, evaluated(steps, value, collisions)):
            break
    return record


def test_the_first_trial_is_the_defaults_even_outside_the_space(folder):
    stage = open_stage(folder, "ppo.num_epochs=7,8 ppo.gamma=interval(0.1,0.2)")
    records = [play(stage, 10.0) for _ in range(8)]
    assert records[0].params == {"ppo.lr": 0.0015, "ppo.num_epochs": 4, "ppo.gamma": 0.9}
    assert all(
        r.params["ppo.gamma"] <= 0.2 and r.params["ppo.num_epochs"] >= 7 for r in records[1:]
    )
    assert stage.take() is None


def test_the_pruner_waits_for_a_third_and_remembers_across_invocations(folder):
    stage = open_stage(folder)
    play(stage, 10.0), play(stage, 12.0)
    loser, winner = play(open_stage(folder), 50.0), play(open_stage(folder), 9.0)
    assert (loser.state, loser.steps, winner.state) == ("pruned", 200, "complete")
    study = optuna.load_study(study_name="trials", storage=open_storage(folder.ledger))
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED", "COMPLETE"]
    assert study.best_params == winner.params


def test_trials_that_collide_cannot_win_and_prune_no_safe_one(folder):
    stage = open_stage(folder, objective=HighwayProblem.objective)
    reckless = [play(stage, 1.0, collisions=2) for _ in range(3)]
    safe = play(stage, 30.0)
    result = Result("s", "", HighwayProblem.objective, trials=stage.records)
    assert {record.disqualified for record in reckless} == {"collisions"}
    assert result.contenders() == [safe] == result.ranking()[:1] and safe.state == "complete"


def test_without_a_pruner_every_trial_runs_its_budget(folder):
    stage = open_stage(folder, "search.pruner=none")
    assert {play(stage, value).steps for value in (1.0, 2.0, 90.0, 99.0)} == {600}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_reopened_sampler_goes_on_as_if_never_stopped(folder, tmp_path, sampler):
    line = f"search.sampler={sampler}"
    reopened = [play(open_stage(folder, line), float(-n)).params["ppo.lr"] for n in range(8)]
    stage = open_stage(RunFolder(tmp_path), line)
    assert reopened == [play(stage, float(-n)).params["ppo.lr"] for n in range(8)]
    assert len(set(reopened)) == 8


def test_a_damaged_checkpoint_falls_back_and_history_keeps_one_value_a_step(folder):
    play(open_stage(folder), 10.0, until=400)
    older, newest = sorted(folder.path.glob("trials/0/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    notes = []
    record, job = (stage := open_stage(folder, notes=notes)).take()
    assert (job.checkpoint.steps, job.evaluated_steps, job.checkpoint.weights["w"][0]) == (
        300,
        400,
        300,
    )
    assert "damaged" in notes[0]
    for steps in (400, 500, 600):
        stage.on_report(record, evaluated(steps, 5.0))
    history = [
        (row.steps, row.metrics["eval/delay_s"]) for row in folder.trial("trials", 0).history()
    ]
    assert history == [(100, 10), (200, 10), (300, 10), (400, 10), (500, 5), (600, 5)]
    assert not older.exists() and folder.trial("trials", 0).load_best()[1]["objective"] == 5


def test_a_driver_that_died_between_asking_and_recording_leaves_no_gap(folder):
    play(open_stage(folder), 10.0)
    optuna.load_study(study_name="trials", storage=open_storage(folder.ledger)).ask()
    stage = open_stage(folder, "budget.trials=3")
    assert [play(stage, 10.0).number for _ in range(stage.remaining)] == [1, 2]


def test_losses_are_retried_a_bounded_number_of_times(folder):
    stage = open_stage(folder, "cluster.retries=2")
    play(stage, 10.0)
    for _ in range(3):
        record, _ = stage.take()
        stage.on_lost(record, "Its node died.")
    assert (record.number, record.state, record.retries) == (1, "failed", 2)


def test_a_failed_trial_has_no_score_and_does_not_disturb_pruning(folder):
    stage = open_stage(folder)
    play(stage, 10.0), play(stage, 10.0)
    for _ in range(3):
        lucky = play(stage, 1.0, until=300)
        stage.on_report(lucky, Report(error="Diverged: nan"))
    assert (lucky.state, lucky.objective, lucky.error) == ("failed", None, "Diverged: nan")
    assert play(stage, 9.0).state == "complete"


def test_an_invalid_combination_fails_only_its_trial(folder):
    stage = open_stage(folder, "ppo.lr=0.001 scenario.min_green_s=5,40 scenario.max_red_s=30,60")
    while stage.remaining:
        play(stage, 10.0)
    assert [record.state for record in stage.records] == [
        "complete",
        "complete",
        "failed",
        "complete",
    ]
    assert "Invalid combination" in stage.records[2].error


def test_alike_failures_stop_the_sweep_and_run_again_after_the_others(folder):
    stage = open_stage(folder)
    with pytest.raises(SweepFailed, match="all failed alike: Broken at 2"):
        for number in range(8):
            stage.on_report(stage.take()[0], Report(error=f"Broken at {number}"))
    stage = open_stage(folder)
    assert [play(stage, 10.0).number for _ in range(stage.remaining)] == [3, 4, 5, 6, 7, 0, 1, 2]


def test_a_faulty_machine_stops_the_sweep_before_it_eats_the_budget(folder):
    stage = open_stage(folder, "cluster.retries=0")
    play(stage, 10.0)
    with pytest.raises(SweepFailed, match="Mend that disk"):
        stage.on_report(stage.take()[0], Report(error="No space left", disk_fault=True))
    with pytest.raises(SweepFailed, match="kept dying"):
        while stage.remaining:
            stage.on_lost(stage.take()[0], "CUDA error")
    assert open_stage(folder).remaining == 5
