"""Hyperparameter sweeps for PPO traffic control."""
