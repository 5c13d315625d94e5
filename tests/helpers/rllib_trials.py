"""These functions run inside a Ray actor, and train RLlib configs through an `RLlibSession`."""

import contextlib
import io
import os
import signal
from pathlib import Path

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.trainers import problem_for, trainer_for
from sweeps.training.messages import TrialSpec
from sweeps.training.trainer import Bundle


def read_script_here(target, listed):
    """Describe an RLlib config in this process, which saves importing RLlib in another."""
    from sweeps.rllib import script

    return script.describe(UserFiles.collect(Path.cwd(), [target], listed), target)


@contextlib.contextmanager
def started(folder, line, cpus):
    """Start a trial of these overrides, with a learner for each number in `cpus`."""
    with contextlib.chdir(folder):
        (definition,) = compose_sweeps(
            line.split(), False, ConfigSources(read_script=read_script_here)
        )
        config = definition.trial_config({})
        problem = problem_for(config, [config])
    session = trainer_for(config).create_session([Bundle("", count, 0) for count in cpus])
    with contextlib.closing(session):
        yield session, problem, config, session.start(problem, TrialSpec(config, None, 0))


def differences(folder, line):
    """Return the attributes in which a trial's algorithm differs from one built by the user."""
    from sweeps.rllib import script

    def shown(config):
        # Functions and policy specs have no equality, so they are compared by their names.
        return {
            name: sorted(value) if name == "policies" else getattr(value, "__qualname__", value)
            for name, value in vars(config).items()
        }

    with started(folder, line, [1]) as (session, problem, config, _):
        users = script.load(problem.user_files, config.rllib.config)
        # RLlib does these three things to every config that it builds.
        users = users.from_state(users.get_state())
        users.validate()
        users.freeze()
        users, ours = shown(users), shown(session._algorithm.config)
    return {name for name in users.keys() | ours.keys() if users.get(name) != ours.get(name)}


def train_and_resume(folder, line, cpus):
    """Train two iterations, resume from a checkpoint, train one more, and return what happened."""
    import torch
    import tree

    def summary(checkpoint):
        acting = torch.load(io.BytesIO(checkpoint.weights["acting"].tobytes()), weights_only=False)
        kl = [array.tolist() for name, array in checkpoint.state.items() if "kl_coeff" in name]
        weights = acting.get("rl_module") or acting["weights"]
        return [float(array.sum()) for array in tree.flatten(weights)], kl

    with started(folder, line, cpus) as (session, problem, config, learners):
        untrained, steps = summary(session.save(0)), []
        for _ in range(2):
            steps.append(session.train(sum(steps)).steps)
        checkpoint = session.save(sum(steps))
        session.start(problem, TrialSpec(config, checkpoint, 0))
        restored, last = summary(session.save(sum(steps))), session.train(sum(steps))
    return {
        "steps": [*steps, last.steps],
        "has_learned": summary(checkpoint)[0] != untrained[0],
        "runners": [len(learner["runners"]) for learner in learners],
        "saved": summary(checkpoint),
        "restored": restored,
        "metrics": last.metrics,
    }


def kill_a_runner(folder, line):
    """Start a trial with one runner, kill that runner, and train."""
    with started(folder, line, [2]) as (session, *_, learners):
        os.kill(learners[0]["runners"][0]["pid"], signal.SIGKILL)
        session.train(0)
