"""This module guards the thread in which APPO and IMPALA update their weights.

That thread goes on after an iteration has ended, so a checkpoint could mix the weights of several
updates. If it raises an error, RLlib waits for it forever or says only that it died.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.impala import IMPALA

from sweeps.rllib import internals

_CHANGE_WEIGHTS = ("apply_gradients", "after_gradient_based_update")
"""Only these steps of an update are held up. The others may wait for another learner."""


class _Guard:
    """A guard holds a learner's first error, and a lock under which its weights change."""

    def __init__(self, learner: Any) -> None:
        self.lock = threading.Lock()
        self._error: Exception | None = None
        for name in _CHANGE_WEIGHTS:
            if hasattr(learner, name):
                setattr(learner, name, self._locked(getattr(learner, name)))
        internals.wrap_threads_update(learner, self._caught)

    def raise_error(self) -> None:
        """Raise the first error of the learner's updates, if there was one."""
        if self._error:
            raise self._error

    def _locked(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **keywords: Any) -> Any:
            with self.lock:
                return step(*arguments, **keywords)

        return run

    def _caught(self, update: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **keywords: Any) -> Any:
            try:
                return update(*arguments, **keywords)
            except Exception as error:
                self._error = self._error or error
                return {}

        return run


class LearnerThreads:
    """These are the learner threads of a newly built algorithm. Most algorithms have none."""

    def __init__(self, algorithm: Algorithm) -> None:
        has_threads = isinstance(algorithm, IMPALA)
        self._group = algorithm.learner_group if has_threads else None
        is_old_stack = has_threads and self._group is None
        self._policies = list(algorithm.env_runner.policy_map.values()) if is_old_stack else []
        self._for_each(lambda learner: setattr(learner, "sweeps_guard", _Guard(learner)))

    def raise_error(self) -> None:
        """Raise the first error of a thread's updates, if there was one."""
        self._for_each(lambda learner: learner.sweeps_guard.raise_error())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Run a block during which no thread changes the weights or the optimiser's state."""
        self._for_each(lambda learner: learner.sweeps_guard.lock.acquire())
        try:
            yield
        finally:
            self._for_each(lambda learner: learner.sweeps_guard.lock.release())

    def _for_each(self, call: Callable[[Any], object]) -> None:
        """Call a function on each learner in its own process. On the old stack, a policy learns."""
        for policy in self._policies:
            call(policy)
        if self._group is not None:
            for result in self._group.foreach_learner(call):
                if not result.ok:
                    raise result.get()
