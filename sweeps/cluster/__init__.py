"""The machines: planning their use, connecting to them, and sending them work."""
