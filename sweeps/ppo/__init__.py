"""This package is the built-in trainer: PPO on RLlib's loss, with runners of our own."""
