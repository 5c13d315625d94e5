"""What a key means to a sweep. The schema marks each key, and all other code asks for the mark."""

from enum import Enum, auto


class Role(Enum):
    """Every key has exactly one: its own, or else its section's."""

    TRAFFIC = auto()
    """Changes what is measured. Scores do not compare, so each swept value gets its own sweep."""
    RULES = auto()
    """Binds every controller alike. The rivals are scored under the winner's values."""
    LEARNING = auto()
    """Belongs to one contender."""
    REPLICATE = auto()
    """Its values repeat a setting, which is judged by their mean."""
    SEARCH = auto()
    """How trials are chosen and stopped. Each swept value gets its own sweep."""
    INVOCATION = auto()
    """May change from one invocation of a sweep to the next, and cannot be swept."""


class Trait(Enum):
    CARRIED = auto()
    """A stored policy takes the value with it."""
    FIXED = auto()
    """A policy's weights work with no other value."""
    PATH = auto()
    """Names input that counts by its contents, wherever it lies."""
    USERS = auto()
    """A mapping whose keys the user chooses. Each may be set or searched on its own."""
    LATER = auto()
    """Format 1 lacks this key, so it must not change the names of sweeps that ignore it."""
