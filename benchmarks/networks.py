"""This module lists the networks and demand levels on which `sweep=city` is measured."""

from benchmarks.training import delays, public_config
from sweeps.config.keys import with_values
from sweeps.config.schema import Config

DEVELOPMENT = ["town101", "town501", "town502", "cologne1", "ingolstadt1"]
HELD_OUT = ["town600", "town601", "town602", "town603", "town604", "ingolstadt7"]
"""These are the test networks. Choose no setting, feature or reward by them."""
BUDGET_CURVES = ["town603", "town604"]
"""These test networks are also run at a quarter of the default budget, and at four times it."""
BASELINES = ("actuated", "max_pressure")
ENDS_S = {"acosta": 1800, "cologne1": 26400, "ingolstadt1": 58800, "ingolstadt7": 58800}
"""The real networks run for their first 1,200 s, like a town, and acosta for 1,800 s."""
SCALES = (1.25, 1.5, 1.75, 2.0, 2.5, 3.0)


def config_of(name, scale=1.0):
    if name.startswith("town"):
        return with_values(Config(), {"scenario.town": int(name[4:]), "scenario.scale": scale})
    end = {"scenario.end": ENDS_S[name]} if name in ENDS_S else {}
    return public_config(name, {"scenario.scale": scale, **end})


def congested_scale(name):
    """Return the least demand level that triples the better untuned baseline's delay."""
    if name == "acosta":  # It is congested as it comes.
        return 1.0

    def best(scale):
        return min(delays(config_of(name, scale), baseline, [101])[0] for baseline in BASELINES)

    normal = best(1.0)
    return next((scale for scale in SCALES if best(scale) >= 3 * normal), SCALES[-1])
