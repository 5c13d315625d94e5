"""This package shows a traffic light to a reward, a feature or a controller.

`LightView` is the entry. Its arrays cannot be written to, and each is computed when it is first
read at a decision. An array may be kept, but the view itself always shows the present.
"""

from traffic_env.signals.view.junction import Lanes, Links, Phases
from traffic_env.signals.view.light import LightView, LightViews
from traffic_env.signals.view.travellers import Travellers, Vehicles

__all__ = ["Lanes", "LightView", "LightViews", "Links", "Phases", "Travellers", "Vehicles"]
