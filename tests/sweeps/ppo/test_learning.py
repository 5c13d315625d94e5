"""These tests run runners and learners on real scenarios, in this process."""

import numpy as np
import pytest
import torch

from sweeps.models.inference import Policy
from sweeps.ppo.learner import Diverged
from sweeps.training import seeds
from tests.helpers.local_trial import HIGHWAY


@pytest.mark.parametrize("values", [{}, HIGHWAY], ids=["signals", "highway"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "silu"])
def test_the_numpy_policy_is_the_torch_model(start_trial, activation, values):
    config, _, runner, _, learner = start_trial(
        **{"model.activation": activation, "model.hidden": [8, 6, 4]}
        | {"ppo.normalize_observations": activation == "relu"}
        | values
    )
    rollout = runner.sample(learner.weights(), 60).rollout
    learner.update(rollout, 0.0)
    expected = learner.model(torch.tensor(rollout.observations)).detach().numpy()
    assert np.allclose(
        Policy(learner.weights(), config.model).logits(rollout.observations), expected, atol=1e-5
    )


def test_a_runner_draws_only_allowed_phases(start_trial):
    _, _, runner, _, learner = start_trial()
    rollout = runner.sample(learner.weights(), 60).rollout
    allowed = rollout.observations[np.arange(len(rollout.actions)), rollout.actions, 1]
    assert allowed[rollout.acted].all() and not rollout.observations[..., 1].all()


def test_training_beats_the_existing_plan_and_the_untrained_policy(start_trial):
    config, problem, runner, _, learner = start_trial()
    untrained = Policy(learner.weights(), config.model)
    for update in range(40):
        learner.update(runner.sample(learner.weights(), 60).rollout, update / 40)
    runner.close()
    trained = Policy(learner.weights(), config.model)
    delay = {
        c: np.mean([problem.score(c, s)["delay_s"] for s in (1, 2, 3)])
        for c in (trained, untrained, "existing")
    }
    assert delay[trained] < min(delay[untrained], 0.5 * delay["existing"])


def test_a_batch_in_which_no_agent_acts_changes_nothing(start_trial):
    _, _, runner, _, learner = start_trial(
        **HIGHWAY | {"scenario.automated_share": 0.001, "scenario.warmup_steps": 200}
    )
    rollout, before = runner.sample(learner.weights(), 20).rollout, learner.weights().digest()
    learner.update(rollout, 0.0)
    assert not rollout.acted.any() and learner.weights().digest() == before


def test_a_reused_runner_remembers_nothing(start_trial):
    def first_rollout():
        _, _, runner, _, learner = start_trial()
        return runner.sample(learner.weights(), 70).rollout

    first = first_rollout()
    for values in ({"seed": 5, "scenario.decision_s": 9}, HIGHWAY):
        _, _, runner, _, other = start_trial(**values)
        runner.sample(other.weights(), 9)
    assert all(np.array_equal(a, b) for a, b in zip(first, first_rollout(), strict=True))


def test_a_loss_that_is_not_finite_is_an_error(start_trial):
    _, _, runner, _, learner = start_trial(**{"ppo.vf_loss_coeff": 1e39})
    with pytest.raises(Diverged):
        learner.update(runner.sample(learner.weights(), 60).rollout, 0.0)


def test_training_search_and_finals_share_no_seed():
    assert 100_000 < seeds.SEARCH.start < seeds.SEARCH.stop <= seeds.FINALS.start
    assert seeds.FINALS.stop <= seeds.TRAINING.start
    for seed in (0, 1, 999, 2**31 - 1):
        for among in (seeds.SEARCH, seeds.FINALS):
            drawn = seeds.evaluation_seeds(among, seed, 1000)
            assert len(set(drawn)) == 1000 and all(value in among for value in drawn)
        training = seeds.training_seeds(np.random.default_rng(seed))
        assert all(next(training) in seeds.TRAINING for _ in range(1000))
        assert len({seed, *seeds.retraining_seeds(seed, 100)}) == 101
