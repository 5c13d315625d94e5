"""These functions run inside a Ray actor, and train two learners on GPUs that only Ray counts.

The learners take the CPU for a working GPU, so they try NCCL, which torch's CPU build lacks.
"""

import contextlib
import ctypes
import os
from pathlib import Path
from unittest import mock

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.trainers import problem_for, trainer_for
from sweeps.training import nccl
from sweeps.training.messages import TrialSpec
from sweeps.training.trainer import Bundle

BUNDLES = [Bundle("", 1, 1)] * 2


def train_ppo_twice(folder):
    """Train in two sessions of our PPO, in which NCCL starts on rank 0 and hangs on rank 1.

    Return each session's placements and steps. Each try at NCCL leaves a file `nccl-PID`.
    """

    def new_worker():
        from sweeps.ppo.learner_worker import LearnerWorker

        class Worker(LearnerWorker):
            def has_gpu(self):
                return True

            def init_process_group(self, address, rank, learners, backend):
                if backend == "gloo":
                    return super().init_process_group(address, rank, learners, backend)
                Path(folder, f"nccl-{os.getpid()}").touch()
                return ctypes.PyDLL(None).sleep(3600) if rank else None  # This holds the GIL.

        return Worker()

    with (
        mock.patch("sweeps.ppo.learner_group._new_worker", new_worker),
        mock.patch.multiple(nccl, START_TIMEOUT_S=2.0, _fault=None),
    ):
        line = "scenario=gym scenario.env=envs:Copy ppo.train_batch_size=100"
        return [_train(folder, line) for _ in range(2)]


def train_rllib(folder):
    """Train in a session of stock RLlib, and return its placements and steps."""
    from sweeps.rllib import gpu_check, script, session

    class Probe(gpu_check._Probe):
        def __init__(self):
            super().__init__()
            self.gpu_fault = None

    def read_script(target, listed):
        return script.describe(UserFiles.collect(Path.cwd(), [target], listed), target)

    for_trial = session.for_trial
    with (
        mock.patch.object(gpu_check, "_Probe", Probe),
        mock.patch.object(session, "for_trial", lambda *given: for_trial(*given[:-1], gpus=0)),
        mock.patch.object(nccl, "_fault", None),
    ):
        return _train(folder, "rllib.config=rllib_scripts:new_stack", read_script)


def _train(folder, line, read_script=None):
    with contextlib.chdir(folder):
        (definition,) = compose_sweeps(line.split(), False, ConfigSources(read_script=read_script))
        config = definition.trial_config({})
        problem = problem_for(config, [config])
    with contextlib.closing(trainer_for(config).create_session(BUNDLES)) as session:
        return session.start(problem, TrialSpec(config, None, 0)), session.train(0).steps
