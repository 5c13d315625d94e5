"""The array path, with stock RLlib as the oracle."""

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.problems import load_problem
from sweeps.training import devices, seeds
from sweeps.training.learner import Diverged, Learner, module_spec, rllib_config
from sweeps.training.policy import Policy
from sweeps.training.rollout import concatenate
from sweeps.training.runner import Runner

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")


@pytest.fixture
def trial(tiny):
    runner = Runner()

    def make(device=CPU, **values):
        values = {
            "scenario.sumocfg": str(tiny),
            "ppo.kl_coeff": 0.2,
            "ppo.train_batch_size": 60,
        } | values
        config = with_values(Config(), values)
        problem = load_problem(config.scenario)
        spaces = runner.begin(problem, config, 0, 1, 0)
        return config, problem, runner, spaces, Learner(spaces, config, device)

    yield make
    runner.close()


def as_episodes(rollout, spaces):
    """The same experience as RLlib's runners would hand it over, and the rows in that order."""
    episodes, order = [], []
    for first in sorted(set(np.flatnonzero(rollout.acted)) - set(rollout.next_row)):
        episode, row = (
            SingleAgentEpisode(observation_space=spaces[0], action_space=spaces[1]),
            first,
        )
        episode.add_env_reset(rollout.observations[row])
        while rollout.acted[row]:
            logits, action = rollout.logits[row], rollout.actions[row]
            logp = torch.log_softmax(torch.tensor(logits), -1)[action].numpy()
            episode.add_env_step(
                rollout.observations[rollout.next_row[row]],
                action,
                rollout.rewards[row],
                terminated=bool(rollout.terminated[row]),
                truncated=bool(rollout.truncated[row]),
                extra_model_outputs={"action_dist_inputs": logits, "action_logp": logp},
            )
            order.append(row)
            row = rollout.next_row[row]
        episodes.append(episode.to_numpy())
    return episodes, np.searchsorted(np.flatnonzero(rollout.acted), order)


def loss_and_gradients(learner, columns):
    batch = {DEFAULT_MODULE_ID: columns}
    losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    gradients = learner.compute_gradients(losses)
    return losses[DEFAULT_MODULE_ID].item(), torch.cat([g.flatten() for g in gradients.values()])


def test_advantages_loss_and_gradients_are_stock_rllibs(trial):
    config, _, runner, spaces, ours = trial()
    # Two runners' worth, each cut in mid-episode, across two truncations and one termination.
    rollout = concatenate([runner.sample(ours.weights(), steps).rollout for steps in (80, 70)])
    ended = np.flatnonzero(rollout.truncated)
    assert len(ended) == 4
    rollout.truncated[ended[0]], rollout.terminated[ended[0]] = False, True
    ours.update(rollout, 150, 0.0)  # So that the ratio, the clipping and the KL term all matter.

    settings = rllib_config(config).environment(observation_space=spaces[0], action_space=spaces[1])
    stock = PPOTorchLearner(
        config=settings, module_spec=module_spec(spaces, config).as_multi_rl_module_spec()
    )
    stock.build()
    stock.module.set_state(ours.rllib.module.get_state())
    stock.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].fill_(ours.state()["kl_coeff"].item())
    episodes, order = as_episodes(rollout, spaces)
    theirs = stock._make_batch_if_necessary(TrainingData(episodes=episodes))[DEFAULT_MODULE_ID]
    real = theirs["loss_mask"]
    columns = {key: torch.tensor(column[order]) for key, column in ours.batch(rollout).items()}
    values = stock.module[DEFAULT_MODULE_ID].compute_values(theirs).detach()
    raw = theirs["value_targets"] - values
    assert torch.allclose(columns["value_targets"], theirs["value_targets"][real], atol=1e-5)
    assert torch.allclose(columns["advantages"], raw[real], atol=1e-5)

    # RLlib standardises over its masked padding rows too. We have none, so borrow its two moments.
    columns["advantages"] = (columns["advantages"] - raw.mean()) / raw.std(correction=0)
    assert torch.allclose(columns["advantages"], theirs["advantages"][real], atol=1e-4)
    own_loss, own_gradients = loss_and_gradients(ours.rllib, columns)
    loss, gradients = loss_and_gradients(stock, theirs)
    assert own_loss == pytest.approx(loss, rel=1e-4)
    assert gradients.abs().max() > 0.01 and torch.allclose(own_gradients, gradients, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "relu", "silu"])
def test_the_numpy_policy_is_the_torch_model(trial, activation):
    config, _, runner, _, learner = trial(
        **{"model.activation": activation, "model.hidden": [8, 6, 4]}
    )
    rollout = runner.sample(learner.weights(), 60).rollout
    learner.update(rollout, 60, 0.0)
    expected = learner.model(torch.tensor(rollout.observations)).detach().numpy()
    assert np.allclose(
        Policy(learner.weights(), config.model).logits(rollout.observations), expected, atol=1e-5
    )
    allowed = rollout.observations[np.arange(len(rollout.actions)), rollout.actions, 1]
    assert allowed[rollout.acted].all() and not rollout.observations[..., 1].all()


@pytest.mark.parametrize("device", [CPU, pytest.param(torch.device("cuda:0"), marks=needs_gpu)])
def test_training_beats_the_existing_plan_and_the_untrained_policy(trial, device):
    config, problem, runner, _, learner = trial(device)
    untrained = Policy(learner.weights(), config.model)
    for update in range(40):
        learner.update(runner.sample(learner.weights(), 60).rollout, 60, update / 40)
    runner.close()
    trained = Policy(learner.weights(), config.model)
    delay = {
        c: np.mean([problem.score(c, s)["delay_s"] for s in (1, 2, 3)])
        for c in (trained, untrained, "existing")
    }
    assert learner.device == device
    assert delay[trained] < min(delay[untrained], 0.5 * delay["existing"])


def test_a_restored_learner_goes_on_exactly(trial):
    config, _, runner, spaces, learner = trial()
    rollout = runner.sample(learner.weights(), 60).rollout
    learner.update(rollout, 60, 0.0)
    restored = Learner(spaces, config, CPU)
    restored.restore(learner.state())
    outcomes = []
    for each in (learner, restored):
        np.random.seed(0)
        outcomes.append((each.update(rollout, 60, 0.5), each.fingerprint()))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0]["lr"] == pytest.approx(0.55 * config.ppo.lr)
    assert outcomes[0][0]["kl_coeff"] != pytest.approx(0.2)


def test_a_reused_runner_remembers_nothing(trial):
    def first_rollout():
        _, _, runner, _, learner = trial()
        return runner.sample(learner.weights(), 70).rollout

    first = first_rollout()
    _, _, runner, _, other = trial(**{"seed": 5, "scenario.decision_s": 9})
    runner.sample(other.weights(), 9)
    assert all(np.array_equal(a, b) for a, b in zip(first, first_rollout(), strict=True))


def test_a_loss_that_is_not_finite_is_an_error(trial):
    _, _, runner, _, learner = trial(**{"ppo.vf_loss_coeff": 1e39})
    with pytest.raises(Diverged):
        learner.update(runner.sample(learner.weights(), 60).rollout, 60, 0.0)


def test_every_tensor_of_an_update_is_on_the_learners_device(trial):
    """Torch's meta device stands in for a GPU: it refuses to mix with tensors left on the CPU."""
    _, _, runner, spaces, on_cpu = trial()
    columns = on_cpu.batch(runner.sample(on_cpu.weights(), 20).rollout)
    learner = Learner(spaces, on_cpu._config, torch.device("meta"))
    rllib = learner.rllib
    rllib.metrics.log_dict = lambda *_, **__: None  # Meta tensors have no values to log.
    batch = rllib._convert_batch_type(
        MultiAgentBatch({DEFAULT_MODULE_ID: SampleBatch(columns)}, 20)
    ).policy_batches
    losses = rllib.compute_losses(fwd_out=rllib.module.forward_train(batch), batch=batch)
    tensors = [
        losses[DEFAULT_MODULE_ID],
        *rllib.compute_gradients(losses).values(),
        learner._kl_coeff,
    ]
    assert {tensor.device.type for tensor in tensors} == {learner.device.type} == {"meta"}


def test_a_gpu_that_torch_cannot_use_gives_the_cpu_and_a_cause():
    device, cause = devices.usable_gpu()
    assert (device.type == "cuda") == torch.cuda.is_available() == (cause is None)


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
