"""These tests run the trial queue on a real Optuna study, with reports that the test writes."""

import pytest

from sweeps.errors import SweepFailed
from sweeps.search.trial_store import open_storage
from sweeps.training.evaluator import EpisodeResult
from sweeps.training.messages import Fault, TrialReport
from tests.helpers.fake_sweep import FakeSweep, eval_report, latest_record, run_trial

RANGE = "ppo.lr=tag(log,interval(1e-4,1e-2)) budget.trials=8"


@pytest.fixture
def fake_sweep(tmp_path):
    return FakeSweep(tmp_path)


def open_queue(fake_sweep, line=""):
    """Begin an invocation of eight trials with the median pruner, and return its queue."""
    return fake_sweep.open(f"{RANGE} search.pruner=median {line}").search()


def test_the_first_trial_is_the_defaults_even_outside_the_space(fake_sweep):
    queue = open_queue(fake_sweep, "ppo.num_epochs=7,8 ppo.gamma=interval(0.1,0.2)")
    records = [run_trial(queue, 10.0) for _ in range(8)]
    assert records[0].params == {"ppo.lr": 0.0015, "ppo.num_epochs": 4, "ppo.gamma": 0.9}
    assert all(
        r.params["ppo.gamma"] <= 0.2 and r.params["ppo.num_epochs"] >= 7 for r in records[1:]
    )
    assert queue.take() is None


def test_the_median_pruner_waits_for_a_third_and_remembers_across_invocations(tmp_path):
    (folder := tmp_path / "a ?%20 b").mkdir()
    fake_sweep = FakeSweep(folder, open_storage(folder / "ledger.db"))
    queue = open_queue(fake_sweep)
    run_trial(queue, 10.0), run_trial(queue, 12.0)
    fake_sweep = FakeSweep(folder, open_storage(folder / "ledger.db"))
    loser, winner = run_trial(open_queue(fake_sweep), 50.0), run_trial(open_queue(fake_sweep), 9.0)
    assert (loser.state, loser.steps, winner.state) == ("pruned", 200, "complete")
    study = fake_sweep.study()
    assert [t.state.name for t in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED", "COMPLETE"]
    assert study.best_params == winner.params == study.best_trial.user_attrs["record"]["params"]


@pytest.mark.parametrize("pruner", ["unlikely", "median"])
def test_trials_that_collide_cannot_win_and_prune_no_safe_one(fake_sweep, pruner):
    queue = open_queue(fake_sweep, f"scenario=highway search.pruner={pruner}")
    reckless = [run_trial(queue, 1.0, collisions=2) for _ in range(3)]
    safe = run_trial(queue, 30.0)
    assert {record.disqualified for record in reckless} == {"collisions"}
    assert (
        fake_sweep.sweep_state.best.trial
        == fake_sweep.sweep_state.settings[0].best_trial
        == safe.number
    )
    assert safe.state == "complete"


def test_without_a_pruner_every_trial_runs_its_budget(fake_sweep):
    queue = open_queue(fake_sweep, "search.pruner=none")
    assert {run_trial(queue, value).steps for value in (1.0, 2.0, 90.0, 99.0)} == {600}


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_reopened_sampler_goes_on_as_if_never_stopped(fake_sweep, tmp_path, sampler):
    def rates(next_queue):
        return [run_trial(next_queue(), -float(n), every=600).params["ppo.lr"] for n in range(8)]

    line = f"search.sampler={sampler}"
    queue = open_queue(FakeSweep(tmp_path / "other"), line)
    reopened = rates(lambda: open_queue(fake_sweep, line))
    assert reopened == rates(lambda: queue) and len(set(reopened)) == 8


def test_a_grid_that_was_cut_short_runs_exactly_its_other_points(fake_sweep):
    queue = fake_sweep.open("seed=1,2 ppo.lr=0.1,0.2,0.3").search()
    for _ in range(3):
        run_trial(queue, 1.0, every=600)
    fake_sweep.train(fake_sweep.open("seed=1,2 ppo.lr=0.1,0.2,0.3").search(), 1.0)
    assert [
        trial.params for trial in fake_sweep.sweep_state.trials
    ] == fake_sweep.protocol.definition.points


def test_a_damaged_checkpoint_falls_back_and_history_keeps_one_value_a_step(fake_sweep, notes):
    run_trial(open_queue(fake_sweep), 10.0, until=400)
    older, newest = sorted(fake_sweep.folder.path.glob("trials/0/checkpoint-*"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    record, spec = (queue := open_queue(fake_sweep)).take()
    assert spec.checkpoint.steps == spec.checkpoint.weights["w"][0] == 300
    assert spec.eval_point_steps == 400 and "damaged" in notes[0]
    for steps in (400, 500, 600):
        queue.evaluate(record, steps, 5.0)
    files = fake_sweep.folder.trial("trials", 0)
    history = [(row.steps, row.metrics["eval/delay_s"]) for row in files.history()]
    assert history == [(100, 10), (200, 10), (300, 10), (400, 10), (500, 5), (600, 5)]
    assert not older.exists() and latest_record(queue, record).best == files.load_best().evaluated
    assert latest_record(queue, record).best.objective == 5


def test_best_weights_that_are_damaged_in_mid_training_are_told_of(fake_sweep, notes):
    queue = open_queue(fake_sweep)
    record = run_trial(queue, 1.0, until=100)
    fake_sweep.folder.trial("trials", 0).best_path.write_bytes(b"")
    queue.evaluate(record, 200, 9.0)
    assert (
        "chosen from step 200 on" in notes[0] and latest_record(queue, record).best.objective == 9
    )


def test_a_driver_that_died_between_asking_and_recording_leaves_no_gap(fake_sweep):
    run_trial(open_queue(fake_sweep), 10.0)
    fake_sweep.study().ask()
    queue = open_queue(fake_sweep, "budget.trials=3")
    assert [run_trial(queue, 10.0).number for _ in range(queue.remaining)] == [1, 2]
    assert len(fake_sweep.study().trials) == 3


def test_losses_are_retried_a_bounded_number_of_times_and_again_next_time(fake_sweep):
    queue = open_queue(fake_sweep, "cluster.retries=2 budget.trials=2")
    run_trial(queue, 10.0)
    queue.on_lost(run_trial(queue, 9.0, until=300), "Its node died.")
    for _ in range(2):
        queue.on_lost(record := queue.take()[0], "Its node died.")
    record = latest_record(queue, record)
    assert (record.number, record.state, record.retries, queue.remaining) == (1, "failed", 2, 0)
    queue = open_queue(fake_sweep, "budget.trials=2")
    record, spec = queue.take()
    assert (record.number, record.error, spec.checkpoint.steps) == (1, None, 300)
    queue.evaluate(record, 600, 8.0)
    assert fake_sweep.study().best_value == 8


def test_trials_that_die_by_themselves_never_cost_a_later_invocation_its_verdict(fake_sweep):
    for _ in range(2):
        queue = open_queue(fake_sweep, "cluster.retries=0 search.pruner=none")
        while taken := queue.take():
            if taken[0].number % 2:
                queue.on_lost(taken[0], "It ran out of memory.")
            else:
                queue.evaluate(taken[0], 600, 10.0)
        assert [record.state for record in queue.records] == ["complete", "failed"] * 4


def test_a_failed_trial_has_no_score_does_not_disturb_pruning_and_stays_failed(fake_sweep):
    queue = open_queue(fake_sweep, "budget.trials=6")
    run_trial(queue, 10.0), run_trial(queue, 10.0)
    for _ in range(3):
        lucky = run_trial(queue, 1.0, until=300)
        queue.on_report(lucky, TrialReport(fault=Fault("Diverged: nan")))
    lucky = latest_record(queue, lucky)
    assert (lucky.state, lucky.objective, lucky.error) == ("failed", None, "Diverged: nan")
    assert run_trial(queue, 9.0).state == "complete"
    assert not open_queue(fake_sweep, "budget.trials=6").remaining


def test_an_invalid_combination_fails_only_its_trial(fake_sweep):
    queue = open_queue(
        fake_sweep, "ppo.lr=0.001 scenario.min_green_s=5,40 scenario.max_red_s=30,60"
    )
    fake_sweep.train(queue, 10.0)
    states = [record.state for record in queue.records]
    assert states == ["complete", "complete", "failed", "complete"]
    assert "Invalid combination" in queue.records[2].error


def test_alike_failures_stop_the_sweep_and_run_again_after_the_others(fake_sweep):
    queue = open_queue(fake_sweep)
    with pytest.raises(SweepFailed, match="all failed alike: Broken at 2"):
        for number in range(8):
            queue.on_report(queue.take()[0], TrialReport(fault=Fault(f"Broken at {number}")))
    queue = open_queue(fake_sweep)
    assert [run_trial(queue, 10.0).number for _ in range(queue.remaining)] == [
        3,
        4,
        5,
        6,
        7,
        0,
        1,
        2,
    ]


def test_a_faulty_machine_stops_the_sweep_before_it_eats_the_budget(fake_sweep):
    queue = open_queue(fake_sweep, "cluster.retries=0")
    run_trial(queue, 10.0)
    with pytest.raises(SweepFailed, match="Fix that disk"):
        queue.on_report(
            queue.take()[0], TrialReport(fault=Fault("No space left", is_disk_error=True))
        )
    with pytest.raises(SweepFailed, match="kept dying"):
        while queue.remaining:
            queue.on_lost(queue.take()[0], "CUDA error")
    assert len(queue.records) == 4 and open_queue(fake_sweep).remaining == 7


def test_training_goes_on_without_its_evaluations_which_count_in_the_order_of_their_steps(
    fake_sweep,
):
    queue = open_queue(fake_sweep, "budget.trials=1")
    record, _ = queue.take()
    goes_on = [queue.on_report(record, eval_report(steps)) for steps in range(100, 601, 100)]
    assert goes_on == [True] * 5 + [False] and (queue.waiting, queue.running) == (0, 1)
    for request in reversed(queue.requests):
        assert latest_record(queue, record).objective is None
        request.done(
            EpisodeResult({"delay_s": abs(request.episode.weights["w"][0] - 200)}, 1.0, 1.0)
        )
    record = latest_record(queue, record)
    assert (record.state, record.objective, record.best.steps) == ("complete", 400, 200)
    history = fake_sweep.folder.trial("trials", 0).history()
    assert [row.steps for row in history] == list(range(100, 601, 100)) and not queue.remaining


def test_pruning_acts_when_a_result_arrives_and_calls_off_the_later_episodes(fake_sweep):
    queue = open_queue(fake_sweep)
    run_trial(queue, 10.0), run_trial(queue, 12.0)
    record, _ = queue.take()
    for steps in (100, 200, 300, 400):
        queue.on_report(record, eval_report(steps))
    later, queue.requests[4:] = queue.requests[4:], []
    queue.answer(50.0)
    assert (latest_record(queue, record).state, latest_record(queue, record).steps) == (
        "pruned",
        200,
    )
    assert len(later) == 4 and not any(request.is_wanted() for request in later)
    queue.on_lost(record, "Its node died.")
    assert not queue.on_report(record, eval_report(500)) and queue.remaining == 5


@pytest.mark.parametrize("reached", [500, 600])
def test_a_killed_driver_loses_none_of_the_evaluations_that_were_waiting(fake_sweep, reached):
    queue = open_queue(fake_sweep, "budget.trials=1")
    record = run_trial(queue, 10.0, until=100)
    for steps in range(200, reached + 1, 100):
        queue.on_report(record, eval_report(steps))
    queue = open_queue(fake_sweep, "budget.trials=1")
    taken = queue.take()
    requested = [request.episode.weights["w"][0] for request in queue.requests[::2]]
    assert requested == list(range(200, reached + 1, 100))
    if reached < 600:
        assert taken[1].checkpoint.steps == taken[1].eval_point_steps == 500
        queue.on_report(record, eval_report(600))
    else:
        assert taken is None
    queue.answer(5.0)
    assert latest_record(queue, record).state == "complete"
    assert len(fake_sweep.folder.trial("trials", 0).history()) == 6


def test_an_evaluation_that_fails_ends_its_trial_for_good_or_for_now(fake_sweep):
    queue = open_queue(fake_sweep, "budget.trials=4")
    run_trial(queue, 10.0)
    for fault in (Fault("It broke."), Fault("Its node died.", lost=True)):
        queue.on_report(queue.take()[0], eval_report(100))
        queue.requests[-1].failed(fault)
    assert "delay_s is nan" in run_trial(queue, float("nan")).error
    assert [(r.state, r.machine_fault) for r in queue.records[1:3]] == [
        ("failed", False),
        ("failed", True),
    ]
    assert open_queue(fake_sweep, "budget.trials=4").remaining == 1
