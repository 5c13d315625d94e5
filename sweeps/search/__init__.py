"""This package chooses the settings to try, records the trials, and prunes and ranks them."""
