"""This package holds the driver, the one process that runs a sweep and writes its run folder.

Start at `SweepDriver.run` in `sweep.py`, which shows a whole sweep from beginning to end.
"""
