"""This package trains and evaluates one trial, whatever the learning algorithm is."""
