"""This package finds the user's own code, carries it to the nodes, and runs it on arrays."""
