"""This test checks that the driver's kept snapshot of a sweep is never out of date."""

import dataclasses

from sweeps.driver.run_state import RunState
from sweeps.evaluation.finals import DeadlineCuts
from sweeps.problems import load_problem
from sweeps.search.memo import Memo
from tests.helpers.fake_sweep import FakeSweep, run_trial


def test_a_snapshot_is_kept_until_something_changes_and_equals_a_new_one(tmp_path):
    sweep = FakeSweep(tmp_path).open("ppo.lr=0.001,0.01 baselines.tuning_episodes=0")
    problem = load_problem(sweep.protocol.definition.config.scenario)
    run_state = RunState(sweep.folder, sweep.storage, sweep.protocol, problem)
    sweep.stores, states = run_state.stores, [run_state.sweep_state()]

    def after_a_change():
        kept = run_state.sweep_state()
        assert kept is not states[-1] and kept is run_state.sweep_state()
        new = dataclasses.replace(kept, memo=Memo())
        assert (kept.settings, kept.baselines, kept.best) == (new.settings, new.baselines, new.best)
        assert kept.unscored() == new.unscored()
        states.append(kept)
        return kept

    queue = sweep.search()
    for delay in (20, 10):
        run_trial(queue, delay, every=600)
        assert after_a_change().best.mean == delay
    for key in states[-1].unscored():
        run_state.add_score(key, {"delay_s": 30.0})
        assert key in after_a_change().scores and key not in states[-2].scores
    assert states[-1].baselines
    run_state.cuts = DeadlineCuts(search=True)
    assert after_a_change().cuts.search
