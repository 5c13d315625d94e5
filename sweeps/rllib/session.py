"""This module trains one trial after another with stock RLlib, inside a trial's Ray actor."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil
import torch
from ray.exceptions import RayActorError, RayTaskError
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from sweeps.problems import Problem
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.rllib import internals, metrics, script, state
from sweeps.rllib.gpu_check import check_gpus
from sweeps.rllib.learner_thread import LearnerThreads
from sweeps.rllib.placement import for_trial
from sweeps.rllib.trial_config import build_config, storable_config, training_seed
from sweeps.storage.checkpoints import Checkpoint
from sweeps.training.actors import ProcessLost, fault_of, learner_placement, node_id
from sweeps.training.devices import choose_device, gpu_uuid
from sweeps.training.messages import BusyInterval, IterationResult, LearnerLoad, TrialSpec
from sweeps.training.trainer import Bundle, TrainingSession
from traffic_env.scratch import Scratch


class RLlibSession(TrainingSession):
    """An RLlibSession builds an RLlib algorithm for each trial, on the CPUs and GPUs `bundles`."""

    def __init__(self, bundles: Sequence[Bundle]) -> None:
        self._bundles, self._logs = bundles, Scratch()
        self._gpu_fault, self._nccl_fault, self._backend = check_gpus(bundles)
        self._algorithm: Algorithm | None = None

    def start(self, problem: Problem, spec: TrialSpec) -> list[dict[str, Any]]:
        """Build the trial's algorithm, restore any checkpoint, and return where each learner is."""
        self.close()
        files, checkpoint, target = problem.user_files, spec.checkpoint, spec.config.rllib.config
        assert target is not None
        files.refresh()
        self._working_dir, config = files.working_dir, build_config(problem, spec.config)
        config.seed = training_seed(spec.config.seed, checkpoint.steps if checkpoint else 0)
        load_script, logs = functools.partial(script.load, target=target), str(self._logs.path)
        with self._running():
            self._stored = storable_config(config, spec.config, files)
            self._algorithm = algorithm = internals.build_algorithm(
                self._placed(config),
                files,
                load_script,
                self._runner_bundles(),
                logs,
                self._backend,
            )
            self._threads = LearnerThreads(algorithm)
            if checkpoint:
                state.restore(algorithm, checkpoint)
            self._learners = self._locate_learners(algorithm)
        self._logged = metrics.LoggedNumbers(algorithm)
        self._work: list[list[BusyInterval]] = [[] for _ in self._bundles]
        self._usage_since = time.time()
        return self._learners

    def train(self, steps_done: int) -> IterationResult:
        """Run one of RLlib's training iterations, and return its steps, metrics and times."""
        assert self._algorithm is not None
        started, cpu_s = time.time(), self._cpu_s()
        with self._running():
            result = self._algorithm.train()
            self._threads.raise_error()
        wall_s = time.time() - started
        seconds = metrics.split_time(result, wall_s)
        self._record_work(started, wall_s - seconds["learning"], wall_s)
        seconds["cpu"] = max(0.0, self._cpu_s() - cpu_s)
        if self._learners[0]["uuid"]:
            seconds["gpu"] = seconds["learning"] * len(self._learners)
        steps = metrics.steps_sampled(result, self._algorithm.config) - steps_done
        numbers = metrics.training_metrics(result) | self._logged.of(result)
        return IterationResult(steps, numbers, seconds, wall_s)

    def save(self, steps_done: int) -> Checkpoint:
        """Return a checkpoint of the algorithm, which holds RLlib's own checkpoint too."""
        with self._running(), self._threads.paused():
            return state.save(self._algorithm, self._stored, steps_done)

    def close(self) -> None:
        """Stop the algorithm, with its runners and their environments."""
        algorithm, self._algorithm = self._algorithm, None
        if algorithm is not None:
            with contextlib.suppress(Exception), self._running():
                internals.stop_algorithm(algorithm)

    def take_usage(self) -> list[tuple[LearnerLoad, list[BusyInterval]]]:
        """Return each learner's use of its CPUs since the last call."""
        wall_s, usage = time.time() - self._usage_since, []
        for learner, bundle, work in zip(self._learners, self._bundles, self._work, strict=True):
            busy = sum(each.end - each.start for each in work) / wall_s if work else bundle.cpus
            load = LearnerLoad(learner["node"], bundle.cpus, busy, bundle.cpus, bundle.cpus)
            usage.append((load, work))
        self._work, self._usage_since = [[] for _ in self._bundles], time.time()
        return usage

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Run a block that calls the algorithm, in the folder of the user's files."""
        try:
            with self._working_dir.entered(is_user_code=False):
                yield
        except RayActorError as error:
            raise ProcessLost("The process of a runner or learner died.") from error
        except RayTaskError as error:  # A remote learner's traceback arrives only as text.
            folder = re.escape(self._working_dir.folder + os.sep)
            lines = re.findall(rf'File "{folder}(.+)"(, line .+)', str(error))
            fault = fault_of(error, node_id())
            if not lines or fault.lost or fault.is_disk_error or isinstance(error, UserCodeError):
                raise
            place, cause = "".join(lines[-1]), error.cause
            raise UserCodeError(f"{place}: {type(cause).__name__}: {cause}") from error

    def _placed(self, config: AlgorithmConfig) -> AlgorithmConfig:
        """Return a copy of a trial's RLlib config that fits the trial's CPUs and GPUs."""
        bundles, gpus = self._bundles, 0 if self._gpu_fault else self._bundles[0].gpus
        placed = for_trial(config, sum(bundle.runners for bundle in bundles), len(bundles), gpus)
        # Asking for all of a bundle's CPUs gets each remote learner a bundle of its own.
        placed.num_cpus_per_learner = min(bundle.cpus for bundle in bundles)
        return placed

    def _runner_bundles(self) -> list[int]:
        """Return the index of the bundle for each runner, such that the bundles take turns."""
        turns = range(max(1, *(bundle.runners for bundle in self._bundles)))
        bundles = list(enumerate(self._bundles))
        return [i for turn in turns for i, bundle in bundles if turn < max(1, bundle.runners)]

    def _locate_learners(self, algorithm: Algorithm) -> list[dict[str, Any]]:
        """Return where each of the algorithm's learners runs, with its share of the runners."""
        fault, nccl_fault = self._gpu_fault, self._nccl_fault

        def locate(_: object = None) -> dict[str, Any]:
            device = torch.device("cpu") if fault else choose_device()[0]
            return learner_placement(str(device), gpu_uuid(device), (), fault, nccl_fault)

        if len(self._bundles) == 1:
            learners = [locate()]
        else:
            learners = [each.get() for each in algorithm.learner_group.foreach_learner(locate)]
        for runner in algorithm.env_runner_group.foreach_env_runner(
            lambda _: {"node": node_id(), "pid": os.getpid()}, local_env_runner=False
        ):
            nearest = min(learners, key=lambda e: (e["node"] != runner["node"], len(e["runners"])))
            nearest["runners"].append(runner)
        return learners

    def _record_work(self, started: float, sampling_s: float, wall_s: float) -> None:
        """Record that the runners worked for an iteration's first `sampling_s`, then learners."""
        sampled = started + sampling_s
        for learner, work in zip(self._learners, self._work, strict=True):
            node, on_gpu = learner["node"], bool(learner["uuid"])
            work += [BusyInterval(node, started, sampled)] * max(1, len(learner["runners"]))
            work.append(BusyInterval(node, sampled, started + wall_s, learner["gpu"], on_gpu))

    def _cpu_s(self) -> float:
        """Return the CPU time so far of this process, and of the trial's others on this node."""
        processes = [p for learner in self._learners for p in (learner, *learner["runners"])]
        total = 0.0
        for pid in {os.getpid(), *(each["pid"] for each in processes if each["node"] == node_id())}:
            with contextlib.suppress(psutil.Error):
                total += sum(psutil.Process(pid).cpu_times()[:4])
        return total
