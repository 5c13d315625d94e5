"""One trial's checkpoints, best weights and metric history."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.store.files import Damaged, read_arrays, read_json, write_arrays, write_json
from traffic_env.arrays import Array

KEPT_CHECKPOINTS = 2
_WEIGHTS = "weights/"


class Checkpoint(NamedTuple):
    steps: int
    state: dict[str, Array]

    @property
    def weights(self) -> dict[str, Array]:
        names = (name for name in self.state if name.startswith(_WEIGHTS))
        return {name.removeprefix(_WEIGHTS): self.state[name] for name in names}


class Row(NamedTuple):
    """Metrics at one step count."""

    steps: int
    time: float
    metrics: dict[str, float]


class TrialFiles:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._best = path / "best.safetensors"
        self._history = path / "history.json"

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        path = self._path / f"checkpoint-{checkpoint.steps:012}.safetensors"
        write_arrays(path, checkpoint.state, {"steps": checkpoint.steps})
        self.remove_checkpoints(keep=KEPT_CHECKPOINTS)

    def load_checkpoint(self) -> tuple[Checkpoint | None, list[str]]:
        """The newest whole checkpoint, and what was wrong with the newer ones, now removed."""
        faults: list[str] = []
        for path in self._checkpoints():
            try:
                state, about = read_arrays(path)
                return Checkpoint(about["steps"], state), faults
            except Damaged as error:
                faults.append(str(error))
                path.unlink()
        return None, faults

    def remove_checkpoints(self, keep: int = 0) -> None:
        for path in self._checkpoints()[keep:]:
            path.unlink()

    def save_best(self, weights: Mapping[str, Array], about: Mapping[str, Any]) -> None:
        write_arrays(self._best, weights, about)

    def load_best(self) -> tuple[dict[str, Array], dict[str, Any]] | None:
        try:
            return read_arrays(self._best)
        except (FileNotFoundError, Damaged):
            return None

    def history(self) -> list[Row]:
        try:
            return [Row(*row) for row in read_json(self._history)["rows"]]
        except (FileNotFoundError, Damaged):
            return []

    def extend_history(self, rows: Sequence[Row]) -> None:
        """Work that is repeated after a fault adds nothing: a step's first value stands."""
        history = self.history()
        last = {key: row.steps for row in history for key in row.metrics}
        for row in rows:
            new = {
                key: value for key, value in row.metrics.items() if row.steps > last.get(key, -1)
            }
            history += [row._replace(metrics=new)] if new else []
        write_json(self._history, {"rows": history})

    def _checkpoints(self) -> list[Path]:
        return sorted(self._path.glob("checkpoint-*.safetensors"), reverse=True)
