"""This module saves an `AlgorithmConfig` object as a file, which `rllib.config` can then name.

`sweeps.run` needs this because the sweep runs in another process.
"""

import hashlib
import pickletools
import re
from pathlib import Path

from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from sweeps.errors import BadInput
from sweeps.problems.user_code.discovery import PICKLE_FOLDER, PICKLE_SUFFIX
from sweeps.rllib.internals import with_registrations
from sweeps.storage.files import write_bytes, writing_to

_DIFFERS_BY_PROCESS = re.compile(r"^[0-9a-f]{32}$|ipykernel_\d+")
"""This matches cloudpickle's random id of a class, and the process id in a notebook cell's path."""


def save_config(config: AlgorithmConfig) -> str:
    """Pickle a config into a hidden folder in the current one, and return the file's path.

    The name holds a hash of the config and of the code in it. So an equal config gets the same
    file in a later process, and its sweep resumes.
    """
    if not isinstance(config, AlgorithmConfig):
        raise BadInput(
            f"sweeps.run takes text and RLlib's AlgorithmConfig, not a {type(config).__name__}."
        )
    config = with_registrations(config)
    if isinstance(config.policies, set):  # The order of a set differs between processes.
        config.policies = sorted(config.policies)
    if isinstance(config.policies_to_train, set):
        config.policies_to_train = sorted(config.policies_to_train)
    pickled, digest = cloudpickle.dumps(config), hashlib.sha256()
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name != "FRAME":
            digest.update(f"{opcode.name}{_DIFFERS_BY_PROCESS.sub('', str(argument))}".encode())
    path = Path(PICKLE_FOLDER, f"{type(config).__name__}-{digest.hexdigest()[:12]}{PICKLE_SUFFIX}")
    if not path.exists():
        with writing_to(path):
            write_bytes(path, pickled)
    return str(path)
