"""`policy/` never holds a trial that is ruled out or dropped."""

import pytest

from sweeps.driver.outputs import PolicyKeeper
from sweeps.driver.run_state import Books, Retractions, retract
from sweeps.errors import BadInput
from sweeps.policy import load_policy
from sweeps.problems import load_problem
from tests.helpers.fake_sweep import Paper, play

GRID = "ppo.lr=0.001,0.01 baselines.tuning_episodes=0"
LIMITED = f"{GRID} finals.enabled=false scenario.limits.stops=1"


class Kept(Paper):
    def __init__(self, path, line):
        super().__init__(path)
        self.open(line)
        self.problem = load_problem(self.contest.definition.config.scenario)
        self.books = Books(self.folder, self.storage, self.contest, self.problem)

    def held(self, is_last=False):
        """Return the training whose weights the folder holds, once it has followed the account."""
        keeper = PolicyKeeper(self.books, self.problem)
        keeper.follow(self.account, is_last)
        assert self.folder.policy.exists() == bool(keeper.policy)
        return keeper.policy and keeper.policy.origin.run


def test_a_trial_that_breaks_a_limit_is_never_the_policy(tmp_path):
    sweep = Kept(tmp_path, LIMITED)
    stage = sweep.search()
    record, _ = stage.take()
    stage.evaluate(record, 100, {"delay_s": 5, "stops": 0})
    assert sweep.held() == "trial 0"
    stage.evaluate(record, 600, {"delay_s": 5, "stops": 2})
    assert sweep.held() is None
    play(stage, {"delay_s": 9, "stops": 2}, until=300)  # It has a checkpoint, and is unfinished.
    assert sweep.held(is_last=True) is None and sweep.account.best is None
    sweep.folder.result.touch()
    with pytest.raises(BadInput, match="none of its trials is trained and within its limits"):
        load_policy(sweep.folder.policy)


def test_a_dropped_winner_leaves_at_once_and_not_only_after_the_next_verdict(tmp_path):
    sweep = Kept(tmp_path, GRID)

    def delay(config):
        return {0.001: 20, 0.01: 10}.get(config.ppo.lr, 30)

    sweep.run(delay, lambda entrant, seed: delay(entrant.config) + seed % 2)
    winner = sweep.held()
    assert sweep.account.best.trial == 1 and winner.startswith("final")
    retract(sweep.ledgers["trials"], Retractions(drop=[1]))
    assert sweep.account.verdict is None and sweep.held() == "trial 0"


def test_the_other_replicate_of_a_dropped_one_is_out_too(tmp_path):
    sweep = Kept(tmp_path, "seed=1,2 finals.enabled=false")
    sweep.train(sweep.search(), 10)
    assert sweep.held()
    retract(sweep.ledgers["trials"], Retractions(drop=[0]))
    assert sweep.held() is None
