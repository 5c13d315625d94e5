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
"""These methods of a learner change its weights, so they run under the lock. The rest of an update
does not, because it may wait for another learner's gradients, and a save would then wait too."""


class _Guard:
    """A guard wraps one learner's methods, so that its thread can be paused and its errors seen.

    The weights do not change while another thread holds `lock`. An error in an update is stored for
    `raise_error`, and the thread goes on, so that RLlib's iteration can end.
    """

    def __init__(self, learner: Any) -> None:
        self.lock = threading.Lock()
        self._error: Exception | None = None
        for name in _CHANGE_WEIGHTS:
            if hasattr(learner, name):
                setattr(learner, name, self._locked(getattr(learner, name)))
        internals.wrap_threads_update(learner, self._caught)

    def raise_error(self) -> None:
        """Raise the first error that this guard has stored, if it has stored any."""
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
    """This class pauses an algorithm's learner threads, and passes their errors to the caller.

    Create it before the algorithm trains. It does nothing unless the algorithm is APPO or IMPALA.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        has_threads = isinstance(algorithm, IMPALA)
        self._group = algorithm.learner_group if has_threads else None
        is_old_stack = has_threads and self._group is None
        self._policies = list(algorithm.env_runner.policy_map.values()) if is_old_stack else []
        self._for_each(lambda learner: setattr(learner, "sweeps_guard", _Guard(learner)))

    def raise_error(self) -> None:
        """Raise, in the calling thread, any error that a learner thread has met while training."""
        self._for_each(lambda learner: learner.sweeps_guard.raise_error())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the weights and the optimiser's state unchanged during a `with` block."""
        self._for_each(lambda learner: learner.sweeps_guard.lock.acquire())
        try:
            yield
        finally:
            self._for_each(lambda learner: learner.sweeps_guard.lock.release())

    def _for_each(self, call: Callable[[Any], object]) -> None:
        """Call a function with each learner, in the process where that learner runs.

        The old API stack has no learner objects, so the function gets each policy instead.
        """
        for policy in self._policies:
            call(policy)
        if self._group is not None:
            for result in self._group.foreach_learner(call):
                if not result.ok:
                    raise result.get()
