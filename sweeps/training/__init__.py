"""One trial: sampling, learning, evaluating."""
