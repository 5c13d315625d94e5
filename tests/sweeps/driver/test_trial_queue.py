"""The search's bookkeeping, on a real Optuna study, with reports written by the test."""

import pytest

from sweeps.errors import SweepFailed
from sweeps.search.trial_store import open_storage
from sweeps.training.evaluator import Outcome
from sweeps.training.messages import Fault, Report
from tests.helpers.fake_sweep import Paper, marked, now, play

RANGE = "ppo.lr=tag(log,interval(1e-4,1e-2)) budget.trials=8"


@pytest.fixture
def paper(tmp_path):
    return Paper(tmp_path)


def open_stage(paper, line=""):
    return paper.open(f"{RANGE} search.pruner=median {line}").search()


def test_the_first_trial_is_the_defaults_even_outside_the_space(paper):
    stage = open_stage(paper, "ppo.num_epochs=7,8 ppo.gamma=interval(0.1,0.2)")
    records = [play(stage, 10.0) for _ in range(8)]
    assert records[0].params == {"ppo.lr": 0.0015, "ppo.num_epochs": 4, "ppo.gamma": 0.9}
    assert all(
        r.params["ppo.gamma"] <= 0.2 and r.params["ppo.num_epochs"] >= 7 for r in records[1:]
    )
    assert stage.take() is None


def test_the_median_pruner_waits_for_a_third_and_remembers_across_invocations(tmp_path):
    (folder := tmp_path / "a ?%20 b").mkdir()
    paper = Paper(folder, open_storage(folder / "ledger.db"))
    stage = open_stage(paper)
    play(stage, 10.0), play(stage, 12.0)
    paper = Paper(folder, open_storage(folder / "ledger.db"))
    loser, winner = play(open_stage(paper), 50.0), play(open_stage(paper), 9.0)
    assert (loser.state, loser.steps, winner.state) == ("pruned", 200, "complete")
    study = paper.study()
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED", "COMPLETE"]
    assert study.best_params == winner.params == study.best_trial.user_attrs["record"]["params"]


@pytest.mark.parametrize("pruner", ["unlikely", "median"])
def test_trials_that_collide_cannot_win_and_prune_no_safe_one(paper, pruner):
    stage = open_stage(paper, f"scenario=highway search.pruner={pruner}")
    reckless = [play(stage, 1.0, collisions=2) for _ in range(3)]
    safe = play(stage, 30.0)
    assert {record.disqualified for record in reckless} == {"collisions"}
    assert paper.account.best.trial == paper.account.settings[0].best_trial == safe.number
    assert safe.state == "complete"


def test_without_a_pruner_every_trial_runs_its_budget(paper):
    stage = open_stage(paper, "search.pruner=none")
    assert {play(stage, value).steps for value in (1.0, 2.0, 90.0, 99.0)} == {600}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_reopened_sampler_goes_on_as_if_never_stopped(paper, tmp_path, sampler):
    def rates(next_stage):
        return [play(next_stage(), -float(n), every=600).params["ppo.lr"] for n in range(8)]

    line = f"search.sampler={sampler}"
    stage = open_stage(Paper(tmp_path / "other"), line)
    reopened = rates(lambda: open_stage(paper, line))
    assert reopened == rates(lambda: stage) and len(set(reopened)) == 8


def test_a_grid_that_was_cut_short_runs_exactly_its_other_points(paper):
    stage = paper.open("seed=1,2 ppo.lr=0.1,0.2,0.3").search()
    for _ in range(3):
        play(stage, 1.0, every=600)
    paper.train(paper.open("seed=1,2 ppo.lr=0.1,0.2,0.3").search(), 1.0)
    assert [trial.params for trial in paper.account.trials] == paper.contest.definition.points


def test_a_damaged_checkpoint_falls_back_and_history_keeps_one_value_a_step(paper, notes):
    play(open_stage(paper), 10.0, until=400)
    older, newest = sorted(paper.folder.path.glob("trials/0/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    record, job = (stage := open_stage(paper)).take()
    assert job.checkpoint.steps == job.checkpoint.weights["w"][0] == 300
    assert job.marked_steps == 400 and "damaged" in notes[0]
    for steps in (400, 500, 600):
        stage.evaluate(record, steps, 5.0)
    files = paper.folder.trial("trials", 0)
    history = [(row.steps, row.metrics["eval/delay_s"]) for row in files.history()]
    assert history == [(100, 10), (200, 10), (300, 10), (400, 10), (500, 5), (600, 5)]
    assert not older.exists() and now(stage, record).best == files.load_best().evaluated
    assert now(stage, record).best.objective == 5


def test_best_weights_that_are_damaged_in_mid_training_are_told_of(paper, notes):
    stage = open_stage(paper)
    record = play(stage, 1.0, until=100)
    paper.folder.trial("trials", 0).best_path.write_bytes(b"")
    stage.evaluate(record, 200, 9.0)
    assert "chosen from step 200 on" in notes[0] and now(stage, record).best.objective == 9


def test_a_driver_that_died_between_asking_and_recording_leaves_no_gap(paper):
    play(open_stage(paper), 10.0)
    paper.study().ask()
    stage = open_stage(paper, "budget.trials=3")
    assert [play(stage, 10.0).number for _ in range(stage.remaining)] == [1, 2]
    assert len(paper.study().trials) == 3


def test_losses_are_retried_a_bounded_number_of_times_and_again_next_time(paper):
    stage = open_stage(paper, "cluster.retries=2 budget.trials=2")
    play(stage, 10.0)
    stage.on_lost(play(stage, 9.0, until=300), "Its node died.")
    for _ in range(2):
        stage.on_lost(record := stage.take()[0], "Its node died.")
    record = now(stage, record)
    assert (record.number, record.state, record.retries, stage.remaining) == (1, "failed", 2, 0)
    stage = open_stage(paper, "budget.trials=2")
    record, job = stage.take()
    assert (record.number, record.error, job.checkpoint.steps) == (1, None, 300)
    stage.evaluate(record, 600, 8.0)
    assert paper.study().best_value == 8


def test_trials_that_die_by_themselves_never_cost_a_later_invocation_its_verdict(paper):
    for _ in range(2):
        stage = open_stage(paper, "cluster.retries=0 search.pruner=none")
        while taken := stage.take():
            if taken[0].number % 2:
                stage.on_lost(taken[0], "It ran out of memory.")
            else:
                stage.evaluate(taken[0], 600, 10.0)
        assert [record.state for record in stage.records] == ["complete", "failed"] * 4


def test_a_failed_trial_has_no_score_does_not_disturb_pruning_and_stays_failed(paper):
    stage = open_stage(paper, "budget.trials=6")
    play(stage, 10.0), play(stage, 10.0)
    for _ in range(3):
        lucky = play(stage, 1.0, until=300)
        stage.on_report(lucky, Report(fault=Fault("Diverged: nan")))
    lucky = now(stage, lucky)
    assert (lucky.state, lucky.objective, lucky.error) == ("failed", None, "Diverged: nan")
    assert play(stage, 9.0).state == "complete"
    assert not open_stage(paper, "budget.trials=6").remaining


def test_an_invalid_combination_fails_only_its_trial(paper):
    stage = open_stage(paper, "ppo.lr=0.001 scenario.min_green_s=5,40 scenario.max_red_s=30,60")
    paper.train(stage, 10.0)
    states = [record.state for record in stage.records]
    assert states == ["complete", "complete", "failed", "complete"]
    assert "Invalid combination" in stage.records[2].error


def test_alike_failures_stop_the_sweep_and_run_again_after_the_others(paper):
    stage = open_stage(paper)
    with pytest.raises(SweepFailed, match="all failed alike: Broken at 2"):
        for number in range(8):
            stage.on_report(stage.take()[0], Report(fault=Fault(f"Broken at {number}")))
    stage = open_stage(paper)
    assert [play(stage, 10.0).number for _ in range(stage.remaining)] == [3, 4, 5, 6, 7, 0, 1, 2]


def test_a_faulty_machine_stops_the_sweep_before_it_eats_the_budget(paper):
    stage = open_stage(paper, "cluster.retries=0")
    play(stage, 10.0)
    with pytest.raises(SweepFailed, match="Mend that disk"):
        stage.on_report(stage.take()[0], Report(fault=Fault("No space left", of_disk=True)))
    with pytest.raises(SweepFailed, match="kept dying"):
        while stage.remaining:
            stage.on_lost(stage.take()[0], "CUDA error")
    assert len(stage.records) == 4 and open_stage(paper).remaining == 7


def test_training_goes_on_without_its_evaluations_which_count_in_the_order_of_their_steps(paper):
    stage = open_stage(paper, "budget.trials=1")
    record, _ = stage.take()
    goes_on = [stage.on_report(record, marked(steps)) for steps in range(100, 601, 100)]
    assert goes_on == [True] * 5 + [False] and (stage.waiting, stage.under_way) == (0, 1)
    for order in reversed(stage.orders):
        assert now(stage, record).objective is None
        order.done(Outcome({"delay_s": abs(order.episode.weights["w"][0] - 200)}, 1.0, 1.0))
    record = now(stage, record)
    assert (record.state, record.objective, record.best.steps) == ("complete", 400, 200)
    history = paper.folder.trial("trials", 0).history()
    assert [row.steps for row in history] == list(range(100, 601, 100)) and not stage.remaining


def test_pruning_acts_when_a_result_arrives_and_calls_off_the_later_episodes(paper):
    stage = open_stage(paper)
    play(stage, 10.0), play(stage, 12.0)
    record, _ = stage.take()
    for steps in (100, 200, 300, 400):
        stage.on_report(record, marked(steps))
    later, stage.orders[4:] = stage.orders[4:], []
    stage.answer(50.0)
    assert (now(stage, record).state, now(stage, record).steps) == ("pruned", 200)
    assert len(later) == 4 and not any(order.is_wanted() for order in later)
    stage.on_lost(record, "Its node died.")
    assert not stage.on_report(record, marked(500)) and stage.remaining == 5


@pytest.mark.parametrize("reached", [500, 600])
def test_a_killed_driver_loses_none_of_the_evaluations_that_were_waiting(paper, reached):
    stage = open_stage(paper, "budget.trials=1")
    record = play(stage, 10.0, until=100)
    for steps in range(200, reached + 1, 100):
        stage.on_report(record, marked(steps))
    stage = open_stage(paper, "budget.trials=1")
    taken = stage.take()
    ordered = [order.episode.weights["w"][0] for order in stage.orders[::2]]
    assert ordered == list(range(200, reached + 1, 100))
    if reached < 600:
        assert taken[1].checkpoint.steps == taken[1].marked_steps == 500
        stage.on_report(record, marked(600))
    else:
        assert taken is None
    stage.answer(5.0)
    assert now(stage, record).state == "complete"
    assert len(paper.folder.trial("trials", 0).history()) == 6


def test_an_evaluation_that_fails_ends_its_trial_for_good_or_for_now(paper):
    stage = open_stage(paper, "budget.trials=4")
    play(stage, 10.0)
    for fault in (Fault("It broke."), Fault("Its node died.", lost=True)):
        stage.on_report(stage.take()[0], marked(100))
        stage.orders[-1].failed(fault)
    assert "delay_s is nan" in play(stage, float("nan")).error
    assert [(r.state, r.machine_fault) for r in stage.records[1:3]] == [
        ("failed", False),
        ("failed", True),
    ]
    assert open_stage(paper, "budget.trials=4").remaining == 1
