"""These tests cover what keeps the search's cost bounded, and that it changes no result."""

import dataclasses

import numpy as np
import optuna
import pytest

from sweeps.search import samplers
from sweeps.search.memo import Memo
from sweeps.search.observations import Observation, visible
from sweeps.search.pareto import pareto_rows
from sweeps.search.ranking import rank_settings
from sweeps.storage.records import COMPLETE, FAILED, PRUNED, UNFINISHED, TrialRecord
from tests.helpers.fake_sweep import FakeSweep, protocol_of, run_trial

SPACE = "ppo.lr=interval(0.1,0.9) ppo.gamma=interval(0.1,0.9)"
ENDED = Observation({}, True, True, True, False, [1.0], {})


def changing_records(count, seeds=1):
    """Yield a sweep's records again and again, each time with one that is new or has changed."""
    random, records = np.random.default_rng(0), []
    while len(records) < count:
        if len(records) % seeds == 0:
            setting = dict(zip(("ppo.lr", "ppo.gamma"), random.uniform(0.1, 0.9, 2), strict=True))
        seed = {"seed": len(records) % seeds} if seeds > 1 else {}
        records.append(TrialRecord(len(records), setting | seed))
        for number in (len(records) - 1, random.integers(len(records))):
            state = random.choice([COMPLETE, COMPLETE, PRUNED, FAILED, UNFINISHED])
            score = random.uniform(10, 20)
            records[number] = dataclasses.replace(records[number], state=state, objective=score)
            yield list(records)


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_kept_ranking_equals_a_new_one(seeds):
    protocol, memo = protocol_of(f"{SPACE} budget.trials=30" + " seed=0,1" * (seeds - 1)), Memo()
    for records in changing_records(30, seeds):
        arguments = protocol.definition, records, protocol.objective
        assert rank_settings(*arguments, memo) == rank_settings(*arguments)


def test_kept_observations_give_the_suggestions_of_new_ones():
    protocol, memo = protocol_of(SPACE), Memo()
    for records in changing_records(12):
        arguments = protocol.definition, protocol.objective, [[record] for record in records]
        assert samplers.suggest(*arguments, memo) == samplers.suggest(*arguments, Memo())


@pytest.mark.parametrize("sampler", ["tpe", "cmaes"])
def test_beyond_the_bound_a_resumed_search_suggests_the_same(tmp_path, monkeypatch, sampler):
    spec = dataclasses.replace(samplers.SAMPLERS[sampler], most_seen=7, best_seen=2)
    monkeypatch.setitem(samplers.SAMPLERS, sampler, spec)
    studies, ask = [], optuna.Study.ask
    monkeypatch.setattr(optuna.Study, "ask", lambda *a: studies.append(a[0]) or ask(*a))

    def tried(name, *budgets):
        sweep = FakeSweep(tmp_path / name)
        for trials in budgets:
            queue = sweep.open(f"{SPACE} search={sampler} budget.trials={trials}").search()
            while queue.remaining:
                run_trial(queue, lambda config: 10 + config.ppo.lr, every=600)
        return [trial.params for trial in sweep.sweep_state.trials]

    assert tried("whole", 13) == tried("resumed", 10, 13)
    assert max(len(each.trials) for each in studies if each.study_name != "trials") == 7 + 1


def test_a_sampler_sees_the_best_the_latest_and_the_running_settings():
    observations, losses = [ENDED] * 12, np.arange(12.0)[:, None]
    observations[0] = ENDED._replace(is_inside=False)
    observations[1] = ENDED._replace(is_disqualified=True)
    observations[5] = ENDED._replace(has_ended=False)
    losses[11] = -1
    assert visible(observations, losses, best=3, most=5) == [2, 3, 5, 9, 10, 11]
    assert visible(observations, losses, best=0, most=2) == [5, 10, 11]
    assert visible(observations, losses, best=3, most=10) == list(range(1, 12))


def test_with_several_objectives_the_best_settings_span_the_pareto_front():
    losses = np.array([[9, 9], *([x, 4 - x] for x in range(5)), [5, 5], [8, 8], [9, 8]], float)
    assert visible([ENDED] * 9, losses, best=3, most=4) == [1, 3, 5, 8]
    assert visible([ENDED] * 9, losses, best=6, most=7) == [1, 2, 3, 4, 5, 6, 8]


def test_the_pareto_front_holds_the_rows_that_none_dominates():
    losses = np.random.default_rng(0).integers(0, 6, (60, 3))
    is_dominated = [any((b <= a).all() and (b < a).any() for b in losses) for a in losses]
    assert pareto_rows(losses) == [row for row in range(60) if not is_dominated[row]]
