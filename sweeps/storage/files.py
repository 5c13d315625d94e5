"""Atomic writes, and the two kinds of file that a sweep stores: JSON and named arrays."""

import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from sweeps.errors import BadInput
from traffic_env.arrays import Array

FORMAT = 1
"""Of every stored file whose own module names no other."""


class DamagedFile(BadInput):
    """A stored file that cannot be read back as it was written."""


def write_bytes(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds either the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def copy_folder(source: Path, target: Path) -> Path:
    """Copy the files without their permissions, so that the copy of a read-only folder is not."""
    for path in filter(Path.is_file, source.rglob("*")):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return target


@contextlib.contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """For output whose place the user chose."""
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot write to {place}: {error.strerror}. Choose another place."
        ) from None


def write_json(path: Path, data: Mapping[str, Any], indent: int | None = None) -> None:
    text = json.dumps({"format": FORMAT, **data}, indent=indent, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_json(path: Path, newest_format: int = FORMAT) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
    return check_format(path, data, newest_format)


def write_arrays(path: Path, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> None:
    described = json.dumps({"format": FORMAT, **about})
    metadata = {"about": described, "sha256": _checksum(arrays, described)}
    write_bytes(path, safetensors.numpy.save(dict(arrays), metadata))


def read_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
    if metadata.get("sha256") != _checksum(arrays, metadata.get("about", "")):
        raise DamagedFile(f"{path} is damaged: its checksum does not match.")
    return arrays, check_format(path, json.loads(metadata["about"]))


def check_format(path: Path, data: Any, newest: int = FORMAT) -> dict[str, Any]:
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise DamagedFile(f"{path} was not written by traffic-sweeps.")
    if data["format"] > newest:
        raise BadInput(
            f"{path} has format {data['format']}, and this release reads up to {newest}. "
            "Upgrade traffic-sweeps."
        )
    return data


def _checksum(arrays: Mapping[str, Array], described: str) -> str:
    digest = hashlib.sha256(described.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name]).tobytes())
    return digest.hexdigest()


def database_damage(path: Path) -> str | None:
    """What SQLite finds wrong with a database that exists."""
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        try:
            (finding,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError:  # The disk or a lock, and not the file's contents.
            raise
        except sqlite3.DatabaseError as error:
            finding = str(error)
    return None if finding == "ok" else finding.splitlines()[-1]


def sqlite_url(path: Path) -> str:
    """SQLAlchemy unquotes the path, and would take a ? in it for the start of a query."""
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
