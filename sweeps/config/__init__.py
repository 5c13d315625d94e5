"""From Hydra's files and overrides to typed, checked definitions."""
