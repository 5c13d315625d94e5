"""The versions of the software that a sweep's figures depend on."""

import importlib.metadata
import platform
from collections.abc import Sequence

PACKAGES = ("traffic-sweeps", "ray", "torch", "eclipse-sumo", "libsumo", "optuna", "mlflow")

Versions = dict[str, str]


def installed_versions() -> Versions:
    installed = {package: importlib.metadata.version(package) for package in PACKAGES}
    return {"python": platform.python_version(), **installed}


def release(version: str) -> str:
    """Without the build, such as torch's +cpu."""
    return version.partition("+")[0]


def version_warnings(history: Sequence[Versions]) -> list[str]:
    """If a sweep has run under other versions than it was begun with."""
    begun, *later = history
    changes = {
        f"{name} {begun[name]} then {version}": None
        for versions in later
        for name, version in versions.items()
        if name in begun and release(version) != release(begun[name])
    }
    if not changes:
        return []
    return [
        f"The software has changed since this sweep was begun: {', '.join(changes)}. Figures from "
        "before and after may not compare, above all across versions of SUMO. For a verdict "
        "from one version, run it under another name."
    ]
