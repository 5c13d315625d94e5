"""The user's own code: finding it, carrying it to the nodes, and running it on arrays."""
