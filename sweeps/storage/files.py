"""This module writes files atomically, and reads and writes JSON and safetensors files.

Each such file states its format, and a safetensors file has a checksum. The module also has two
helpers for SQLite databases.
"""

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
"""The format of every stored file whose module does not define a `FORMAT` of its own."""


class DamagedFile(BadInput):
    """A stored file cannot be read back as it was written."""


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file atomically, so that even after a crash it is either the old or the new file."""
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
    """Copy a folder's files into `target`, and return `target`.

    Permissions are not copied, so that the copy of a read-only folder is writable.
    """
    for path in filter(Path.is_file, source.rglob("*")):
        (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return target


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into `BadInput`, for an output path that the user chose."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write to {path}: {error.strerror}. Choose another place.") from None


def write_json(path: Path, data: Mapping[str, Any], indent: int | None = None) -> None:
    """Write `data` as a JSON file atomically, with a version number in the field `format`.

    The number is `FORMAT`, the current one, unless `data` has that field.
    """
    text = json.dumps({"format": FORMAT, **data}, indent=indent, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def read_json(path: Path, newest_format: int = FORMAT) -> dict[str, Any]:
    """Read a JSON file that `write_json` wrote, and return its contents.

    Raise `DamagedFile` if it is damaged, and `BadInput` if its `format` version number is above
    `newest_format`.
    """
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
    return check_format(path, data, newest_format)


def write_arrays(path: Path, arrays: Mapping[str, Array], about: Mapping[str, Any]) -> None:
    """Write a safetensors file atomically, with the JSON description `about` and a checksum."""
    described = json.dumps({"format": FORMAT, **about})
    metadata = {"about": described, "sha256": checksum(arrays, described)}
    write_bytes(path, safetensors.numpy.save(dict(arrays), metadata))


def read_arrays(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and the description of a safetensors file, after verifying its checksum."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged: {error}.") from None
    if metadata.get("sha256") != checksum(arrays, metadata.get("about", "")):
        raise DamagedFile(f"{path} is damaged: its checksum does not match.")
    return arrays, check_format(path, json.loads(metadata["about"]))


def check_format(path: Path, data: Any, newest: int = FORMAT) -> dict[str, Any]:
    """Return the JSON `data` read from `path`, after checking its `format` version number.

    Raise `DamagedFile` if it has no such number, and `BadInput` if the number is above `newest`.
    """
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise DamagedFile(f"{path} was not written by traffic-sweeps.")
    if data["format"] > newest:
        raise BadInput(
            f"{path} has format {data['format']}, and this release reads up to {newest}. "
            "Upgrade traffic-sweeps."
        )
    return data


def database_damage(path: Path) -> str | None:
    """Return what SQLite's `quick_check` finds wrong with an existing database, or None."""
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        try:
            (finding,) = database.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.OperationalError:  # The cause is the disk or a lock, and not the contents.
            raise
        except sqlite3.DatabaseError as error:
            finding = str(error)
    return None if finding == "ok" else finding.splitlines()[-1]


def sqlite_url(path: Path) -> str:
    """Return the SQLAlchemy URL of an SQLite file.

    `%` and `?` are escaped, since SQLAlchemy unquotes the path and takes `?` to start a query.
    """
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def checksum(arrays: Mapping[str, Array], described: str) -> str:
    """Return the SHA-256 of a safetensors file's named arrays and its description `described`."""
    digest = hashlib.sha256(described.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name]).tobytes())
    return digest.hexdigest()
