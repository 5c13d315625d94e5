"""This module stores a training run's checkpoints, best and last weights, and metric history."""

import contextlib
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from sweeps.storage import files, old_formats
from sweeps.storage.files import DamagedFile
from sweeps.storage.records import MetricsRow, WeightsEvaluation
from traffic_env.arrays import Array, Spaces

KEPT_CHECKPOINTS = 2
_WEIGHTS = "weights/"
"""The prefix of the model's arrays in a checkpoint's state."""
SPACES = "spaces."
"""The prefix of the names under which weights store the spaces that they were made for."""


class Weights(dict[str, Array]):
    """A Weights maps names to a model's arrays, and records the `kind` of model that they fit."""

    def __init__(self, kind: str, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.kind = kind

    @classmethod
    def stored(cls, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> "Weights":
        """Build Weights from the arrays of a safetensors file and its JSON description `about`.

        The kind of model comes from the description, or in old files from the arrays' names.
        """
        return cls(about.get("model") or old_formats.model_kind(arrays), arrays)

    def digest(self) -> str:
        """Return a short hash of the model's kind and arrays, which identifies these weights."""
        return files.checksum(self, self.kind)[:16]


def spaces_in(weights: Mapping[str, Array]) -> Spaces:
    """Return the spaces that are stored among these weights."""
    arrays = {key.removeprefix(SPACES): weights[key] for key in weights if key.startswith(SPACES)}
    action: Space[Any]
    if "action_low" in arrays:
        action = Box(arrays["action_low"], arrays["action_high"])
    elif "action_counts" in arrays:
        action = MultiDiscrete(arrays["action_counts"])
    else:
        action = Discrete(arrays["action_count"][0])
    observation = Box(arrays["observation_low"], arrays["observation_high"])
    return Spaces(observation, action, tuple(arrays["mask"].tolist()))


class Checkpoint(NamedTuple):
    """A Checkpoint holds all the arrays that a trainer needs to resume a run at `steps`."""

    steps: int
    state: dict[str, Array]
    model: str
    """The kind of model that the weights fit."""

    @property
    def weights(self) -> Weights:
        """Return the model's weights, without the rest of the trainer's state."""
        return Weights(self.model, _weights_in(self.state))

    @classmethod
    def of_weights(cls, weights: Weights, steps: int) -> "Checkpoint":
        """Return a checkpoint of these weights alone. The trainer starts all else afresh."""
        state = {_WEIGHTS + name: array for name, array in weights.items()}
        return cls(steps, state, weights.kind)


class ScoredWeights(NamedTuple):
    """A ScoredWeights pairs a model's weights with their evaluation score and step count."""

    weights: Weights
    evaluated: WeightsEvaluation


class TrialFiles:
    """A TrialFiles reads and writes the files in the folder of one training run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.best_path = path / "best.safetensors"
        self._last_path = path / "last.safetensors"
        self._state_path = path / "state.safetensors"
        self._history = path / "history.json"

    def save_checkpoint(self, checkpoint: Checkpoint, unscored: Collection[int] = ()) -> None:
        """Save a checkpoint, and delete all but the newest `KEPT_CHECKPOINTS`.

        Checkpoints at the step counts in `unscored` are kept too, since they await evaluation.
        """
        about = {"steps": checkpoint.steps, "model": checkpoint.model}
        files.write_arrays(self._checkpoint_at(checkpoint.steps), checkpoint.state, about)
        needed = {self._checkpoint_at(steps) for steps in unscored}
        for path in self._checkpoints()[KEPT_CHECKPOINTS:]:
            if path not in needed:
                path.unlink()

    def load_checkpoint(self) -> tuple[Checkpoint | None, list[str]]:
        """Return the newest undamaged checkpoint or None, and an error for each damaged newer one.

        Those damaged checkpoints are deleted.
        """
        faults: list[str] = []
        for path in self._checkpoints():
            try:
                return _read_checkpoint(path), faults
            except DamagedFile as error:
                faults.append(str(error))
                path.unlink()
        return None, faults

    def checkpoints_after(self, steps: int) -> Iterator[Checkpoint]:
        """Yield the undamaged checkpoints with more than this many steps, oldest first."""
        for path in reversed(self._checkpoints()):
            if path > self._checkpoint_at(steps):
                with contextlib.suppress(DamagedFile):
                    yield _read_checkpoint(path)

    def remove_checkpoints(self) -> None:
        """Delete all checkpoints. The best and last weights and the final state stay."""
        for path in self._checkpoints():
            path.unlink()

    def keep_last_state(self) -> None:
        """Rename the run's newest checkpoint to `state.safetensors`, so that it is not deleted.

        A later sweep that `extends` this one can continue the training from it.
        """
        for path in self._checkpoints()[:1]:
            path.replace(self._state_path)

    def load_last_state(self) -> Checkpoint | None:
        """Return the checkpoint in `state.safetensors`, or None if it is missing or damaged."""
        try:
            return _read_checkpoint(self._state_path)
        except (FileNotFoundError, DamagedFile):
            return None

    def copy_from(self, other: "TrialFiles") -> None:
        """Copy all files of another training run into this run's folder."""
        if other._path.exists():
            files.copy_folder(other._path, self._path)

    def rewind_to(self, checkpoint: Checkpoint | None) -> None:
        """Reset a training run's files to those of an unfinished run that has reached `checkpoint`.

        This saves the checkpoint, drops the later rows of the metric history, and deletes
        `state.safetensors` and `last.safetensors`. With None, delete the run's whole folder.
        """
        if checkpoint is None:
            shutil.rmtree(self._path, ignore_errors=True)
            return
        self.save_checkpoint(checkpoint)
        rows = [row for row in self.history() if row.steps <= checkpoint.steps]
        files.write_json(self._history, {"rows": rows})
        self._state_path.unlink(missing_ok=True)
        self._last_path.unlink(missing_ok=True)

    def save_best(self, best: ScoredWeights) -> None:
        """Write the run's best weights to `best.safetensors`."""
        _write_weights(self.best_path, best)

    def load_best(self) -> ScoredWeights | None:
        """Return the run's best weights, or None if their file is missing or damaged."""
        return _read_weights(self.best_path)

    def save_last(self, last: ScoredWeights) -> None:
        """Write the weights with which the run completed to `last.safetensors`."""
        _write_weights(self._last_path, last)

    def load_last(self) -> ScoredWeights | None:
        """Return the run's last weights, or None if their file is missing or damaged."""
        return _read_weights(self._last_path)

    def history(self) -> list[MetricsRow]:
        """Return the run's recorded metrics, or an empty list if the file is missing or damaged."""
        try:
            return [MetricsRow(*row) for row in files.read_json(self._history)["rows"]]
        except (FileNotFoundError, DamagedFile):
            return []

    def extend_history(self, rows: Sequence[MetricsRow]) -> None:
        """Append rows to the metric history, skipping steps that a metric already covers.

        So training that is repeated after a fault adds nothing, and a step keeps its first value.
        """
        history = self.history()
        last = {key: row.steps for row in history for key in row.metrics}
        for row in rows:
            new = {k: value for k, value in row.metrics.items() if row.steps > last.get(k, -1)}
            history += [row._replace(metrics=new)] if new else []
        files.write_json(self._history, {"rows": history})

    def supersede_evaluations(self) -> None:
        """Rename the `eval/` metrics in the run's stored history to `superseded/`.

        Their values stay on record, but are no longer compared as evaluation scores.
        """
        rows = []
        for row in self.history():
            metrics = {re.sub("^eval/", "superseded/", k): v for k, v in row.metrics.items()}
            rows.append(row._replace(metrics=metrics))
        if rows:
            files.write_json(self._history, {"rows": rows})

    def _checkpoint_at(self, steps: int) -> Path:
        return self._path / f"checkpoint-{steps:012}.safetensors"

    def _checkpoints(self) -> list[Path]:
        """Return the paths of all checkpoints, newest first."""
        return sorted(self._path.glob("checkpoint-*.safetensors"), reverse=True)


def _write_weights(path: Path, saved: ScoredWeights) -> None:
    """Write weights to a safetensors file, with their evaluation as its description."""
    weights, evaluated = saved
    files.write_arrays(path, weights, {**vars(evaluated), "model": weights.kind})


def _read_weights(path: Path) -> ScoredWeights | None:
    """Read weights with their evaluation, or return None if the file is missing or damaged."""
    try:
        arrays, about = files.read_arrays(path)
    except (FileNotFoundError, DamagedFile):
        return None
    weights = Weights.stored(arrays, about)
    steps, objective = about["steps"], about["objective"]
    evaluated = WeightsEvaluation(weights.digest(), steps, objective, about.get("disqualified"))
    return ScoredWeights(weights, evaluated)


def _read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint's file. Raise `DamagedFile` if it is damaged."""
    state, about = files.read_arrays(path)
    return Checkpoint(about["steps"], state, Weights.stored(_weights_in(state), about).kind)


def _weights_in(state: dict[str, Array]) -> dict[str, Array]:
    """Pick the model's weights out of a checkpoint's arrays, by the prefix of their names.

    The returned names lack that prefix.
    """
    names = (name for name in state if name.startswith(_WEIGHTS))
    return {name.removeprefix(_WEIGHTS): state[name] for name in names}
