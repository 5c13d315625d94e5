"""This package holds the policy networks, and acts with their weights. It imports no torch."""
