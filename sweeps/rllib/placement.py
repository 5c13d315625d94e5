"""This module fits an RLlib config to a number of runners, learners and GPUs.

RLlib ties several of a config's hyperparameters to those numbers. Each function here changes the
numbers and keeps the experiment: the steps in a batch, the rows in a minibatch, and the updates for
each sampled step.
"""

import math

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.impala import IMPALAConfig

from sweeps.rllib import internals


def with_learners(config: AlgorithmConfig, learners: int) -> AlgorithmConfig:
    """Return a copy of `config` for this many learners, with the same batch and minibatch in all.

    A single learner runs in the algorithm's own process.
    """
    placed, before = config.copy(copy_frozen=False), max(1, config.num_learners)
    placed.num_learners = learners if learners > 1 else 0
    if before != learners and config.enable_rl_module_and_learner:
        internals.set_batch(placed, config.total_train_batch_size)
        if config.minibatch_size:
            placed.minibatch_size = max(1, config.minibatch_size * before // learners)
    return placed


def with_runners(config: AlgorithmConfig, most: int) -> AlgorithmConfig:
    """Return a copy of `config` with as many runners as keep its experiment, and at most `most`.

    With no runner, the algorithm's own process samples.
    """
    placed, written = config.copy(copy_frozen=False), max(1, config.num_env_runners)
    if hasattr(config, "num_steps_sampled_before_learning_starts"):
        # DQN and SAC make one update after each round in which every runner samples a fragment.
        runners = max(count for count in range(1, max(1, most) + 1) if written % count == 0)
        if runners != written:
            placed.rollout_fragment_length = (
                config.get_rollout_fragment_length() * written // runners
            )
        placed.num_env_runners = runners if runners > 1 else 0
        if config.training_intensity:
            placed.training_intensity *= _intensity_steps(config) / _intensity_steps(placed)
    elif isinstance(config, IMPALAConfig):  # It fills each batch from a queue of fragments.
        placed.num_env_runners = most
    elif config.batch_mode == "complete_episodes":  # Each further runner would add an episode.
        placed.num_env_runners = min(most, written)
    else:
        sizes = (config.total_train_batch_size, _sampled_batch(config, written))
        counts = (count for count in range(1, most + 1) if _sampled_batch(config, count) in sizes)
        placed.num_env_runners = max(counts, default=0)
    return placed


def with_gpus(config: AlgorithmConfig, gpus: float) -> AlgorithmConfig:
    """Return a copy of `config` in which each learner has this many GPUs, and no runner has any."""
    placed = config.copy(copy_frozen=False)
    is_new_stack = config.enable_rl_module_and_learner
    placed.num_gpus, placed.num_gpus_per_learner = (0, gpus) if is_new_stack else (gpus, 0)
    placed.num_gpus_per_env_runner = placed.num_aggregator_actors_per_learner = 0
    placed.local_gpu_idx = 0  # Ray shows a process only its own GPU.
    return placed


def for_one_process(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return a copy of `config` that needs no GPU and no further process."""
    placed = with_gpus(with_runners(with_learners(config, 1), 0), 0)
    placed.evaluation_num_env_runners, placed.evaluation_parallel_to_training = 0, False
    return placed


def for_trial(config: AlgorithmConfig, runners: int, learners: int, gpus: float) -> AlgorithmConfig:
    """Return a copy of `config` for a trial with these runners, learners and GPUs for each learner.

    The sweep, not RLlib, then deals with runners that are slow or fail. RLlib would go on without
    them, and so train on a smaller batch or on none.
    """
    placed = with_gpus(with_learners(with_runners(config, runners), learners), gpus)
    placed.sample_timeout_s = None
    placed.restart_failed_env_runners = placed.ignore_env_runner_failures = False
    placed.create_local_env_runner = True
    placed.evaluation_num_env_runners = min(1, config.evaluation_num_env_runners)
    # With a least time, an iteration's steps, and so a trial's, would depend on the machine.
    placed.min_time_s_per_iteration = None
    if isinstance(config, IMPALAConfig):
        batch = config.total_train_batch_size
        batches = math.ceil((config.min_sample_timesteps_per_iteration or 1) / batch)
        placed.min_sample_timesteps_per_iteration = batches * batch
    return placed


def _sampled_batch(config: AlgorithmConfig, runners: int) -> int:
    """Return how many steps this many runners really sample for one batch of PPO."""
    batch, envs = config.total_train_batch_size, config.num_envs_per_env_runner
    if config.rollout_fragment_length == "auto":
        return envs * max(runners, math.ceil(batch / envs))
    in_a_round = runners * envs * config.rollout_fragment_length
    return int(in_a_round * math.ceil(batch / in_a_round))


def _intensity_steps(config: AlgorithmConfig) -> int:
    """Return the steps of a round as RLlib counts them for `training_intensity`."""
    return int(config.get_rollout_fragment_length() * (config.num_env_runners + 1))
