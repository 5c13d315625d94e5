"""A model's weights, with the kind of model that they belong to."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from traffic_env.arrays import Array

ModelKind = Literal["scorer", "perceptron", "recurrent", "users"]


class Weights(dict[str, Array]):
    def __init__(self, kind: ModelKind, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.kind = kind

    @classmethod
    def stored(cls, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> "Weights":
        """From a file's arrays and its description."""
        return cls(about.get("model") or _kind_in_format_1(arrays), arrays)

    def digest(self) -> str:
        """Identifies them by their content."""
        digest = hashlib.sha256(self.kind.encode())
        for name in sorted(self):
            digest.update(name.encode() + np.ascontiguousarray(self[name]).tobytes())
        return digest.hexdigest()[:16]


def _kind_in_format_1(arrays: Mapping[str, Array]) -> ModelKind:
    """That release stored no kind, but each of its three models names its arrays differently."""
    if any(name.startswith("own.") for name in arrays):
        return "users"
    return "scorer" if "direct" in arrays else "perceptron"
