"""This package works out the finalists, the baselines' figures and the verdict from scores."""
