"""The driver: the one process that runs a sweep and writes its files."""
