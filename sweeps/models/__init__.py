"""This package holds the policy networks, and acts with their weights.

Importing the package, `inference`, `numpy_models` or `distributions` does not import torch.
"""
