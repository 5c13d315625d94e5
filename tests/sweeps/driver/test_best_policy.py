"""These tests check that `policy/` never holds a trial that is disqualified or dropped."""

import pytest

from sweeps.driver.outputs import BestPolicyWriter
from sweeps.driver.run_state import RunState, TrialEdits, apply_edits
from sweeps.errors import BadInput
from sweeps.policy import load_policy
from sweeps.problems import load_problem
from tests.helpers.fake_sweep import FakeSweep, run_trial

GRID = "ppo.lr=0.001,0.01 baselines.tuning_episodes=0"
LIMITED = f"{GRID} finals.enabled=false scenario.limits.stops=1"


class SweepWithBestPolicy(FakeSweep):
    """This fake sweep also writes `policy/`, as the driver does."""

    def __init__(self, path, line):
        super().__init__(path)
        self.open(line)
        self.problem = load_problem(self.protocol.definition.config.scenario)
        self.run_state = RunState(self.folder, self.storage, self.protocol, self.problem)

    def held(self, is_last=False):
        """Update `policy/`, and return the label of the training run that it holds, if any."""
        writer = BestPolicyWriter(self.run_state, self.problem)
        writer.update(self.sweep_state, is_last)
        assert self.folder.policy.exists() == bool(writer.policy)
        return writer.policy and writer.policy.origin.run


def test_a_trial_that_breaks_a_limit_is_never_the_policy(tmp_path):
    sweep = SweepWithBestPolicy(tmp_path, LIMITED)
    queue = sweep.search()
    record, _ = queue.take()
    queue.evaluate(record, 100, {"delay_s": 5, "stops": 0})
    assert sweep.held() == "trial 0"
    queue.evaluate(record, 600, {"delay_s": 5, "stops": 2})
    assert sweep.held() is None
    run_trial(
        queue, {"delay_s": 9, "stops": 2}, until=300
    )  # It has a checkpoint, and is unfinished.
    assert sweep.held(is_last=True) is None and sweep.sweep_state.best is None
    sweep.folder.result.touch()
    with pytest.raises(BadInput, match="none of its trials is trained and within its limits"):
        load_policy(sweep.folder.policy)


def test_a_dropped_winner_leaves_at_once_and_not_only_after_the_next_verdict(tmp_path):
    sweep = SweepWithBestPolicy(tmp_path, GRID)

    def delay(config):
        return {0.001: 20, 0.01: 10}.get(config.ppo.lr, 30)

    sweep.run(delay, lambda spec, seed: delay(spec.config) + seed % 2)
    winner = sweep.held()
    assert sweep.sweep_state.best.trial == 1 and winner.startswith("final")
    apply_edits(sweep.stores["trials"], TrialEdits(drop=[1]))
    assert sweep.sweep_state.verdict is None and sweep.held() == "trial 0"


def test_the_other_replicate_of_a_dropped_one_is_out_too(tmp_path):
    sweep = SweepWithBestPolicy(tmp_path, "seed=1,2 finals.enabled=false")
    sweep.train(sweep.search(), 10)
    assert sweep.held()
    apply_edits(sweep.stores["trials"], TrialEdits(drop=[0]))
    assert sweep.held() is None
