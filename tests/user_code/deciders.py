"""These controllers of traffic lights are written as users write them."""


class Timer:
    ranges = {"green_s": (5.0, 60.0), "step": [1]}  # noqa: RUF012

    def __init__(self, green_s=40.0, step=1):
        self.green_s, self.step = green_s, step

    def __call__(self, light):
        phases = light.phases
        return (phases.current + self.step * (phases.green_s > self.green_s)) % len(phases)


def busiest(light, by="count"):
    return light.vehicles.served.sum(axis=1).argmax()


busiest.ranges = {"by": ["count", "wait"]}


def first(light):
    return 0


def no_default(light, gap_s):
    return 0


no_default.ranges = {"gap_s": (1, 2)}


def no_phase(light):
    return "green"
