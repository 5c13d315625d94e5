"""This package works out the finalists, the baselines' results and the verdict from scores."""
