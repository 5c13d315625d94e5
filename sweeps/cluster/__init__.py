"""This package connects to a Ray cluster, plans how to use its nodes, and sends them work."""
