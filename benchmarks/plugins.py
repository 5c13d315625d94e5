"""Time training on cologne8 with `delay_change` as a user's plug-in, relative to the built-in."""

import time

from benchmarks.figures import spread
from benchmarks.training import LocalTrainer, public_config

ITERATIONS = 8


class DelayChange:
    """This is the reward `delay_change`, written with only what the manual shows."""

    def __init__(self, scale=5.0):
        self.scale, self.cost = scale, 0.0

    def __call__(self, light):
        earlier, self.cost = self.cost, light.delay_rate / self.scale
        return earlier - self.cost


def train(reward):
    """Return the CPU time of some iterations of training with this reward, and the rewards."""
    trainer = LocalTrainer(public_config("cologne8", {"scenario.reward": reward}))
    started = time.process_time()
    rewards = [trainer.train().rollout.rewards.tolist() for _ in range(ITERATIONS)]
    spent_s = time.process_time() - started
    trainer.runner.close()
    return spent_s, rewards


def main():
    rewards, ratios = ["delay_change", "benchmarks.plugins:DelayChange"], []
    for repeat in range(9):
        runs = {reward: train(reward) for reward in rewards[:: (-1) ** repeat]}
        (ours_s, ours), (theirs_s, theirs) = map(runs.get, rewards)
        assert ours == theirs
        ratios.append(theirs_s / ours_s)
    print(f"The same rewards, in {spread(ratios)} times the CPU time")


if __name__ == "__main__":
    main()
