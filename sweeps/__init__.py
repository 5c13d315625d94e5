"""This package runs hyperparameter sweeps for PPO traffic control.

Call `run` or `run_all` to run sweeps from Python, and `load` to read a sweep's results. To use a
trained policy in your own program, see `sweeps.policy`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.api import Sweep, load, run, run_all
    from sweeps.errors import BadInput, SweepFailed

__all__ = ["BadInput", "Sweep", "SweepFailed", "load", "run", "run_all"]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `import sweeps` and `sweeps --help` stay fast."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("sweeps.api"), name)
