"""This fixture composes sweeps of RLlib configs, with the user's code in the test's process."""

import pytest

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from tests.helpers.rllib_trials import read_script_here


@pytest.fixture
def compose(user_code_cwd):
    """Return a function from an RLlib config's name and a line of overrides to their one sweep."""

    def compose(target, line=""):
        target = f"rllib_scripts:{target}" if target.islower() and ":" not in target else target
        words = [f"rllib.config={target}", *line.split()]
        (definition,) = compose_sweeps(words, True, ConfigSources(read_script=read_script_here))
        return definition

    return compose
