"""This package compares search strategies by replaying them on learning curves."""
