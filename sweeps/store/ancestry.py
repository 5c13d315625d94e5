"""Finding the sweep that `extends` names."""

import contextlib

from sweeps.config.definition import Definition
from sweeps.errors import BadInput
from sweeps.store.identity import stored_definition
from sweeps.store.run_folder import RunFolder, find_sweep, find_sweeps


def earlier_folder(name: str, output_dir: str) -> RunFolder:
    folder = find_sweep(name, output_dir)
    if folder.is_running():
        raise BadInput(
            f"extends names {name}, which is running. Let it end, or use `sweeps stop {name}`."
        )
    return folder


def earlier_definition(name: str, output_dir: str) -> Definition:
    """Once it has been removed, a sweep that extends it stands in, and so can still resume."""
    try:
        return stored_definition(find_sweep(name, output_dir))
    except BadInput:
        for folder in find_sweeps(output_dir):
            with contextlib.suppress(BadInput):
                if (definition := stored_definition(folder)).config.extends == name:
                    return definition
        raise
