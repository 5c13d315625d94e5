"""These tests run the learner on each device, alone and in a group, without SUMO or Ray."""

import multiprocessing

import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from sweeps.config.schema import Config, ModelConfig, PPOConfig
from sweeps.models.inference import Policy
from sweeps.ppo.distributed import ProcessGroup
from sweeps.ppo.learner import Learner
from sweeps.ppo.rollout import RolloutBuffer, concatenate
from sweeps.training import devices
from tests.helpers.commands import PATIENCE_S
from tests.user_code.models import OnlyAnActor
from tests.user_code.modules import Module
from traffic_env.arrays import Spaces, Step
from traffic_env.signals.observations import FEATURES

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")
DEVICES = [pytest.param(CPU, id="cpu"), pytest.param(GPU, id="cuda", marks=needs_gpu)]

FLAT = Box(0.0, 1.0, (4,))
MODELS = {
    "scorer": (Spaces(Box(0.0, 1.0, (4, len(FEATURES))), Discrete(4), features=FEATURES), {}),
    "masked": (Spaces(FLAT, Discrete(2), mask=(1, 2)), {}),
    "several": (Spaces(FLAT, MultiDiscrete([2, 3])), {}),
    "continuous": (Spaces(FLAT, Box(-1.0, 1.0, (1,))), {}),
    "recurrent": (Spaces(FLAT, Discrete(2)), {"memory": 8, "max_seq_len": 6}),
    "torch": (Spaces(FLAT, Discrete(2)), {"module": "OnlyAnActor", "args": {"outputs": 2}}),
    "rllib": (Spaces(FLAT, Discrete(2)), {"module": "Module", "args": {"width": 8}}),
}
SHARED = {"minibatch_size": 10**6, "normalize_observations": True, "normalize_rewards": True}
FIND = {"OnlyAnActor": OnlyAnActor, "Module": Module}.get


class Game:
    """A Game is a task in which eight agents see noise, and earn 1 for a first action above 0."""

    def __init__(self, model, **ppo):
        self.spaces, model_values = MODELS[model]
        self.config = Config(
            ppo=PPOConfig(**{"kl_coeff": 0.2} | ppo), model=ModelConfig(**model_values)
        )

    def learner(self, device, group=None):
        """Return a new learner for this task on a device."""
        return Learner(self.spaces, self.config, device, group, FIND)

    def play(self, learner, steps=20, seed=0):
        """Return a rollout of the learner's current policy."""
        policy = Policy(learner.weights(), self.config.model, FIND)
        random, agents = np.random.default_rng(seed), np.arange(8)

        def after(rewards):
            seen = random.random((8, *self.spaces.observation.shape), np.float32)
            seen[..., :2] = 1  # Every phase exists and is allowed.
            if seen.ndim == 3:
                seen[:, 0, -5:] += 1  # A scorer cannot tell the first phase by its place.
            return Step(agents, seen, rewards.astype(np.float32), agents < 0, False)

        buffer = RolloutBuffer(step := after(agents * 0))
        states = np.zeros((8, policy.state_size), np.float32)
        for _ in range(steps):
            logits, states = policy.forward_step(step.observations, before := states)
            actions = policy.actions.sample(logits, random)
            step = after(actions.reshape(8, -1)[:, 0] > 0)
            buffer.add(logits, actions, before, step)
        return buffer.close()[0]


def assert_close(weights, expected):
    """Assert that two sets of weights are equal but for rounding."""
    # Adam takes a full step even on a gradient that is only rounding error, so a few may differ.
    gaps = np.concatenate([np.abs(weights[key] - expected[key]).ravel() for key in expected])
    assert np.quantile(gaps, 0.95) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns(model, device):
    game = Game(model, lr=0.02, entropy_coeff=0.0, gamma=0.0, kl_coeff=0.0)
    learner = game.learner(device)
    for seed in range(12):
        learner.update(rollout := game.play(learner, seed=seed), 0.0)
    assert learner.device == device and rollout.rewards[rollout.acted].mean() > 0.9


@needs_gpu
@pytest.mark.parametrize("model", MODELS)
def test_an_update_on_a_gpu_is_the_cpus_and_goes_on_there(model):
    game = Game(model)
    on_cpu, on_gpu, moved = (game.learner(device) for device in (CPU, GPU, CPU))
    rollout = game.play(on_cpu)
    assert on_gpu.update(rollout, 0.0) == pytest.approx(on_cpu.update(rollout, 0.0), abs=1e-3)
    assert_close(on_gpu.weights(), on_cpu.weights())
    moved.restore(on_gpu.state())
    assert moved.weights().digest() == on_gpu.weights().digest()
    assert np.isfinite(moved.update(rollout, 0.5)["kl"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["scorer", "continuous", "recurrent", "rllib"])
def test_a_restored_learner_goes_on_where_it_was(model, device):
    game = Game(model, **SHARED)
    learner, restored = game.learner(device), game.learner(device)
    learner.update(rollout := game.play(learner), 0.0)
    restored.restore(learner.state())
    stats = learner.update(rollout, 0.5)
    assert restored.update(rollout, 0.5) == pytest.approx(stats, abs=1e-5)
    assert_close(restored.weights(), learner.weights())
    assert stats["lr"] == pytest.approx(0.55 * game.config.ppo.lr)
    assert stats["kl_coeff"] != pytest.approx(0.2)


UNEVEN = (20, 3)


def peer(rank, device, backend, ports, answers):
    """Train as one of two learners in a process group, and put the results into `answers`."""
    group = ProcessGroup(device)
    if not rank:
        ports.put(port := group.create_store("127.0.0.1", 2))
    group.init_process_group(("127.0.0.1", ports.get() if rank else port), rank, 2, backend)
    game = Game("continuous", **SHARED)
    learner = game.learner(device, group)
    learner.update(game.play(learner, UNEVEN[rank], rank), 0.0)
    # With more minibatches than the second learner has rows, and a model with buffers.
    game = Game("torch", minibatch_size=4)
    other = game.learner(device, group)
    other.model.own.layers[2].train = lambda _: None  # BatchNorm cannot train on one row.
    stats = other.update(game.play(other, (20, 1)[rank], rank), 0.0)
    answers.put(
        (
            learner.weights(),
            (learner.weights().digest(), other.weights().digest(), stats["kl_coeff"]),
        )
    )


@pytest.mark.parametrize(
    ("device_names", "backend"),
    [
        (("cpu", "cpu"), "gloo"),
        pytest.param(("cuda:0", "cuda:0"), "gloo", marks=needs_gpu),
        pytest.param(
            ("cuda:0", "cuda:1"),
            "nccl",
            marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two real GPUs"),
        ),
    ],
)
def test_two_learners_with_uneven_batches_learn_as_one_would_from_both(
    device_names, backend, monkeypatch
):
    context = multiprocessing.get_context("spawn")
    ports, answers = context.Queue(), context.Queue()
    for rank, name in enumerate(device_names):
        if rank:  # As on a node with an older CPU, where Adam rounds differently.
            monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
        arguments = (rank, torch.device(name), backend, ports, answers)
        context.Process(target=peer, args=arguments, daemon=True).start()
    (weights, first), (_, second) = (answers.get(timeout=PATIENCE_S) for _ in device_names)
    game = Game("continuous", **SHARED)
    alone = game.learner(CPU)
    alone.update(concatenate([game.play(alone, n, rank) for rank, n in enumerate(UNEVEN)]), 0.0)
    assert first == second
    assert_close(weights, alone.weights())
    for name in ("observed.mean", "observed.variance", "returns.mean", "returns.variance"):
        assert weights[name] == pytest.approx(alone.weights()[name])


def test_of_equal_phases_the_first_is_chosen_whatever_the_rounding():
    game = Game("scorer")
    policy = Policy(game.learner(CPU).weights(), game.config.model)
    rows = np.random.default_rng(0).random((501, 1, len(FEATURES)), np.float32) + 1
    assert not any(policy(row.repeat(7, 0)[None]) for row in rows)


def test_a_gpu_that_torch_cannot_use_gives_the_cpu_and_a_cause():
    device, cause = devices.usable_gpu()
    assert (device.type == "cuda") == torch.cuda.is_available() == (cause is None)


@pytest.mark.parametrize(("cuda", "names_another"), [("13.0", True), ("12.6", False)])
def test_a_build_that_is_too_new_for_the_machine_names_the_one_that_works(
    monkeypatch, cuda, names_another
):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert ("+cu126" in devices.usable_gpu()[1]) == names_another


def test_the_process_groups_store_listens_on_the_nodes_address_alone():
    group = ProcessGroup(torch.device("cpu"))
    port = group.create_store("127.0.0.1", 2)
    listening = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening if each.laddr.port == port] == ["127.0.0.1"]
