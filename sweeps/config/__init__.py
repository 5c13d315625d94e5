"""This package turns Hydra's config files and overrides into typed, checked sweep definitions."""
