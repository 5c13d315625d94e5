"""Search strategies, replayed on learning curves."""
