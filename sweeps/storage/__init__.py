"""This package reads and writes the files that a sweep keeps on disk.

Only the driver writes them, and nothing that is stored is ever executed.
"""
