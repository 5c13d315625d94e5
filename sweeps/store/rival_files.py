"""What a run folder holds of each baseline that can be tuned."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sweeps.config.search_space import Params
from sweeps.storage.files import Damaged, read_json, write_json


@dataclass(frozen=True)
class RivalFile:
    controller: str
    tuned: Params
    rules: Params
    """Those that it was tuned and scored under."""
    details: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        write_json(path, asdict(self), indent=2)

    @classmethod
    def load(cls, path: Path) -> "RivalFile":
        try:
            return TypeAdapter(cls).validate_python(read_json(path))
        except ValidationError:
            raise Damaged(
                f"{path} is not a baseline's file. Pass one from a sweep's baselines/ folder."
            ) from None
