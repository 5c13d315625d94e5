"""Time a minibatch on one CPU and on a GPU, for phase scorers of growing width."""

import sys
import time

import torch

from benchmarks.figures import spread
from tests.sweeps.ppo.test_devices import CPU, GPU, Game


def minibatch_ms(learner, rollout):
    started = time.perf_counter()
    learner.update(rollout, 0.0)
    return 1000 * (time.perf_counter() - started) / learner.minibatches


def main():
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU that torch can use.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print("| model.hidden | CPU, ms | GPU, ms |\n|---|---|---|")
    for width in (32, 64, 128, 256, 512, 1024):
        game = Game("scorer", kl_coeff=0.0)
        game.config.model.hidden = [width, width]
        learners = [game.learner(device) for device in (CPU, GPU)]
        rollout = game.play(learners[0], game.config.ppo.train_batch_size)
        _, *turns = ([minibatch_ms(learner, rollout) for learner in learners] for _ in range(6))
        cells = [spread(column, 1) for column in zip(*turns, strict=True)]
        print(f"| [{width},{width}] | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
