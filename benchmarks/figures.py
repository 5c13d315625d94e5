"""This module formats measured figures with their uncertainty."""

import statistics


def interval(estimate):
    """Format an estimate as its mean and half the width of its 95% interval."""
    return f"{estimate.mean:.1f} ± {estimate.ci95[1] - estimate.mean:.1f}"


def spread(values, digits=2):
    """Format values as their median, with their minimum and maximum."""
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"
