"""These tests check our PPO learner against stock RLlib, which serves as the oracle."""

import copy
import functools

import numpy as np
import pytest
import torch
from ray.rllib.algorithms import ppo as rllib
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.minibatch_utils import MiniBatchCyclicIterator

from sweeps.config.schema import PPOConfig
from sweeps.models.factory import make_model
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.loss import ModelModule, module_spec
from sweeps.ppo.rollout import concatenate
from tests.helpers.local_trial import HIGHWAY
from tests.helpers.user_training import COPY, iterate

# Stock RLlib gets these as they stand. Each differs from its default there, and has an effect.
SETTINGS = {
    "lr": 0.01,
    "gamma": 0.8,
    "lambda_": 0.6,
    "entropy_coeff": 0.3,
    "clip_param": 0.02,
    "vf_clip_param": 0.05,
    "vf_loss_coeff": 3.0,
    "kl_coeff": 2.0,
    "kl_target": 1e-6,
    "grad_clip": 0.05,
    "num_epochs": 3,
}
OURS = {f"ppo.{key}": value for key, value in SETTINGS.items()}


class Plain(ModelModule):
    """This module runs the plain forward pass, without the shortcuts that our training takes."""

    def _forward_train(self, batch, **_):
        return self._forward(batch)


def stock_learner(config, spaces, ours, settings):
    """Return RLlib's own PPO learner, with these settings and our learner's weights."""
    spec = module_spec(spaces, functools.partial(make_model, spaces, config.model))
    spec.module_class = Plain
    settings = (
        rllib.PPOConfig()
        .training(**settings)
        .environment(observation_space=spaces.observation, action_space=spaces.action)
    )
    stock = PPOTorchLearner(config=settings, module_spec=spec.as_multi_rl_module_spec())
    stock.build()
    stock.module[DEFAULT_MODULE_ID].model.load_state_dict(ours.model.state_dict())
    return stock


def as_episodes(rollout, spaces, stock, more=lambda row: {}):
    """Return a rollout as RLlib's episodes, and the order in which they hold its rows."""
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
                    **more(row),
                },
            )
            order.append(row)
            row = rollout.next_row[row]
        episodes.append(episode.to_numpy())
    return episodes, np.searchsorted(np.flatnonzero(rollout.acted), order)


def all_rows(learner, rollout):
    """Return one minibatch with all the rows of a rollout."""
    columns, minibatches = learner.build_batch(rollout)
    return minibatches.minibatch(columns, torch.arange(len(minibatches)))


def gradients(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("values", [{}, HIGHWAY], ids=["signals", "highway"])
def test_advantages_loss_and_gradients_are_stock_rllibs(start_trial, values):
    config, _, runner, spaces, ours = start_trial(**values, **OURS)
    # Two runners' worth, each cut in mid-episode, across truncations and terminations.
    rollout = concatenate([runner.sample(ours.weights(), steps).rollout for steps in (80, 70)])
    if not values:  # A light's life never ends.
        ended = np.flatnonzero(rollout.truncated)[0]
        rollout.truncated[ended], rollout.terminated[ended] = False, True
    assert rollout.truncated.any() and rollout.terminated.any()
    ours.update(rollout, 0.0)  # So that the ratio, the clipping and the KL term all matter.

    stock = stock_learner(config, spaces, ours, SETTINGS | {"kl_coeff": ours.loss.kl_coeff.item()})
    episodes, order = as_episodes(rollout, spaces, stock)
    batch = stock._make_batch_if_necessary(TrainingData(episodes=episodes))
    theirs, module = batch[DEFAULT_MODULE_ID], stock.module[DEFAULT_MODULE_ID]
    real = theirs["loss_mask"]
    columns = {key: column[order] for key, column in all_rows(ours, rollout).items()}
    raw = theirs["value_targets"] - module.compute_values(theirs).detach()
    assert torch.allclose(columns["value_targets"], theirs["value_targets"][real], atol=1e-5)
    assert torch.allclose(columns["advantages"], raw[real], atol=1e-5)

    # RLlib standardises over its masked padding rows too. We have none, so borrow its two moments.
    columns["advantages"] = (columns["advantages"] - raw.mean()) / raw.std(correction=0)
    assert torch.allclose(columns["advantages"], theirs["advantages"][real], atol=1e-4)
    batch = {DEFAULT_MODULE_ID: theirs}
    loss = stock.compute_losses(fwd_out=stock.module.forward_train(batch), batch=batch)
    loss, our_loss = loss[DEFAULT_MODULE_ID], ours.loss.compute(columns)
    assert our_loss.item() == pytest.approx(loss.item(), rel=1e-4, abs=1e-6)
    expected = gradients(module.model, loss)
    assert expected.abs().max() > 0.01
    assert torch.allclose(gradients(ours.model, our_loss), expected, atol=1e-5)


def test_a_stateful_modules_sequences_loss_and_gradients_are_stock_rllibs(user_code_cwd):
    settings = " ".join(f"{key}={value}" for key, value in OURS.items())
    line = f"{COPY} {settings} model.module=modules:Stateful model.args.max_seq_len=4"
    (config, problem, ours, *_), runner = iterate(line, 0), EnvRunner()
    spaces, sampler = runner.start_trial(problem, config), copy.deepcopy(ours.model)
    # The last episode is cut short by the fragment's end.
    rollout = runner.sample(ours.weights(), 37).rollout
    runner.close()
    ours.update(rollout, 0.0)

    def state_out(row):
        seen, state = (torch.tensor(part[[row]]) for part in (rollout.observations, rollout.states))
        c, h = (sampler.forward_step(seen, state)[1] + sampler.initial)[0].detach().chunk(2)
        return {"state_out": {"h": h.numpy(), "c": c.numpy()}}

    box, discrete = spaces.observation, spaces.action
    spec = RLModuleSpec(
        type(ours.model.own),
        observation_space=box,
        action_space=discrete,
        model_config={"max_seq_len": 4},
    )
    settings = rllib.PPOConfig().training(**SETTINGS | {"kl_coeff": ours.loss.kl_coeff.item()})
    settings.environment(observation_space=box, action_space=discrete)
    stock = PPOTorchLearner(config=settings, module_spec=spec.as_multi_rl_module_spec())
    stock.build()
    (module := stock.module[DEFAULT_MODULE_ID]).load_state_dict(ours.model.own.state_dict())
    episodes, _ = as_episodes(rollout, spaces, stock, state_out)
    theirs = stock._make_batch_if_necessary(TrainingData(episodes=episodes))[DEFAULT_MODULE_ID]
    real, raw = (
        theirs["loss_mask"],
        theirs["value_targets"] - module.compute_values(theirs).detach(),
    )

    columns, minibatches = ours.build_batch(rollout)
    assert real.sum(1).tolist() == [4, 4, 2] * 3 + [4, 3] and len(minibatches) == 11
    assert torch.allclose(columns["value_targets"], theirs["value_targets"][real], atol=1e-5)
    # Padding takes part in RLlib's standardising, so its advantages are borrowed.
    assert torch.allclose(columns["advantages"], raw[real], atol=1e-5)
    columns["advantages"] = theirs["advantages"][real]
    batch = {DEFAULT_MODULE_ID: theirs}
    loss = stock.compute_losses(fwd_out=stock.module.forward_train(batch), batch=batch)
    our_loss = ours.loss.compute(minibatches.minibatch(columns, torch.randperm(11)))
    assert our_loss.item() == pytest.approx(loss[DEFAULT_MODULE_ID].item(), rel=1e-4, abs=1e-6)
    expected = gradients(module, loss[DEFAULT_MODULE_ID])
    assert expected.abs().max() > 0.01
    assert torch.allclose(gradients(ours.model, our_loss), expected, atol=1e-5)


def update_and_record(learner, rollout):
    """Update the learner. Return the rollout's columns for RLlib, and each minibatch's rows."""
    columns, taken, loss_of = all_rows(learner, rollout), [], learner.loss.compute
    raw = columns["advantages"]
    columns["advantages"] = (raw - raw.mean()) / raw.std(correction=0)
    row_of = {action.item(): row for row, action in enumerate(columns["actions"])}
    assert len(row_of) == len(raw)

    def recorded(minibatch, with_kl):
        taken.append([row_of[action.item()] for action in minibatch["actions"]])
        return loss_of(minibatch, with_kl)

    learner.loss.compute = recorded
    learner.update(rollout, 0.0)
    del learner.loss.compute
    return columns, taken


def replay(stock, updates):
    """Apply the recorded minibatches to RLlib's learner, and return its weights."""
    for columns, taken in updates:
        for rows in taken:
            stock._update({DEFAULT_MODULE_ID: {key: c[rows] for key, c in columns.items()}})
        stock.after_gradient_based_update(timesteps={})
    return stock.module[DEFAULT_MODULE_ID].model.state_dict()


def gap(weights, expected):
    """Return the largest difference between two sets of weights."""
    return max(np.abs(weights[name] - expected[name].numpy()).max() for name in expected)


@pytest.mark.parametrize("use_kl_loss", [True, False])
def test_updates_move_the_weights_as_stock_rllibs_do_and_every_key_counts(start_trial, use_kl_loss):
    more = {"ppo.minibatch_size": 25, "ppo.use_kl_loss": use_kl_loss}
    config, _, runner, spaces, ours = start_trial(**HIGHWAY, **OURS, **more)
    settings = SETTINGS | {"use_kl_loss": use_kl_loss}
    in_the_loss = settings.keys() - {"gamma", "lambda_", "num_epochs", "use_kl_loss"}
    dropped = in_the_loss if use_kl_loss else {"use_kl_loss"}
    stock = stock_learner(config, spaces, ours, settings)
    without = {
        key: stock_learner(config, spaces, ours, {k: settings[k] for k in settings.keys() - {key}})
        for key in dropped
    }
    updates = [update_and_record(ours, runner.sample(ours.weights(), 50).rollout) for _ in "ab"]
    assert gap(ours.weights(), replay(stock, updates)) < 1e-4
    assert ours.loss.kl_coeff == stock.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]
    unnoticed = [k for k in dropped if gap(ours.weights(), replay(without[k], updates)) < 1e-3]
    assert unnoticed == []


@pytest.mark.parametrize("parts", [1, 3, None])
def test_each_epoch_is_split_as_stock_rllib_splits_it(start_trial, parts):
    _, _, runner, _, sampler = start_trial(**HIGHWAY)
    rollout = runner.sample(sampler.weights(), 50).rollout
    rows = int(rollout.acted.sum())
    size = -(-rows // (parts or 4))
    *_, ours = start_trial(**HIGHWAY, **OURS, **{"ppo.minibatch_size": parts and size})
    _, taken = update_and_record(ours, rollout)
    batch = MultiAgentBatch({DEFAULT_MODULE_ID: SampleBatch({"rewards": np.zeros(rows)})}, rows)
    stock = MiniBatchCyclicIterator(
        batch, num_epochs=SETTINGS["num_epochs"], minibatch_size=size, shuffle_batch_per_epoch=True
    )
    # RLlib fills an epoch's last minibatch from the next epoch, where ours differ by one row.
    assert len(taken) == len(list(stock)) and {len(part) for part in taken} <= {size, size - 1}
    epochs = np.concatenate(taken).reshape(SETTINGS["num_epochs"], rows).tolist()
    assert all(sorted(epoch) == list(range(rows)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == len(epochs)


def test_no_ppo_key_escapes_the_oracle():
    tested_by_name = {"use_kl_loss", "minibatch_size"}
    not_rllibs_learners = {"lr_final_fraction", "train_batch_size", "decentralized", "sample_ahead"}
    not_rllibs_learners |= {"normalize_observations", "normalize_rewards"}
    assert vars(PPOConfig()).keys() == SETTINGS.keys() | tested_by_name | not_rllibs_learners
