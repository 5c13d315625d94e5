"""Which files of a folder the user's code needs. Found by reading the code, never by running it."""

import ast
import contextlib
import glob
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError, nearest
from traffic_env.scenario import load_scenario

_SUMO_INPUTS = tuple(
    suffix + packed
    for suffix in (".sumocfg", ".net.xml", ".rou.xml", ".add.xml")
    for packed in ("", ".gz")
)
_INSTALLED = {"sweeps", "traffic_env", *sys.stdlib_module_names}


def needed_files(
    folder: Path, targets: Iterable[str], listed: Iterable[str], values: Any
) -> set[str]:
    """Paths from `folder`: the modules of `targets` with all that they import from there, the
    `listed` files, and SUMO's inputs that the code or the `values` name by a relative path."""
    found: set[str] = set()
    texts = list(_texts(values))
    modules = [target.partition(":")[0] for target in targets]
    while modules:
        for path in _module_files(folder, modules.pop()):
            if path not in found:
                found.add(path)
                nodes = _parsed(folder / path)
                modules += _imports(nodes, path)
                texts += _texts([node.value for node in nodes if isinstance(node, ast.Constant)])
    for pattern in listed:
        found.update(_listed(folder, pattern))
    found.update(
        os.path.normpath(text)
        for text in texts
        if text.endswith(_SUMO_INPUTS) and not os.path.isabs(text) and os.path.isfile(folder / text)
    )
    for path in [path for path in found if path.endswith((".sumocfg", ".sumocfg.gz"))]:
        found.update(_inputs(folder, path))
    return found


def _module_files(folder: Path, module: str) -> Iterator[str]:
    """The module's file, and those of the packages around it."""
    parts = module.split(".")
    if parts[0] not in _INSTALLED and all(part.isidentifier() for part in parts):
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            yield from (p for p in (f"{stem}/__init__.py", f"{stem}.py") if (folder / p).is_file())


def _parsed(path: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError, OSError):
        return []  # Importing or copying it tells the user where.


def _imports(nodes: list[ast.AST], path: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            base = [*package, *filter(None, [node.module])]
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)
        elif isinstance(node, ast.keyword) and node.arg == "entry_point":  # gymnasium.register
            yield str(getattr(node.value, "value", "")).partition(":")[0]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *value.split(","))  # SUMO takes several files in one option.
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _listed(folder: Path, pattern: str) -> Iterator[str]:
    if os.path.isabs(os.path.expanduser(pattern)):
        raise BadInput(
            f"scenario.files has {pattern}, but nodes get their copies in a folder of their own. "
            "Write the path from the current folder, here and in your code."
        )
    exists = os.path.exists(folder / pattern)
    matches = [pattern] if exists else glob.glob(pattern, root_dir=folder, recursive=True)
    if not matches:
        raise BadInput(
            f"scenario.files has {pattern}, which matches nothing in {folder}."
            f"{nearest(pattern, os.listdir(folder))}"
        )
    for match in matches:
        if not (folder / match).is_dir():
            yield os.path.normpath(match)
        for parent, folders, names in os.walk(folder / match):
            if "definition.json" in names and "ledger.db" in names:
                raise BadInput(
                    f"scenario.files has {pattern}, which holds the results in {parent}. "
                    "List only the files that your code reads."
                )
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            visible = (name for name in names if not name.startswith("."))
            yield from (os.path.relpath(Path(parent, name), folder) for name in visible)


def _inputs(folder: Path, sumocfg: str) -> list[str]:
    # What is wrong with a configuration is for the user's own SUMO to say.
    with contextlib.suppress(ScenarioError):
        origins = load_scenario(folder / sumocfg, 0, 1).origins.values()
        return [os.path.relpath(origin, folder) for origin in origins]
    return []
