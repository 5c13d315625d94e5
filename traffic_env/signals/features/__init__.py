"""This package turns what the lights sense into observations."""
