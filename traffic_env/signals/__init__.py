"""Control of a scenario's traffic lights."""

from traffic_env.signals.env import SignalsEnv
from traffic_env.signals.network import Network, load_network
from traffic_env.signals.settings import SignalSettings

__all__ = ["Network", "SignalSettings", "SignalsEnv", "load_network"]
