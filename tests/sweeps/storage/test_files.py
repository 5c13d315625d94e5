"""These tests cover atomic writes, damaged files, locks, and stored definitions and weights."""

import json
import pickle

import numpy as np
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.errors import BadInput
from sweeps.policy import load_policy
from sweeps.storage import files
from sweeps.storage.checkpoints import Checkpoint, ScoredWeights
from sweeps.storage.definition import write_definition
from sweeps.storage.records import WeightsEvaluation
from sweeps.storage.run_folder import RunFolder


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    files.write_json(path := tmp_path / "a.json", {"n": 1})
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError):
        files.write_json(path, {"n": 2})
    assert files.read_json(path) == {"format": 1, "n": 1} and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage", [lambda d: d[: len(d) // 2], lambda d: b"", lambda d: d[:-1] + b"x"]
)
def test_damaged_arrays_are_noticed(tmp_path, damage):
    files.write_arrays(path := tmp_path / "a", {"w": np.arange(9.0)}, {})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(files.DamagedFile):
        files.read_arrays(path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps({"format": files.FORMAT + 1}))
    with pytest.raises(BadInput, match="Upgrade"):
        files.read_json(path)


def test_a_pickle_in_place_of_a_policy_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "policy.safetensors").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(BadInput, match="damaged"):
        load_policy(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_second_driver_is_refused_but_a_leftover_lock_file_is_no_obstacle(tmp_path):
    with RunFolder(tmp_path).locked():
        assert RunFolder(tmp_path).is_running()
        with pytest.raises(BadInput, match="already running"), RunFolder(tmp_path).locked():
            pass
    assert not RunFolder(tmp_path).is_running()


@pytest.mark.parametrize(
    ("change", "digest", "shown"),
    [
        ("budget.steps=10", "a", "budget.steps: was 720, now 10"),
        ("ppo.lr=0.5", "a", "space of ppo.lr: was"),
        ("budget.trials=9", "b", 'scenario contents: was "a", now "b"'),
    ],
)
def test_a_change_that_makes_trials_incomparable_is_refused(tmp_path, change, digest, shown):
    folder = RunFolder(tmp_path)
    first = write_definition(folder, compose_sweeps(["sweep=smoke"])[0], "a")
    folder.ledger.touch()
    again = write_definition(
        folder, compose_sweeps(["sweep=smoke", "budget.trials=9", "cluster.runners=2"])[0], "a"
    )
    assert (again.id, again.definition.trials) == (first.id, 9)
    with pytest.raises(BadInput, match=shown):
        write_definition(folder, compose_sweeps(["sweep=smoke", change])[0], digest)


@pytest.mark.parametrize("kind", ["scorer", "perceptron", "users"])
def test_weights_are_stored_with_their_kind_whatever_their_arrays_are_called(tmp_path, kind):
    stored = RunFolder(tmp_path).trial("trials", 0)
    checkpoint = Checkpoint(7, {"weights/direct": np.ones(2), "kl_coeff": np.ones(1)}, kind)
    stored.save_checkpoint(checkpoint)
    stored.save_best(ScoredWeights(checkpoint.weights, WeightsEvaluation("", 7, 1.0)))
    assert stored.load_checkpoint()[0].weights.kind == stored.load_best().weights.kind == kind
    assert stored.load_best().evaluated.digest == checkpoint.weights.digest()
