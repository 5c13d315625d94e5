"""This module saves an `AlgorithmConfig` object as a file, which `rllib.config` can then name.

`sweeps.run` needs this because the sweep runs in another process.
"""

import hashlib
import itertools
import pickletools
import re
from collections.abc import Iterator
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
    # The order of a set differs between processes, and RLlib turns a set of policies into a dict.
    if isinstance(config.policies, dict):
        config.policies = dict(sorted(config.policies.items()))
    if isinstance(config.policies_to_train, set):
        config.policies_to_train = sorted(config.policies_to_train)
    pickled = cloudpickle.dumps(config)
    digest = hashlib.sha256(repr(list(_contents(pickled))).encode()).hexdigest()
    path = Path(PICKLE_FOLDER, f"{type(config).__name__}-{digest[:12]}{PICKLE_SUFFIX}")
    if not path.exists():
        with writing_to(path):
            write_bytes(path, pickled)
    return str(path)


def _contents(pickled: bytes) -> Iterator[object]:
    """Yield a pickle's instructions, in a form that is the same for equal objects in any process.

    A pickle writes a string again or refers back to it, depending on whether the two were one
    object in memory. So each such reference is yielded as the string.
    """
    remembered: list[object] = []
    latest: object = None
    objects = itertools.count()
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "MEMOIZE":
            remembered.append(latest if isinstance(latest, str | bytes) else next(objects))
        elif opcode.name.endswith("GET"):
            yield remembered[int(argument or 0)]
        elif isinstance(argument, str | bytes):
            is_text = isinstance(argument, str)
            yield (latest := _DIFFERS_BY_PROCESS.sub("", str(argument)) if is_text else argument)
        elif opcode.name != "FRAME":
            yield (latest := (opcode.name, argument))
