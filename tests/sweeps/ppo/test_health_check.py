"""These tests cover what a training run reports of itself: the health check and the metrics."""

import re

import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.evaluation.verdict_text import health_warnings
from sweeps.models.distributions import Categorical
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.health_check import HealthCheck
from sweeps.storage.records import TrialRecord
from tests.helpers.user_training import COPY, QUICK, edit, iterate, load

pytestmark = pytest.mark.usefixtures("user_code_cwd")
CARTPOLE = "scenario.env=CartPole-v1 ppo.train_batch_size=200 budget.steps=10000"


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        (f"{QUICK} scenario.env=hard:raw ppo.vf_clip_param=20", "critic", "clip has silenced"),
        (f"{QUICK} scenario.env=hard:raw", "critic", "cannot catch up"),
        (f"{QUICK} scenario.env=hard:raw", "observations", "reaches 5,300"),
        (f"{CARTPOLE} ppo.lr=0.3", "entropy", "has collapsed"),
        (f"{CARTPOLE} ppo.lr=1e-6", "standstill", "does not move"),
        (f"{QUICK} scenario.env=envs:Clock scenario.env_config.steps=900", "endings", "No episode"),
        (f"{COPY} ppo.train_batch_size=1001 budget.steps=1001", "few updates", "only one update"),
    ],
)
def test_a_fault_is_named_within_five_updates_and_its_override_helps(line, kind, words):
    finding = iterate(line, 5).findings[kind]
    assert words in finding
    override = re.search(r"Set (\S+=\S+?)[.,]?(?: |$)", finding)[1]
    assert kind not in iterate(f"{line} {override}", 5 if kind != "few updates" else 1).findings


def test_a_resumed_training_may_be_certain_and_stand_still():
    config, *_, rollout, _ = iterate(f"{QUICK} {COPY}", 1)
    certain = rollout._replace(logits=rollout.logits * 0 + [99, 0])
    ppo = {"kl": 0.0, "vf_loss": 0.0, "vf_clipped_share": 0.0}

    def found(begun_at):
        check = HealthCheck(config, Categorical(2), expects_endings=True)
        rollouts = enumerate([rollout, rollout, rollout, certain])
        return [
            k
            for n, each in rollouts
            for k in check.check_update(each, ppo, begun_at + n / 50, True)
        ]

    assert found(0.0) == ["standstill", "entropy"] and not found(0.1)


def test_a_finding_says_when_its_key_is_searched():
    (definition,) = compose_sweeps(["ppo.lr=1e-6,1e-3", "ppo.lr_final_fraction=0,1"], True)
    record = TrialRecord(3, {}, health={"a": "Set ppo.lr=0.1.", "b": "Set ppo.gamma=1."})
    assert health_warnings(record, definition) == {
        "a": "Trial 3: Set ppo.lr=0.1. The sweep searches ppo.lr, so other trials may be fine.",
        "b": "Trial 3: Set ppo.gamma=1.",
    }


def sampled(line, steps, index=0):
    """Return successive samples of an untrained policy, one for each length in `steps`."""
    (config, problem, learner, *_), runner = iterate(f"{QUICK} {line}", 0), EnvRunner()
    runner.start_trial(problem, config, index)
    samples = [runner.sample(learner.weights(), count) for count in steps]
    runner.close()
    return samples


def test_whole_episodes_and_the_numbers_in_info_are_metrics():
    early, late = sampled(COPY, (7, 3))
    assert early.metrics.values().keys() == {"info/miss_rate", "info/episodes"}
    earned = early.rollout.rewards.sum() + late.rollout.rewards.sum()
    assert late.metrics.values() == {
        "episode_return": earned,
        "episode_length": 10,
        "info/miss_rate": pytest.approx(1 - late.rollout.rewards.sum() / 3),
        "info/episodes": 1,
    }
    (begun_midway,) = sampled(COPY, [7], index=1)
    assert begun_midway.rollout.truncated.any()
    assert "episode_length" not in begun_midway.metrics.values()
    scores = load(COPY)[1].score("random", 1)
    assert scores["info/miss_rate"] == pytest.approx(1 - scores["return"] / 10)


def test_only_the_first_twenty_finite_numbers_count():
    info = '{"text": "a", "nan": np.nan, "by": {"a#1": True}, **dict.fromkeys(range(30), 2)}'
    edit("envs.py", '{"miss rate": 1 - reward, "episodes": Copy.episodes}', info)
    problem = load(COPY)[1]
    numbers = {k: v for k, v in problem.score("random", 1).items() if k.startswith("info/")}
    assert numbers == {"info/by_a_1": 1} | {f"info/{number}": 2 for number in range(19)}
    assert "first 20 numbers in info are recorded, so not 19" in problem.inspect().warnings[0]


def test_an_action_keeps_its_reward_when_its_agent_returns_in_a_later_fragment():
    samples = sampled("scenario.env=turns:Turns", (3, 1, 1, 2, 3) * 4)
    rollouts = [sample.rollout for sample in samples]
    assert sum(rollout.acted.sum() for rollout in rollouts) == 40
    for rollout in rollouts:
        is_right = rollout.actions == rollout.observations.argmax(1)
        assert (rollout.rewards == is_right)[rollout.acted].all()
