"""One trial's checkpoints, best and last weights, and metric history.

A model's weights, with the kind of model that they belong to.
"""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeps.storage import old_formats
from sweeps.storage.files import (
    DamagedFile,
    copy_folder,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)
from sweeps.storage.records import Row, WeightsEvaluation
from traffic_env.arrays import Array


class Weights(dict[str, Array]):
    def __init__(self, kind: str, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.kind = kind

    @classmethod
    def stored(cls, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> "Weights":
        """From a file's arrays and its description."""
        return cls(about.get("model") or old_formats.model_kind(arrays), arrays)

    def digest(self) -> str:
        """Identifies them by their content."""
        digest = hashlib.sha256(self.kind.encode())
        for name in sorted(self):
            digest.update(name.encode() + np.ascontiguousarray(self[name]).tobytes())
        return digest.hexdigest()[:16]


KEPT_CHECKPOINTS = 2
_WEIGHTS = "weights/"


class Checkpoint(NamedTuple):
    steps: int
    state: dict[str, Array]
    model: str

    @property
    def weights(self) -> Weights:
        return Weights(self.model, _weights_in(self.state))

    @classmethod
    def of_weights(cls, weights: Weights, steps: int) -> "Checkpoint":
        """Return a checkpoint of these weights alone. The trainer starts all else afresh."""
        state = {_WEIGHTS + name: array for name, array in weights.items()}
        return cls(steps, state, weights.kind)


class ScoredWeights(NamedTuple):
    weights: Weights
    evaluated: WeightsEvaluation


class TrialFiles:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.best_path = path / "best.safetensors"
        self._last_path = path / "last.safetensors"
        self._state_path = path / "state.safetensors"
        self._history = path / "history.json"

    def save_checkpoint(self, checkpoint: Checkpoint, unscored: Collection[int] = ()) -> None:
        """The newest few are kept, and those at the step counts that are `unscored`."""
        about = {"steps": checkpoint.steps, "model": checkpoint.model}
        write_arrays(self._checkpoint_at(checkpoint.steps), checkpoint.state, about)
        needed = {self._checkpoint_at(steps) for steps in unscored}
        for path in self._checkpoints()[KEPT_CHECKPOINTS:]:
            if path not in needed:
                path.unlink()

    def load_checkpoint(self) -> tuple[Checkpoint | None, list[str]]:
        """The newest whole checkpoint, and what was wrong with the newer ones, now removed."""
        faults: list[str] = []
        for path in self._checkpoints():
            try:
                return _read_checkpoint(path), faults
            except DamagedFile as error:
                faults.append(str(error))
                path.unlink()
        return None, faults

    def checkpoints_after(self, steps: int) -> Iterator[Checkpoint]:
        """The whole ones, oldest first."""
        for path in reversed(self._checkpoints()):
            if path > self._checkpoint_at(steps):
                with contextlib.suppress(DamagedFile):
                    yield _read_checkpoint(path)

    def remove_checkpoints(self) -> None:
        for path in self._checkpoints():
            path.unlink()

    def keep_last_state(self) -> None:
        """The newest checkpoint, for a later sweep to train on from."""
        for path in self._checkpoints()[:1]:
            path.replace(self._state_path)

    def load_last_state(self) -> Checkpoint | None:
        try:
            return _read_checkpoint(self._state_path)
        except (FileNotFoundError, DamagedFile):
            return None

    def copy_from(self, other: "TrialFiles") -> None:
        if other._path.exists():
            copy_folder(other._path, self._path)

    def go_back_to(self, checkpoint: Checkpoint | None) -> None:
        """Become the files of an unfinished training that has come so far."""
        if checkpoint is None:
            shutil.rmtree(self._path, ignore_errors=True)
            return
        self.save_checkpoint(checkpoint)
        rows = [row for row in self.history() if row.steps <= checkpoint.steps]
        write_json(self._history, {"rows": rows})
        self._state_path.unlink(missing_ok=True)
        self._last_path.unlink(missing_ok=True)

    def save_best(self, best: ScoredWeights) -> None:
        _write_weights(self.best_path, best)

    def load_best(self) -> ScoredWeights | None:
        return _read_weights(self.best_path)

    def save_last(self, last: ScoredWeights) -> None:
        _write_weights(self._last_path, last)

    def load_last(self) -> ScoredWeights | None:
        return _read_weights(self._last_path)

    def history(self) -> list[Row]:
        try:
            return [Row(*row) for row in read_json(self._history)["rows"]]
        except (FileNotFoundError, DamagedFile):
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

    def set_evaluations_aside(self) -> None:
        """Rename the history's `eval/` metrics to `superseded/`, so that nothing compares them."""
        rows = [
            row._replace(
                metrics={re.sub("^eval/", "superseded/", k): v for k, v in row.metrics.items()}
            )
            for row in self.history()
        ]
        if rows:
            write_json(self._history, {"rows": rows})

    def _checkpoint_at(self, steps: int) -> Path:
        return self._path / f"checkpoint-{steps:012}.safetensors"

    def _checkpoints(self) -> list[Path]:
        return sorted(self._path.glob("checkpoint-*.safetensors"), reverse=True)


def _write_weights(path: Path, saved: ScoredWeights) -> None:
    weights, evaluated = saved
    write_arrays(path, weights, {**vars(evaluated), "model": weights.kind})


def _read_weights(path: Path) -> ScoredWeights | None:
    """None if the file is missing or damaged."""
    try:
        arrays, about = read_arrays(path)
    except (FileNotFoundError, DamagedFile):
        return None
    weights = Weights.stored(arrays, about)
    evaluated = WeightsEvaluation(
        weights.digest(), about["steps"], about["objective"], about.get("disqualified")
    )
    return ScoredWeights(weights, evaluated)


def _read_checkpoint(path: Path) -> Checkpoint:
    state, about = read_arrays(path)
    return Checkpoint(about["steps"], state, Weights.stored(_weights_in(state), about).kind)


def _weights_in(state: dict[str, Array]) -> dict[str, Array]:
    names = (name for name in state if name.startswith(_WEIGHTS))
    return {name.removeprefix(_WEIGHTS): state[name] for name in names}
