"""These plug-ins for traffic lights are written as users write them."""

import numpy as np


def reward(light, weight=1.0):
    return -weight * light.lanes_in.halting.sum() / 10


def features(light, near_m=50.0):
    vehicles = light.vehicles
    return {"near": np.log1p((vehicles.served & (vehicles.distance_m < near_m)).sum(axis=1))}


def fails_later(light):
    return 1 / (20 - light.time_s)


def wrong_shape(light):
    return {"queues": light.lanes_in.halting}
