"""Hydra's config files, installed as the package `sweeps_conf`."""
