"""The array path, with stock RLlib as the oracle."""

import functools

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.problems import load_problem
from sweeps.training import seeds
from sweeps.training.learner import Diverged, Learner
from sweeps.training.loss import ModelModule, module_spec, rllib_config
from sweeps.training.models import make_model
from sweeps.training.policy import Policy
from sweeps.training.rollout import concatenate
from sweeps.training.runner import Runner

CPU = torch.device("cpu")
HIGHWAY = {
    "scenario.kind": "highway",
    "scenario.length_m": 300,
    "scenario.on_ramp_m": 100,
    "scenario.off_ramp_m": 200,
    "scenario.warmup_steps": 30,
    "scenario.episode_steps": 60,
}


@pytest.fixture
def trial(tiny):
    runner = Runner()

    def make(**values):
        scenario = {} if "scenario.kind" in values else {"scenario.sumocfg": str(tiny)}
        values = {"ppo.kl_coeff": 0.2, "ppo.train_batch_size": 60} | scenario | values
        config = with_values(Config(), values)
        problem = load_problem(config.scenario)
        spaces = runner.begin(problem, config, 0, 1, 0)
        return config, problem, runner, spaces, Learner(spaces, config, CPU)

    yield make
    runner.close()


class Plain(ModelModule):
    """Without the shortcuts that training takes."""

    def _forward_train(self, batch, **_):
        return self._forward(batch)


def stock_learner(config, spaces, ours):
    spec = module_spec(spaces, functools.partial(make_model, spaces, config.model))
    spec.module_class = Plain
    settings = rllib_config(config).environment(
        observation_space=spaces.observation, action_space=spaces.action
    )
    stock = PPOTorchLearner(config=settings, module_spec=spec.as_multi_rl_module_spec())
    stock.build()
    stock.module[DEFAULT_MODULE_ID].model.load_state_dict(ours.model.state_dict())
    stock.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].copy_(ours.loss.kl_coeff)
    return stock


def as_episodes(rollout, spaces, stock):
    """The same experience as RLlib's runners would hand it over, and the rows in that order."""
    distribution = stock.module[DEFAULT_MODULE_ID].get_exploration_action_dist_cls()
    logps = distribution.from_logits(torch.tensor(rollout.logits)).logp(
        torch.tensor(rollout.actions)
    )
    episodes, order = [], []
    for row in sorted(set(np.flatnonzero(rollout.acted)) - set(rollout.next_row)):
        episode = SingleAgentEpisode(
            observation_space=spaces.observation, action_space=spaces.action
        )
        episode.add_env_reset(rollout.observations[row])
        while rollout.acted[row]:
            episode.add_env_step(
                rollout.observations[rollout.next_row[row]],
                rollout.actions[row],
                rollout.rewards[row],
                terminated=bool(rollout.terminated[row]),
                truncated=bool(rollout.truncated[row]),
                extra_model_outputs={
                    "action_dist_inputs": rollout.logits[row],
                    "action_logp": logps[row].numpy(),
                },
            )
            order.append(row)
            row = rollout.next_row[row]
        episodes.append(episode.to_numpy())
    return episodes, np.searchsorted(np.flatnonzero(rollout.acted), order)


def gradients(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("values", [{}, HIGHWAY], ids=["signals", "highway"])
def test_advantages_loss_and_gradients_are_stock_rllibs(trial, values):
    config, _, runner, spaces, ours = trial(**values)
    # Two runners' worth, each cut in mid-episode, across truncations and terminations.
    rollout = concatenate([runner.sample(ours.weights(), steps).rollout for steps in (80, 70)])
    if not values:  # A light's life never ends.
        ended = np.flatnonzero(rollout.truncated)[0]
        rollout.truncated[ended], rollout.terminated[ended] = False, True
    assert rollout.truncated.any() and rollout.terminated.any()
    ours.update(rollout, 0.0)  # So that the ratio, the clipping and the KL term all matter.

    stock = stock_learner(config, spaces, ours)
    episodes, order = as_episodes(rollout, spaces, stock)
    batch = stock._make_batch_if_necessary(TrainingData(episodes=episodes))
    theirs, module = batch[DEFAULT_MODULE_ID], stock.module[DEFAULT_MODULE_ID]
    real = theirs["loss_mask"]
    columns = {key: column[order] for key, column in ours.batch(rollout).items()}
    raw = theirs["value_targets"] - module.compute_values(theirs).detach()
    assert torch.allclose(columns["value_targets"], theirs["value_targets"][real], atol=1e-5)
    assert torch.allclose(columns["advantages"], raw[real], atol=1e-5)

    # RLlib standardises over its masked padding rows too. We have none, so borrow its two moments.
    columns["advantages"] = (columns["advantages"] - raw.mean()) / raw.std(correction=0)
    assert torch.allclose(columns["advantages"], theirs["advantages"][real], atol=1e-4)
    batch = {DEFAULT_MODULE_ID: theirs}
    loss = stock.compute_losses(fwd_out=stock.module.forward_train(batch), batch=batch)
    loss, own_loss = loss[DEFAULT_MODULE_ID], ours.loss.of(columns)
    assert own_loss.item() == pytest.approx(loss.item(), rel=1e-4, abs=1e-6)
    expected = gradients(module.model, loss)
    assert expected.abs().max() > 0.01
    assert torch.allclose(gradients(ours.model, own_loss), expected, atol=1e-5)


def test_updates_move_the_weights_as_stock_rllibs_do(trial):
    """With one minibatch an epoch, so that shuffling plays no part."""
    values = {"ppo.minibatch_size": 10**6, "ppo.grad_clip": 0.05, "ppo.kl_target": 1e-6}
    config, _, runner, spaces, ours = trial(**HIGHWAY, **values)
    stock, before = stock_learner(config, spaces, ours), ours.weights()
    for _ in range(2):
        rollout = runner.sample(ours.weights(), 50).rollout
        columns = ours.batch(rollout)
        raw = columns["advantages"]
        columns["advantages"] = (raw - raw.mean()) / raw.std(correction=0)
        for _ in range(config.ppo.num_epochs):
            stock._update({DEFAULT_MODULE_ID: columns})
        stock.after_gradient_based_update(timesteps={})
        health = ours.update(rollout, 0.0)
    assert health["kl_coeff"] == stock.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].item() > 0.4
    for name, expected in stock.module[DEFAULT_MODULE_ID].model.state_dict().items():
        assert np.abs(expected.numpy() - before[name]).max() > 1e-3
        assert np.allclose(ours.weights()[name], expected, atol=1e-4)


@pytest.mark.parametrize("values", [{}, HIGHWAY], ids=["signals", "highway"])
@pytest.mark.parametrize("activation", ["tanh", "relu", "silu"])
def test_the_numpy_policy_is_the_torch_model(trial, activation, values):
    config, _, runner, _, learner = trial(
        **{"model.activation": activation, "model.hidden": [8, 6, 4]} | values
    )
    rollout = runner.sample(learner.weights(), 60).rollout
    learner.update(rollout, 0.0)
    expected = learner.model(torch.tensor(rollout.observations)).detach().numpy()
    assert np.allclose(
        Policy(learner.weights(), config.model).logits(rollout.observations), expected, atol=1e-5
    )


def test_a_runner_draws_only_allowed_phases(trial):
    _, _, runner, _, learner = trial()
    rollout = runner.sample(learner.weights(), 60).rollout
    allowed = rollout.observations[np.arange(len(rollout.actions)), rollout.actions, 1]
    assert allowed[rollout.acted].all() and not rollout.observations[..., 1].all()


def test_training_beats_the_existing_plan_and_the_untrained_policy(trial):
    config, problem, runner, _, learner = trial()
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


def test_a_batch_in_which_no_agent_acts_changes_nothing(trial):
    _, _, runner, _, learner = trial(
        **HIGHWAY | {"scenario.automated_share": 0.001, "scenario.warmup_steps": 200}
    )
    rollout, before = runner.sample(learner.weights(), 20).rollout, learner.fingerprint()
    learner.update(rollout, 0.0)
    assert not rollout.acted.any() and learner.fingerprint() == before


def test_a_reused_runner_remembers_nothing(trial):
    def first_rollout():
        _, _, runner, _, learner = trial()
        return runner.sample(learner.weights(), 70).rollout

    first = first_rollout()
    for values in ({"seed": 5, "scenario.decision_s": 9}, HIGHWAY):
        _, _, runner, _, other = trial(**values)
        runner.sample(other.weights(), 9)
    assert all(np.array_equal(a, b) for a, b in zip(first, first_rollout(), strict=True))


def test_a_loss_that_is_not_finite_is_an_error(trial):
    _, _, runner, _, learner = trial(**{"ppo.vf_loss_coeff": 1e39})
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
        assert len({seed, *seeds.finals_seeds(seed, 100)}) == 101
