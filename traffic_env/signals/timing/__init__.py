"""This package reads signal programs, and works out the times that keep a switch safe."""
