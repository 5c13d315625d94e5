"""This package composes a sweep's config with Hydra."""
