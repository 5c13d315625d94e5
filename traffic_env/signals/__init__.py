"""This package lets a controller run the traffic lights of a SUMO scenario.

Its modules use these terms. A *link* is one signal of a light, and a *state* is a string with one
character for each link, as in SUMO. A *green* is a green phase that a controller can choose, and an
action is the index of one. A *transition* is the yellow, all-red and red-amber between two greens.
A *foe* is a conflicting link.
"""

from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network, load_network
from traffic_env.signals.plugins import PluginError
from traffic_env.signals.settings import SignalSettings
from traffic_env.signals.view import LightView

__all__ = ["LightView", "Network", "PluginError", "SignalSettings", "SignalsEnv", "load_network"]
