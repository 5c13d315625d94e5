"""These tests cover the run-off, finals that stop early, and deadlines, in fake sweeps."""

import dataclasses
import shutil
import time
from datetime import datetime

import pytest

from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.planner import make_plan
from sweeps.config.schema import ClusterConfig
from sweeps.config.validation import parse_deadline
from sweeps.driver.deadline import DeadlineController
from sweeps.driver.run_state import RunState
from sweeps.driver.scoring import EpisodeScorer
from sweeps.errors import BadInput
from sweeps.evaluation.finals import DeadlineCuts
from sweeps.problems import load_problem
from sweeps.training.seeds import retraining_seeds
from tests.helpers.fake_sweep import FakeSweep, latest_record, run_trial

SEEDS = retraining_seeds(0, 8)


@pytest.fixture
def fake_sweep(tmp_path):
    return FakeSweep(tmp_path)


def by_rate(config):
    return 10 + 1000 * config.ppo.lr


def in_finals(delays):
    """Return a function that scores episodes, with these delays in the finals.

    `delays` has a list for each learning rate, with an entry for each training seed.
    """

    def measures(spec, seed):
        if spec.record is None or spec.record.stage == "trials":
            return by_rate(spec.config) + seed % 2
        return delays[spec.config.ppo.lr][SEEDS.index(spec.config.seed)] + seed % 2 / 100

    return measures


def seeds_used(sweep_state):
    """Return the number of training seeds that each learning rate got in the finals."""
    return {p.params["ppo.lr"]: p.training_seeds for p in sweep_state.verdict.settings}


@pytest.mark.parametrize(
    ("defaults", "words", "seeds"),
    [
        ([20, 21, 19], "", 3),
        ([10.02, 9.98, 10.01], "", 3),
        ([8, 13, 10, 9, 12], "", 5),
        ([8, 13, 10, 6, 14, 10, 9, 11], "finals.seeds=8", 8),
        ([20, 21, 19, 20, 20], "finals.margin=null", 5),
    ],
)
def test_the_finals_stop_when_they_know_or_when_it_does_not_matter(
    fake_sweep, defaults, words, seeds
):
    measures = in_finals({0.001: [10] * 8, 0.0015: defaults})
    sweep_state = fake_sweep.open(f"ppo.lr=0.001,0.0015 {words}").run(by_rate, measures)
    assert (
        seeds_used(sweep_state) == {0.001: seeds, 0.0015: seeds}
        and len(sweep_state.records) == 2 * seeds
    )


def test_only_the_finalists_close_to_the_leader_go_on(fake_sweep):
    delays = {0.001: [10] * 5, 0.002: [8, 13, 10, 9, 8], 0.003: [20, 21, 22], 0.0015: [21, 19, 23]}
    sweep_state = fake_sweep.open("ppo.lr=0.001,0.002,0.003 finals.top=3").run(
        by_rate, in_finals(delays)
    )
    assert seeds_used(sweep_state) == {0.002: 5, 0.001: 5, 0.003: 3, 0.0015: 3}
    assert sweep_state.best.params == {"ppo.lr": 0.002}
    assert {record.of_trial for record in sweep_state.finals.trainings} == {0, 1, 2, None}


@pytest.mark.parametrize(("words", "winner"), [("", 0.002), ("finals.top=1", 0.0015)])
def test_the_next_in_line_enters_where_the_finalists_disappoint(fake_sweep, words, winner):
    def delay(config):
        retrained = {0.001: 90.0, 0.0015: 30.0} if config.seed in SEEDS else {}
        return retrained.get(config.ppo.lr, by_rate(config))

    line = f"ppo.lr=0.001,0.002,0.003 {words}"
    sweep_state = fake_sweep.open(line).run(delay, lambda spec, seed: delay(spec.config) + seed % 2)
    assert sweep_state.best.params == {"ppo.lr": winner} and 0.003 not in seeds_used(sweep_state)


def test_trials_too_close_to_call_get_further_episodes_and_the_hopeless_none(fake_sweep):
    searched = {0.001: 10.0, 0.002: 10.1, 0.003: 10.2, 0.004: 15.0}
    queue = fake_sweep.open("ppo.lr=0.001,0.002,0.003,0.004 search.pruner=none").search()
    while queue.remaining:
        run_trial(queue, lambda config: searched[config.ppo.lr])
    assert not fake_sweep.sweep_state.finals.progresses
    fake_sweep.score(lambda spec, _: 9.0 if spec.config.ppo.lr == 0.002 else 11.0)
    further = [spec.name for spec, _ in fake_sweep.episodes if spec.record]
    assert sorted(further) == sorted(["trial 0", "trial 1", "trial 2"] * 2)
    assert [s.finalist.name for s in fake_sweep.sweep_state.finals.progresses] == [
        "trial 1",
        "the defaults",
    ]
    means = fake_sweep.sweep_state.finals.run_off.means()
    assert list(means) == [1, 0, 2] and means[1] == pytest.approx(9.55)


def test_the_finals_score_the_last_weights_as_the_ranking_does(fake_sweep):
    fake_sweep.train(fake_sweep.open("ppo.lr=0.001,0.0015").search(), by_rate)
    queue = fake_sweep.finals()
    record = run_trial(queue, 5.0, until=300)
    queue.evaluate(record, 600, 9.0)
    record = latest_record(queue, record)
    (scored,) = {
        spec.controller.weights
        for spec in fake_sweep.sweep_state.unscored().values()
        if spec.record
    }
    assert (record.objective, record.best.objective) == (9, 5) and scored == record.last.digest
    assert fake_sweep.folder.trial("finals", 0).load_last().weights.digest() == scored


@pytest.mark.parametrize(
    ("written", "moment"),
    [
        ("7:30", "2027-01-02T07:30"),
        ("23:00", "2027-01-01T23:00"),
        ("90min", "2027-01-01T23:30"),
        ("1.5 h", "2027-01-01T23:30"),
        ("2027-03-01 06:00", "2027-03-01T06:00"),
    ],
)
def test_a_deadline_is_a_time_or_a_span(written, moment):
    assert parse_deadline(written, datetime(2027, 1, 1, 22)) == datetime.fromisoformat(moment)


@pytest.mark.parametrize("written", ["0001-01-01", "9999-12-31T23:59-12:00", "9999999d", "25:00"])
def test_a_deadline_that_no_clock_can_hold_is_refused(written):
    with pytest.raises(BadInput, match="Write a time of day"):
        parse_deadline(written, datetime(2027, 1, 1, 22))


class DeadlineHarness:
    """A DeadlineHarness holds a sweep with a deadline, two slots, and a first trial of 100 s."""

    PLAN = make_plan(assumed_nodes("1x2"), ClusterConfig(), 8).summary()

    def __init__(self, fake_sweep, deadline, line=""):
        fake_sweep.open(f"ppo.lr=interval(1e-4,1e-2) budget.deadline={deadline} {line}")
        problem = load_problem(fake_sweep.protocol.definition.config.scenario)
        if not fake_sweep.sweep_state.trials:
            RunState(
                fake_sweep.folder, fake_sweep.storage, fake_sweep.protocol, problem
            )  # This records the ledger's format.
            record = run_trial(fake_sweep.search(), 10.0)
            fake_sweep.stores["trials"].replace_record(
                dataclasses.replace(record, seconds={"learning": 100})
            )
        self.run_state = RunState(
            fake_sweep.folder, fake_sweep.storage, fake_sweep.protocol, problem
        )
        self.controller = DeadlineController(self.run_state)

    def end_search_if_due(self):
        return self.controller.end_search_if_due(self.run_state.sweep_state(), self.PLAN)


def test_the_search_ends_when_a_further_trial_would_leave_no_time_for_the_finals(fake_sweep, notes):
    assert not DeadlineHarness(fake_sweep, "9min").end_search_if_due()
    notes.clear()
    harness = DeadlineHarness(fake_sweep, "7min")
    assert harness.end_search_if_due() and len(notes) == 1
    harness.controller.shorten_finals_if_due(harness.run_state.sweep_state(), DeadlineHarness.PLAN)
    assert len(harness.run_state.sweep_state().finals.pending_settings()) == 3
    again = DeadlineHarness(fake_sweep, "7min")
    assert again.controller.at == harness.controller.at == pytest.approx(time.time() + 420, abs=60)
    assert (
        again.run_state.cuts == DeadlineCuts(search=True)
        and DeadlineHarness(fake_sweep, "1h").run_state.cuts == DeadlineCuts()
    )


@pytest.mark.parametrize(("deadline", "is_cut"), [("1h", False), ("0.1min", True)])
def test_fine_tuning_ends_when_a_further_round_would_delay_the_finals(fake_sweep, deadline, is_cut):
    harness = DeadlineHarness(fake_sweep, deadline, "budget.trials=1 finetune.episodes=70")
    harness.controller.end_finetuning_if_due(harness.run_state.sweep_state(), harness.PLAN)
    assert harness.run_state.sweep_state().finetuning.evolution.is_over == is_cut


def test_fine_tuning_starts_from_the_next_best_trial_if_the_best_weights_are_lost(
    fake_sweep, caplog
):
    fake_sweep.open("ppo.lr=1e-3,1e-2 finetune.episodes=8")
    problem = load_problem(fake_sweep.protocol.definition.config.scenario)
    opened = fake_sweep.folder, fake_sweep.storage, fake_sweep.protocol, problem
    RunState(*opened)  # This records the ledger's format.
    fake_sweep.train(fake_sweep.search(), by_rate)
    run_state = RunState(*opened)
    best = run_state.sweep_state().finetuning.record
    shutil.rmtree(fake_sweep.folder.trial(best.stage, best.number).best_path.parent)
    EpisodeScorer(run_state, print).replace_lost_weights()
    assert run_state.sweep_state().finetuning.record.params["ppo.lr"] == 1e-2
    assert f"The best weights of {best.label} are missing" in caplog.text


def test_a_deadline_that_cannot_be_met_is_told_and_still_ends_with_finals(fake_sweep, notes):
    harness = DeadlineHarness(fake_sweep, "1min")
    assert harness.end_search_if_due() and "cannot be met" in notes[-1]
    harness.controller.shorten_finals_if_due(harness.run_state.sweep_state(), DeadlineHarness.PLAN)
    assert len(harness.run_state.sweep_state().finals.pending_settings()) == 2
