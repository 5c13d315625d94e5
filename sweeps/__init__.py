"""Hyperparameter sweeps for PPO traffic control."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sweeps.api import Sweep, load, run, run_all
    from sweeps.errors import BadInput, SweepFailed

__all__ = ["BadInput", "Sweep", "SweepFailed", "load", "run", "run_all"]


def __getattr__(name: str) -> Any:
    """On first use, so that `import sweeps` and `sweeps --help` stay instant."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("sweeps.api"), name)
