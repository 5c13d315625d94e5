"""Choosing trials, keeping account of them, and deciding which settings won."""
