"""Writing a figure with its uncertainty."""

import statistics


def interval(estimate):
    return f"{estimate.mean:.1f} ± {estimate.ci95[1] - estimate.mean:.1f}"


def spread(values, digits=2):
    """The median, with the least and the most."""
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"
